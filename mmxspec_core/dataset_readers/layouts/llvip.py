"""LLVIP: `{visible,infrared}/{train,test}/x.jpg` and `Annotations/x.xml`, with any classes."""

from pathlib import Path

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import VocLabelReader
from mmxspec_core.dataset_readers.leakage import SplitLeakError
from mmxspec_core.dataset_readers.pairing import pair_directories
from mmxspec_core.dataset_readers.splits import list_split_directories
from mmxspec_core.sources.directories import find_child, list_files, walk_files
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.limits import check_class_count

TITLE = "LLVIP"


def matches_layout(root: Path) -> bool:
    return find_child(root, "visible").is_dir() and any(walk_files(find_child(root, "Annotations"), [".xml"]))


def _collect_classes(index: DatasetIndex) -> list[str]:
    names = {box.name for records in index.splits.values() for record in records for box in record.boxes}
    spellings = {name.casefold(): name for name in sorted(names)}  # `Person` and `person` are one class.
    return [spellings[key] for key in sorted(spellings)]


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    visible, infrared = find_child(index.root, "visible"), find_child(index.root, "infrared")
    label_reader = VocLabelReader(list_files(find_child(index.root, "Annotations"), [".xml"], index.report))
    splits = list_split_directories([visible, infrared])
    if not splits:
        raise InputError("has no train, val or test directory", visible)
    split_by_label_file: dict[str, str] = {}  # All splits share one label directory, so a name cannot be reused.
    for split in splits:
        with index.enter_split(split):
            pairs = pair_directories(find_child(visible, split), find_child(infrared, split), index.report)
            for record in read_records(pairs, label_reader, index.report):
                first_split = split_by_label_file.setdefault(record.label_file, split) if record.label_file else split
                if first_split == split:
                    index.add_record(record)
                else:
                    reason = f"is in both splits, {split} and {first_split}, which share {record.label_file}"
                    index.report(SplitLeakError(reason, record.visible))
    index.classes = _collect_classes(index)
    check_class_count(len(index.classes), index.root)
