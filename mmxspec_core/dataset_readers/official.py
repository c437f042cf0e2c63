"""The published sizes of the benchmarks."""

from typing import NamedTuple

from mmxspec_core.dataset_readers.index import REPEATED, ZERO_SIZE, DatasetIndex
from mmxspec_core.dataset_readers.layouts import flir, kaist, llvip, m3fd
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.splits import UNSPLIT
from mmxspec_core.formats.kaist import TEST_FRAMES


class _SplitSize(NamedTuple):
    pair_count: int
    box_counts: tuple[int, ...] = ()  # for each release of the labels, newest first


_OFFICIAL_SIZES = {
    flir.TITLE: {"train": _SplitSize(4129, (32161,)), "test": _SplitSize(1013, (8591,))},
    llvip.TITLE: {"train": _SplitSize(12025, (34135, 33648)), "test": _SplitSize(3463, (8302, 7931))},
    kaist.TITLE: {"train": _SplitSize(7601), "test": _SplitSize(TEST_FRAMES)},
    m3fd.TITLE: {UNSPLIT: _SplitSize(4200)},
}
_REPACKAGED_PAIR_COUNTS = {kaist.TITLE: [8956, TEST_FRAMES]}  # the release that the paper used


def has_official_size(benchmark: str, index: DatasetIndex) -> bool:
    """Return whether the dataset has the benchmark's numbers of pairs, in any layout."""
    test_records = index.splits.get("test") or index.splits.get("val", [])
    actual = [len(index.splits.get("train", ())), len(test_records)]
    expected = [size.pair_count for size in _OFFICIAL_SIZES.get(benchmark, {}).values()]
    return actual in (expected, _REPACKAGED_PAIR_COUNTS.get(benchmark))


def is_official_test_split(index: DatasetIndex, split: str) -> bool:
    """Return whether `split` and the train split, with any holdout, have a benchmark's numbers of pairs."""
    actual = [len(_get_records(index, "train")), len(index.splits[split])]
    official = [[size.pair_count for size in sizes.values()] for sizes in _OFFICIAL_SIZES.values()]
    return split != "holdout" and actual in [*official, *_REPACKAGED_PAIR_COUNTS.values()]


def is_test_split(index: DatasetIndex, split: str) -> bool:
    """Return whether results are reported on the pairs of `split`, even if the dataset names it `val`."""
    test_images = {record.visible for record in index.splits.get("test", [])}
    is_test_data = any(record.visible in test_images for record in index.splits[split])
    return is_test_data or is_official_test_split(index, split)


def _get_records(index: DatasetIndex, official_split: str) -> list[PairRecord]:
    if official_split == UNSPLIT:
        splits = list(index.splits)
    elif official_split == "train":
        splits = ["train", "holdout"]
    else:
        splits = [official_split]
    return [record for split in splits for record in index.splits.get(split, [])]


def compare_with_official(index: DatasetIndex) -> list[str]:
    """Return a warning for each count that differs from the benchmark's."""
    warnings = []
    for split, (pair_count, box_counts) in _OFFICIAL_SIZES.get(index.layout, {}).items():
        records = _get_records(index, split)
        kept_count = sum(len(record.boxes) for record in records)
        dropped_count = index.handled[split][ZERO_SIZE] + index.handled[split][REPEATED]
        matching = [count for count in box_counts if kept_count <= count <= kept_count + dropped_count]
        prefix = f"{split}: differs from the official {index.layout}:"
        if len(records) != pair_count:
            warnings.append(f"{prefix} {len(records):,} pairs, not {pair_count:,}")
        elif box_counts and not matching:
            warnings.append(f"{prefix} {kept_count:,} boxes, not {box_counts[0]:,}")
        elif matching and matching[0] != box_counts[0]:
            warnings.append(f"{prefix} these are the earlier labels, with {matching[0]:,} boxes, not {box_counts[0]:,}")
    return warnings
