"""Reading a dataset directory into an index of pair records.

A reader has three independent parts:

- `pairing`: which visible image belongs to which infrared image;
- `splits`: which pairs belong to which split;
- `labels`: the format of the annotations.

`assembly.read_records` combines any three. Each module in `layouts` selects them for one directory layout, and adds
that layout's defaults and special cases.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from mmxspec_core.dataset_readers.exclusion import exclude_pairs
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.layouts import find_layout
from mmxspec_core.dataset_readers.leakage import report_leaked_pairs
from mmxspec_core.dataset_readers.splits import UNSPLIT, assign_holdout, assign_unsplit_pairs
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.garbage_collection import pause_garbage_collection

_index_cache: ContextVar[dict[tuple[object, ...], DatasetIndex]] = ContextVar("index_cache")


@contextmanager
def cache_dataset_indexes() -> Iterator[None]:
    """Within the block, each dataset is read from disk once, however many data loaders use it."""
    token = _index_cache.set({})
    try:
        yield
    finally:
        _index_cache.reset(token)


def read_dataset(
    data_root: str | Path,
    holdout: float | None = None,
    train_list: str | None = None,
    test_list: str | None = None,
    exclude_list: str | None = None,
) -> DatasetIndex:
    """Detect the layout of a dataset and index it, with all checks that need no decoded image.

    Args:
        data_root: The dataset's directory, or its YOLO data file.
        holdout: The fraction of the train pairs to move to a split named `holdout`.
        train_list, test_list: Files that list the frames of these splits, for the layouts that accept them.
        exclude_list: A file with a `split/name` line for each pair to leave out.
    """
    cache = _index_cache.get({})
    cache_key = (str(data_root), holdout, train_list, test_list, exclude_list)
    if cache_key in cache:
        return cache[cache_key]

    root, layout = find_layout(Path(data_root).expanduser())
    lists = {split: Path(file).expanduser() for split, file in (("train", train_list), ("test", test_list)) if file}
    if lists and not layout.accepts_lists:
        raise InputError(
            f"has the layout {layout.title!r}, which defines its own splits; remove --train-list and --test-list", root
        )
    index = DatasetIndex(root, layout.title, uses_miss_rate=layout.uses_miss_rate)
    with pause_garbage_collection(), index.collect_errors():
        layout.read(index, lists)
    if UNSPLIT in index.splits:
        assign_unsplit_pairs(index, has_holdout=holdout is not None)
    report_leaked_pairs(index)
    if holdout is not None:
        assign_holdout(index, holdout)
    if exclude_list:  # Last, so that it does not move the holdout.
        exclude_pairs(index, exclude_list)
    cache[cache_key] = index
    return index
