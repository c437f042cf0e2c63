"""The known directory layouts, and detecting which one a dataset has."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.layouts import coco, flir, kaist, llvip, m3fd, yolo
from mmxspec_core.sources.directories import list_subdirectories
from mmxspec_core.utils.errors import InputError

_MAX_DEPTH = 3  # Extracting an archive often adds a directory or two around a dataset.
_MAX_DIRECTORIES_PER_LEVEL = 100


@dataclass(frozen=True)
class Layout:
    title: str
    matches: Callable[[Path], bool]
    read: Callable[[DatasetIndex, dict[str, Path]], None]  # fills the index, given the user's frame lists by split
    accepts_lists: bool = False
    uses_miss_rate: bool = False


_YOLO = Layout(yolo.TITLE, yolo.matches_layout, yolo.read_splits)
_LAYOUTS = (  # in order of precedence
    Layout(flir.TITLE, flir.matches_layout, flir.read_splits, accepts_lists=True),
    Layout(kaist.TITLE, kaist.matches_layout, kaist.read_splits, accepts_lists=True, uses_miss_rate=True),
    Layout(m3fd.TITLE, m3fd.matches_layout, m3fd.read_splits, accepts_lists=True),
    Layout(llvip.TITLE, llvip.matches_layout, llvip.read_splits),
    Layout(coco.TITLE, coco.matches_layout, coco.read_splits),
    _YOLO,
)


def _match_layout(root: Path) -> Layout | None:
    for layout in _LAYOUTS:
        if layout.matches(root):
            # A data file states how its author wants the directories read. Only a benchmark with frame lists wins.
            if not layout.accepts_lists and yolo.list_data_files(root):
                return _YOLO
            return layout
    return None


def find_layout(path: Path) -> tuple[Path, Layout]:
    """Return the root of the one dataset at or below `path`, and its layout."""
    if path.is_file() and path.suffix.lower() in yolo.DATA_SUFFIXES:
        return path, _YOLO
    if not path.is_dir():
        raise InputError("no such dataset directory; pass yours with --data", path)
    directories = [path]
    for _ in range(_MAX_DEPTH):
        matches = []
        for directory in directories:
            if layout := _match_layout(directory):
                matches.append((directory, layout))
        if len(matches) > 1:
            raise InputError(f"contains several datasets, such as {matches[0][0]} and {matches[1][0]}; pass one", path)
        if matches:
            return matches[0]
        directories = [child for directory in directories for child in list_subdirectories(directory)]
        del directories[_MAX_DIRECTORIES_PER_LEVEL:]
    raise InputError(
        f"not a known layout; expected {', '.join(layout.title for layout in _LAYOUTS)}. For your own pairs, create "
        "visible/train/, infrared/train/ and labels/train/, the same for val, and a classes.txt",
        path,
    )
