"""The file that `--exclude-list` names: one `split/name` line for each pair to leave out."""

from collections.abc import Iterable
from pathlib import Path

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.leakage import SplitLeakError
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.utils.files import iter_numbered_paths, read_text, write_text

_FILE_STEM = "training_frames"


def get_frame_key(split: str, record: PairRecord) -> str:
    return f"{split}/{record.name}"


def _read_frame_keys(path: str | Path) -> list[str]:
    return [line.strip() for line in read_text(Path(path).expanduser()).splitlines() if line.strip()]


def write_exclude_list(frame_keys: Iterable[str], directory: Path, current_lists: Iterable[str | None]) -> Path:
    """Write a list that replaces `current_lists`, so it has their entries too. Return its path.

    An earlier list is never overwritten, since a run may depend on it.
    """
    current_keys = [key for path in current_lists if path for key in _read_frame_keys(path)]
    keys = sorted({*current_keys, *frame_keys})
    candidates = (stem.with_suffix(".txt") for stem in iter_numbered_paths(directory / _FILE_STEM))
    path = next(path for path in candidates if not path.exists() or _read_frame_keys(path) == keys)
    write_text("".join(f"{key}\n" for key in keys), path)
    return path


def exclude_pairs(index: DatasetIndex, exclude_list: str | Path) -> None:
    """Remove the listed pairs. Entries that match no pair are allowed, as one list may serve several datasets."""
    excluded_keys = set(_read_frame_keys(exclude_list))
    excluded_images = set()
    for split, records in index.splits.items():
        kept_records = []
        for record_index, record in enumerate(records):
            if get_frame_key(split, record) in excluded_keys:
                excluded_images.add((split, record.visible))
            else:  # Result files refer to a pair by its id, which must not shift.
                kept_records.append(record._replace(image_id=record.get_image_id(record_index)))
        index.splits[split] = kept_records
        with index.enter_split(split):
            index.add_count("pairs left out by --exclude-list", len(records) - len(kept_records))
    index.problems = [
        (split, error)
        for split, error in index.problems
        if not (isinstance(error, SplitLeakError) and (split, error.file) in excluded_images)
    ]
