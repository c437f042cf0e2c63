"""Combining a pairing, the keys of a split and a label format into records."""

from collections.abc import Collection, Iterator

from mmxspec_core.dataset_readers.labels import LabelReader, Labels
from mmxspec_core.dataset_readers.pairing import ImagePairs
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.sources.directories import match_image_pairs
from mmxspec_core.utils.errors import ErrorHandler, InputError


def read_records(
    pairs: ImagePairs, label_reader: LabelReader, report: ErrorHandler, keys: Collection[str] | None = None
) -> Iterator[PairRecord]:
    """Yield a record for each of `keys` in order, or for all pairs sorted by key.

    An unpaired image is reported and skipped. A pair with unreadable labels is reported and has no boxes.
    """
    for key in match_image_pairs(pairs.visible, pairs.infrared, report, keys):
        visible = pairs.visible[key]
        try:
            labels = label_reader.read(key, visible, report)
        except InputError as error:
            report(error)
            labels = Labels([])
        boxes, label_file, label_size, image_id = labels
        name = pairs.get_name(key, visible)
        yield PairRecord(name, visible, pairs.infrared[key], boxes, label_file, label_size, image_id)
