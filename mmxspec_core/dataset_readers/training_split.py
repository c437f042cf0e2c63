"""Finding a model's train split on disk by its fingerprint, wherever the dataset is now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.fingerprint import compute_fingerprint
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.inference.model_spec import TrainingData
from mmxspec_core.utils.errors import InputError

_LIST_KEYS = ("train_list", "test_list", "exclude_list")


class TrainingSplit(NamedTuple):
    records: list[PairRecord]
    settings: dict[str, Any]  # the arguments of `read_dataset` that select it


def _locate_list(path: str | None, stored_root: str | None, data_root: str) -> str | None:
    """Return a stored frame list if it still exists. One inside the dataset has moved with it."""
    if path and stored_root and Path(path).is_relative_to(stored_root):
        path = str(Path(data_root, Path(path).relative_to(stored_root)))
    return path if path and Path(path).is_file() else None


def find_training_split(stored: TrainingData, data_root: str, settings: Mapping[str, Any]) -> TrainingSplit | None:
    """Return the split that `stored` describes if the dataset at `data_root` has it.

    Args:
        settings: The current frame lists, which are tried after the stored ones.
    """
    if stored.fingerprint is None:
        return None
    stored_lists = {key: _locate_list(getattr(stored, key), stored.data_root, data_root) for key in _LIST_KEYS}
    for lists in stored_lists, {key: settings.get(key) for key in _LIST_KEYS}:
        try:
            splits = read_dataset(data_root, stored.holdout, **lists).splits
        except InputError:  # The stored settings need not suit another dataset.
            continue
        for records in splits.values():  # It may have been renamed.
            if len(records) == stored.fingerprint.get("pairs") and compute_fingerprint(records) == stored.fingerprint:
                return TrainingSplit(records, dict(holdout=stored.holdout, **lists))
    return None


def _list_label_keys(record: PairRecord) -> list[object]:
    if not record.boxes:
        return [record.name, None]
    return [record.name, *(box.corners for box in record.boxes)]


def select_possible_originals(train_records: list[PairRecord], records: list[PairRecord]) -> list[PairRecord]:
    """Return the train pairs that share a name, a box or having no boxes with one of `records`.

    Decoding all train pairs would take longer than the evaluation.
    """
    keys = {key for record in records for key in _list_label_keys(record)}
    return [record for record in train_records if not keys.isdisjoint(_list_label_keys(record))]
