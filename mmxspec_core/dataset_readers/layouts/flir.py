"""FLIR-Aligned: `JPEGImages/x_{RGB.jpg,PreviewData.jpeg}`, `Annotations/x_PreviewData.xml` and two frame lists."""

from pathlib import Path

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import VocLabelReader
from mmxspec_core.dataset_readers.pairing import pair_by_suffix
from mmxspec_core.dataset_readers.splits import find_frame_lists, read_frame_list
from mmxspec_core.sources.directories import IMAGE_SUFFIXES, find_child, list_files, normalize_basename, walk_files
from mmxspec_core.utils.errors import InputError

TITLE = "FLIR-Aligned"
_CLASSES = ["person", "car", "bicycle"]
_OFFICIAL_LISTS = {"train": "align_train.txt", "test": "align_validation.txt"}
_VISIBLE_SUFFIX = "_rgb"
_INFRARED_SUFFIX = "_previewdata"


def matches_layout(root: Path) -> bool:
    images = walk_files(find_child(root, "JPEGImages"), IMAGE_SUFFIXES)
    return any(_INFRARED_SUFFIX in name.lower() for name, _ in images)


def _get_key(name: str) -> str:
    """Labels and lists may be named after either modality."""
    return normalize_basename(name).removesuffix(_INFRARED_SUFFIX).removesuffix(_VISIBLE_SUFFIX)


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    index.classes = list(_CLASSES)
    pairs = pair_by_suffix(find_child(index.root, "JPEGImages"), _VISIBLE_SUFFIX, _INFRARED_SUFFIX, index.report)
    label_files = list_files(find_child(index.root, "Annotations"), [".xml"], index.report, _get_key)
    label_reader = VocLabelReader(label_files, [*_CLASSES, "dog"])
    # Some archives have the lists next to the `align` directory.
    lists = find_frame_lists(index.root.parent, _OFFICIAL_LISTS) | find_frame_lists(index.root, _OFFICIAL_LISTS) | lists
    if not lists:
        raise InputError(f"has no {' or '.join(_OFFICIAL_LISTS.values())}, which define the splits", index.root)
    for split, path in lists.items():
        with index.enter_split(split):
            keys = read_frame_list(index, path, pairs.get_keys(), _get_key)
            for record in read_records(pairs, label_reader, index.report, keys):
                boxes = [box for box in record.boxes if box.name.casefold() != "dog"]
                index.add_count("dog boxes left out by convention", len(record.boxes) - len(boxes))
                index.add_record(record._replace(boxes=boxes))
