"""M3FD: `{Vis,Ir}/x.png` and `Annotation/x.xml`. It has no official split."""

from pathlib import Path

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import VocLabelReader
from mmxspec_core.dataset_readers.pairing import pair_directories
from mmxspec_core.dataset_readers.splits import SPLITS, UNSPLIT, find_frame_lists, read_frame_list
from mmxspec_core.sources.directories import find_child, list_files, normalize_basename

TITLE = "M3FD"
_CLASSES = ["People", "Car", "Bus", "Motorcycle", "Lamp", "Truck"]
_LIST_DIRECTORIES = ((), ("meta",), ("ImageSets",), ("ImageSets", "Main"))


def matches_layout(root: Path) -> bool:
    return all(find_child(root, name).is_dir() for name in ("Vis", "Ir", "Annotation"))


def _find_default_lists(root: Path) -> dict[str, Path]:
    for names in _LIST_DIRECTORIES:
        if lists := find_frame_lists(find_child(root, *names), {split: f"{split}.txt" for split in SPLITS}):
            return lists
    return {}


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    root = index.root
    index.classes = list(_CLASSES)
    pairs = pair_directories(find_child(root, "Vis"), find_child(root, "Ir"), index.report, normalize_basename)
    label_files = list_files(find_child(root, "Annotation"), [".xml"], index.report, normalize_basename)
    label_reader = VocLabelReader(label_files, [name.lower() for name in _CLASSES])
    lists = lists or _find_default_lists(root)
    for split in lists or [UNSPLIT]:
        with index.enter_split(split):
            keys = None
            if lists:
                index.add_source(f"frames from {lists[split]}")
                keys = read_frame_list(index, lists[split], pairs.get_keys(), normalize_basename)
            for record in read_records(pairs, label_reader, index.report, keys):
                index.add_record(record)
