"""The checks that need every image to be decoded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.signatures import compute_signature
from mmxspec_core.imaging.decoding import PairReader, read_visible
from mmxspec_core.utils.console import track_progress
from mmxspec_core.utils.errors import InputError

BoxSizes = dict[str, list[tuple[float, float]]]
"""The width and height of each box in pixels, by class name."""
SignedRecords = dict[str, list[tuple[PairRecord, bytes]]]
"""The readable pairs of each split, with their signatures."""


class _DecodeResult(NamedTuple):
    errors: list[InputError]
    size: tuple[int, int] | None = None
    signature: bytes = b""


def _decode_pair(reader: PairReader, record: PairRecord) -> _DecodeResult:
    # Errors are copied without their traceback, which keeps the image in memory.
    images, errors = [], []
    for read_image, path in (read_visible, record.visible), (reader.read_infrared, record.infrared):
        try:
            images.append(read_image(path))
        except InputError as error:
            errors.append(InputError(error.reason, error.file))
    if errors:
        return _DecodeResult(errors)
    try:
        pair = reader.join(images[0], images[1], record.infrared)
    except InputError as error:
        return _DecodeResult([InputError(error.reason, error.file)])
    return _DecodeResult([], (pair.shape[1], pair.shape[0]), compute_signature(images[0], images[1]))


def _inspect_boxes(index: DatasetIndex, record: PairRecord, image_size: tuple[int, int], sizes: BoxSizes) -> None:
    if record.label_size is None:  # Otherwise the bounds were checked during indexing.
        index.check_bounds(record, *image_size)
    with index.collect_errors():
        for box in record.get_pixel_boxes(*image_size):
            if not box.ignored:
                sizes[box.name.casefold()].append(box.size)


def inspect_images(index: DatasetIndex, reader: PairReader, thread_count: int) -> tuple[BoxSizes, SignedRecords]:
    """Decode every pair and report the errors to `index`. Return the box sizes and the readable pairs."""
    sizes: BoxSizes = {name.casefold(): [] for name in index.classes}
    signed_records: SignedRecords = {split: [] for split in index.splits}
    pool = ThreadPoolExecutor(thread_count)
    try:
        for split in sorted(index.splits, key=lambda name: name != "train"):  # Train comes first.
            records = index.splits[split]
            results = track_progress(pool.map(partial(_decode_pair, reader), records), f"reading {split}", len(records))
            with index.enter_split(split):
                for record, result in zip(records, results, strict=True):
                    for error in result.errors:
                        index.report(error)
                    if result.size is None:
                        continue
                    signed_records[split].append((record, result.signature))
                    _inspect_boxes(index, record, result.size, sizes)
    finally:
        pool.shutdown(cancel_futures=True)
    return {name: sizes[name.casefold()] for name in index.classes}, signed_records
