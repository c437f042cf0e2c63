"""Finding files, and pairing the two modalities by name.

Paths of images and labels are strings: creating a `Path` for each would double the time to index a dataset.
"""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from mmxspec_core.utils.errors import ErrorHandler, InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff")

Files = dict[str, str]
"""File paths by key. The images and labels of one pair have the same key."""

KeyFunction = Callable[[str], str | None]
"""Maps a relative file name without its suffix to a key, or to None if the file is to be skipped."""


def normalize_name(name: str) -> str:
    """Return a key that does not depend on letter case, the kind of slash or the Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def normalize_basename(name: str) -> str:
    """Return the key of a file in a flat directory. Image lists often contain full paths from another machine."""
    return normalize_name(name).rpartition("/")[2]


def restore_name(key: str, path: str) -> str:
    """Return `key` as it is spelled in `path`."""
    depth = key.count("/") + 1
    return "/".join(path.rpartition(".")[0].split(os.sep)[-depth:])


def strip_suffix(name: str, suffixes: Collection[str] = IMAGE_SUFFIXES) -> str:
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in suffixes else name


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_subdirectories(directory: Path) -> list[Path]:
    if not directory.is_dir():
        return []
    return sorted(Path(entry) for entry in os.scandir(directory) if entry.is_dir() and not _is_hidden(entry.name))


def find_child(directory: Path, *names: str) -> Path:
    """Join `names` to `directory`. A name that does not exist is replaced by an entry with the same key, if any."""
    path = directory
    for name in names:
        if not (path / name).exists() and path.is_dir():
            key = normalize_name(name)
            name = min((entry for entry in os.listdir(path) if normalize_name(entry) == key), default=name)
        path /= name
    return path


def walk_files(directory: Path, suffixes: Collection[str], recursive: bool = True) -> Iterator[tuple[str, str]]:
    """Yield the relative name, with forward slashes, and the path of each file that has one of `suffixes`."""
    visited = set()
    suffix_tuple = tuple(suffixes)
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if recursive and real_path not in visited:  # Symbolic links may form a cycle.
            subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        else:
            subdirectories.clear()
        visited.add(real_path)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(directory).parts)
        for name in sorted(names):
            if name.lower().endswith(suffix_tuple) and not _is_hidden(name):
                yield prefix + name, f"{parent}{os.sep}{name}"


def list_files(
    directory: Path, suffixes: Collection[str], report: ErrorHandler, get_key: KeyFunction = normalize_name
) -> Files:
    """Return the files below `directory` by key. A second file with the same key is reported."""
    files: Files = {}
    for name, path in walk_files(directory, suffixes):
        key = get_key(name.rpartition(".")[0])
        if not key:
            continue
        if key in files:
            report(InputError(f"has the same name as {files[key]}; keep one of the two", path))
        else:
            files[key] = path
    return files


def list_images(directory: Path, report: ErrorHandler, get_key: KeyFunction = normalize_name) -> Files:
    """Like `list_files` for images, but raise `InputError` if there are none."""
    if not directory.is_dir():
        raise InputError("no such directory", directory)
    images = list_files(directory, IMAGE_SUFFIXES, report, get_key)
    if not images:
        raise InputError(f"contains no images; expected files that end in {', '.join(IMAGE_SUFFIXES)}", directory)
    return images


def match_image_pairs(
    visible: Files, infrared: Files, report: ErrorHandler, keys: Collection[str] | None = None
) -> list[str]:
    """Return those of `keys` (by default all, sorted) that have both images. An unpaired image is reported."""
    if keys is None:
        keys = sorted(visible.keys() | infrared.keys())
    paired_keys = []
    for key in keys:
        if key in visible and key in infrared:
            paired_keys.append(key)
        elif key in visible:
            report(InputError("has no infrared image of the same name", visible[key]))
        else:
            report(InputError("has no visible image of the same name", infrared[key]))
    return paired_keys
