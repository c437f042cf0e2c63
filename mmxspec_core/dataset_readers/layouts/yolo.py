"""Paired YOLO directories: `{visible,infrared}/SPLIT/x.jpg`, `x.txt` labels, and a data file or `classes.txt`."""

from pathlib import Path, PureWindowsPath
from typing import Any

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import YoloLabelReader
from mmxspec_core.dataset_readers.pairing import pair_directories
from mmxspec_core.dataset_readers.splits import SPLITS, list_split_directories
from mmxspec_core.formats.yolo import parse_class_names, read_data_file
from mmxspec_core.sources.directories import find_child, list_files, walk_files
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import MAX_LABEL_MIB, read_bytes, read_text

TITLE = "paired YOLO directories"
DATA_SUFFIXES = (".yaml", ".yml")
_CLASS_LIST_DIRECTORIES = ((), ("labels",), ("labels", "train"), ("visible", "train"))
_NULL_VALUES = (None, "", "null", "~")  # `read_data_file` keeps every scalar as a string.
PathParts = tuple[str, ...]


def list_data_files(root: Path) -> list[Path]:
    files = []
    for _, path in walk_files(root, DATA_SUFFIXES, recursive=False):
        # Without its null bytes a UTF-16 file is detected too, so that its encoding can be reported.
        if b"names" in read_bytes(path, MAX_LABEL_MIB).replace(b"\0", b"").lower():
            files.append(Path(path))
    return files


def matches_layout(root: Path) -> bool:
    return bool(list_data_files(root)) or all(find_child(root, name).is_dir() for name in ("visible", "infrared"))


def _read_settings(index: DatasetIndex) -> tuple[dict[str, Any], Path]:
    """Return the settings of the data file, or their equivalent for a `classes.txt`, and the path of that file."""
    files = [index.root] if index.root.is_file() else list_data_files(index.root)
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise InputError(f"contains several data files ({names}); pass one with --data", index.root)
    if files:
        index.root = files[0].parent
        return read_data_file(files[0]), files[0]
    for parts in _CLASS_LIST_DIRECTORIES:
        file = find_child(index.root, *parts, "classes.txt")
        if file.is_file():
            classes = [line for line in read_text(file, MAX_LABEL_MIB).splitlines() if line.strip()]
            splits = list_split_directories([find_child(index.root, "visible")])
            return {"names": classes, **{split: f"visible/{split}" for split in splits}}, file
    raise InputError("has visible/ and infrared/, but no data.yaml, classes.txt or Annotations/", index.root)


def _is_visible_directory(root: Path, parts: PathParts) -> bool:
    return "visible" in map(str.lower, parts) and find_child(root, *parts).is_dir()


def _resolve_entry(index: DatasetIndex, roots: list[Path], entry: Any, source: Path) -> tuple[Path, PathParts]:
    """Return the visible directory that a split's entry in the data file names, as a root and the names below it."""
    if not isinstance(entry, str):
        raise InputError(f"has a {type(entry).__name__} as a split; expected a directory or a list of them", source)
    path = PureWindowsPath(entry)  # It accepts both kinds of slash.
    parts = tuple(part for part in path.parts if part != path.anchor)
    if path.anchor:
        roots = [Path(path.anchor.replace("\\", "/"))]
    for root in roots:
        if _is_visible_directory(root, parts):
            return root, parts
    # It may be a path on another machine, or relative to a directory outside the dataset.
    if path.anchor or ".." in parts or index.root.resolve().name in parts:
        for start in range(len(parts)):
            if _is_visible_directory(index.root, parts[start:]):
                index.add_source(f"{entry} does not exist; using {find_child(index.root, *parts[start:])}")
                return index.root, parts[start:]
    raise InputError(f"names {entry[:200]}, which is not an existing directory with `visible` in its path", source)


def _replace_last(parts: PathParts, old: str, new: str) -> PathParts:
    """Replace the last directory named `old`. One further up may have that name by coincidence."""
    for i in reversed(range(len(parts))):
        if parts[i].lower() == old:
            return (*parts[:i], new, *parts[i + 1 :])
    return parts


def _list_label_directories(root: Path, parts: PathParts) -> list[Path]:
    """Return the visible directory itself, and the directories under a `labels` that correspond to it."""
    images_replaced = _replace_last(parts, "images", "labels")
    alternatives = [
        _replace_last(parts, "visible", "labels"),
        images_replaced,
        tuple(part for part in images_replaced if part.lower() != "visible"),
    ]
    directories = [find_child(root, *parts)]
    directories += [find_child(root, *alternative) for alternative in alternatives if "labels" in alternative]
    return list(dict.fromkeys(directories))


def _read_directory(index: DatasetIndex, root: Path, parts: PathParts, name_prefix: str) -> None:
    visible = find_child(root, *parts)
    infrared = find_child(root, *_replace_last(parts, "visible", "infrared"))
    pairs = pair_directories(visible, infrared, index.report)
    listings = [list_files(directory, [".txt"], index.report) for directory in _list_label_directories(root, parts)]
    if not any(key in listing for listing in listings for key in pairs.visible):
        raise InputError("none of its images has a .txt label file, next to it or under labels/", visible)
    label_reader = YoloLabelReader(listings, index.classes)
    for record in read_records(pairs, label_reader, index.report):
        index.add_record(record._replace(name=name_prefix + record.name) if name_prefix else record)
    label_reader.report_unmatched_files(index, pairs)


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    settings, source = _read_settings(index)
    index.classes = parse_class_names(settings.get("names"), source)
    roots = [index.root]
    if isinstance(settings.get("path"), str):
        roots.append(index.root / settings["path"])
    splits = {split: settings[split] for split in SPLITS if settings.get(split) not in _NULL_VALUES}
    if not splits:
        raise InputError("names no `train`, `val` or `test` directory", source)
    if "test" in splits and splits["test"] == splits.get("val"):
        del splits["val"]
    for split, value in splits.items():
        with index.enter_split(split):
            entries = value if isinstance(value, list) else [value]
            directories = [_resolve_entry(index, roots, entry, source) for entry in entries]
            if len({find_child(root, *parts).resolve() for root, parts in directories}) < len(directories):
                raise InputError(f"names one directory twice for `{split}`", source)
            for number, (root, parts) in enumerate(directories, start=1):
                _read_directory(index, root, parts, name_prefix=f"{number}/" if len(directories) > 1 else "")
