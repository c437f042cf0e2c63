"""Split assignment: which pairs belong to which split."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.formats.rows import parse_rows
from mmxspec_core.sources.directories import KeyFunction, find_child, strip_suffix
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import MAX_FILE_MIB

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
"""The only split of a dataset that defines none."""

_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_HOLDOUT_BLOCK_COUNT = 5


def split_words(name: str) -> set[str]:
    """Return the lower-case words of a file or directory name, with aliases of splits replaced by the split."""
    return {_SPLIT_ALIASES.get(word, word) for word in re.findall(r"[a-z]+", name.lower())}


def list_split_directories(parents: Collection[Path]) -> list[str]:
    """Return the splits that have a subdirectory in at least one of `parents`."""
    return [split for split in SPLITS if any(find_child(parent, split).is_dir() for parent in parents)]


def find_frame_lists(directory: Path, names: dict[str, str]) -> dict[str, Path]:
    """Return the frame lists that exist in `directory`, given the file name of each split's list."""
    paths = {split: find_child(directory, name) for split, name in names.items()}
    return {split: path for split, path in paths.items() if path.is_file()}


def read_frame_list(index: DatasetIndex, path: Path, image_keys: Collection[str], get_key: KeyFunction) -> list[str]:
    """Return the keys of the frames that a list names, in its order and without duplicates."""

    def parse_line(line: str) -> str:
        key = get_key(strip_suffix(line.strip("\"'")))
        if key is None or key not in image_keys:
            raise ValueError(f"lists {line[:80]}, but there is no such image")
        return key

    previous_error_count = len(index.problems)
    keys = parse_rows(path, parse_line, index.report, MAX_FILE_MIB)
    if not keys and len(index.problems) == previous_error_count:
        raise InputError("lists no frames", path)
    unique_keys = list(dict.fromkeys(keys))
    index.add_count("repeated list entries dropped", len(keys) - len(unique_keys))
    return unique_keys


def assign_unsplit_pairs(index: DatasetIndex, has_holdout: bool) -> None:
    """Make the `UNSPLIT` pairs the train split if the user asked for a holdout, and report an error otherwise."""
    if not has_holdout:
        reason = (
            f"{index.layout} has no official split, and scores depend strongly on the split: "
            "pass lists of frames with --train-list and --test-list, or use --holdout"
        )
        index.report(InputError(reason, index.root))
        return
    index.splits["train"] = index.splits.pop(UNSPLIT)
    index.handled["train"] = index.handled[UNSPLIT]
    index.problems = [("train" if split == UNSPLIT else split, error) for split, error in index.problems]


def _iter_holdout_indices(total_count: int, holdout_count: int) -> Iterable[int]:
    block_count = min(_HOLDOUT_BLOCK_COUNT, holdout_count)
    train_count = total_count - holdout_count
    for block in range(block_count):
        preceding_train_count = train_count * (2 * block + 1) // (2 * block_count)
        start = holdout_count * block // block_count
        stop = holdout_count * (block + 1) // block_count
        yield from range(preceding_train_count + start, preceding_train_count + stop)


def _get_natural_sort_key(name: str) -> list[int | str]:
    """Return a key that sorts frame 9 before frame 10."""
    return [int(token) if token.isdecimal() else token for token in re.split(r"(\d+)", name)]


def assign_holdout(index: DatasetIndex, fraction: float) -> None:
    """Move five evenly spaced blocks of consecutive train frames to the split `holdout`.

    Neighboring frames are near duplicates, so a random sample would make validation far too easy. The selection
    depends only on the names, so it is the same for every seed and model.
    """
    if not 0 < fraction < 1:
        raise InputError(f"--holdout is {fraction}; expected a fraction between 0 and 1")
    index.raise_split_errors(None)
    records = sorted(index.splits[index.resolve_split("train")], key=lambda record: _get_natural_sort_key(record.name))
    holdout_count = max(round(fraction * len(records)), 1)
    if holdout_count >= len(records):
        index.raise_split_errors("train")
        raise InputError(f"--holdout {fraction} leaves none of its {len(records)} train pairs", index.root)
    holdout_indices = set(_iter_holdout_indices(len(records), holdout_count))
    index.splits["train"] = [record for i, record in enumerate(records) if i not in holdout_indices]
    index.splits["holdout"] = [record for i, record in enumerate(records) if i in holdout_indices]
    if "train" in index.category_ids:
        index.category_ids["holdout"] = index.category_ids["train"]


def sample_indices_evenly(total: int, count: int) -> list[int]:
    """Return up to `count` evenly spaced indices from 0 to `total - 1`."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist()
