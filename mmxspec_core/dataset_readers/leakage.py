"""Detecting pairs that are in more than one split."""

import filecmp

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.utils.errors import InputError


class SplitLeakError(InputError):
    """The image in `file` is in two splits."""


def create_leak_error(image: str, split: str, train_image: str) -> SplitLeakError:
    reason = f"is in both splits, {split} and train"
    if image == train_image:
        return SplitLeakError(f"{reason}; remove it from one split's definition, or validate with --holdout", image)
    advice = "delete it, or pass the --exclude-list that `mmxspec data check` writes"
    return SplitLeakError(f"{reason}, where it is {train_image}; {advice}", image)


def _has_same_files(record: PairRecord, other: PairRecord) -> bool:
    if not filecmp.cmp(record.visible, other.visible, shallow=False):
        return False
    return filecmp.cmp(record.infrared, other.infrared, shallow=False)


def report_leaked_pairs(index: DatasetIndex) -> None:
    """Report the pairs that have the same name and the same files as a train pair. A name alone may be reused."""
    train_records = {record.name.casefold(): record for record in index.splits.get("train", [])}
    for split, records in index.splits.items():
        if split == "train":
            continue
        with index.enter_split(split):
            for record in records:
                train_record = train_records.get(record.name.casefold())
                if train_record and _has_same_files(train_record, record):
                    index.report(create_leak_error(record.visible, split, train_record.visible))
