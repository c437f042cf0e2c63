"""KAIST: `images/set00/V000/{visible,lwir}/I00019.jpg`, directories of XML or bbGt labels, and lists in `imageSets`."""

import os
import re
from pathlib import Path

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import KaistLabelReader
from mmxspec_core.dataset_readers.pairing import ImagePairs
from mmxspec_core.dataset_readers.splits import read_frame_list
from mmxspec_core.formats.kaist import PERSON, get_frame_split, is_test_frame, parse_frame_name
from mmxspec_core.sources.directories import IMAGE_SUFFIXES, Files, find_child, list_subdirectories, walk_files
from mmxspec_core.utils.errors import InputError

TITLE = "KAIST"
_OFFICIAL_LISTS = {"train": "train-all-02.txt", "test": "test-all-20.txt"}
_DEFAULT_FRAMES = {"train": "sets 00 to 05", "test": "every 20th frame of sets 06 to 11"}
_SET_NAME = re.compile(r"set\d\d", re.IGNORECASE)


def _list_videos(root: Path) -> list[Path]:
    directories = list_subdirectories(find_child(root, "images")) + list_subdirectories(root)
    sets = [directory for directory in directories if _SET_NAME.fullmatch(directory.name)]
    return [video for directory in sets for video in list_subdirectories(directory)]


def matches_layout(root: Path) -> bool:
    return any(find_child(video, "lwir").is_dir() for video in _list_videos(root))


def _list_frames(root: Path, modality_directory: str) -> Files:
    frames = {}
    for video in _list_videos(root):
        prefix = f"{video.parent.name}/{video.name}/"
        for name, path in walk_files(find_child(video, modality_directory), IMAGE_SUFFIXES):
            if frame := parse_frame_name(prefix + name):
                frames[frame] = path
    return frames


def _list_label_releases(root: Path) -> list[KaistLabelReader]:
    """Return a reader for each release of the labels: the files below one directory, such as `annotations-xml-new`."""
    releases: dict[Path, Files] = {}
    for directory in list_subdirectories(root):
        if directory.name.lower() == "images" or _SET_NAME.fullmatch(directory.name):
            continue
        for name, path in walk_files(directory, [".xml", ".txt"]):
            frame, set_match = parse_frame_name(name), _SET_NAME.search(name)
            if frame and set_match:
                release_directory = directory / os.path.dirname(name[: set_match.start()])
                releases.setdefault(release_directory, {})[frame] = path
    return [KaistLabelReader(files, directory) for directory, files in releases.items()]


def _get_release_name(release: KaistLabelReader, root: Path) -> str:
    return str(release.directory.relative_to(root)).lower()


def _select_release(root: Path, releases: list[KaistLabelReader], frames: list[str], split: str) -> KaistLabelReader:
    """Prefer the sanitized labels for training and the improved ones for testing, as published results do."""

    def get_rank(release: KaistLabelReader) -> tuple[bool, ...]:
        name = _get_release_name(release, root)
        is_improved = split == "test" and ("improve" in name or "test" in name)
        is_bbgt = next(iter(release.files.values())).lower().endswith(".txt")
        return is_improved, "sanit" in name, "new" in name, is_bbgt

    candidates = [release for release in releases if any(frame in release.files for frame in frames)]
    if not candidates:
        raise InputError(f"has no directory of XML or bbGt labels for the {split} frames", root)
    return max(candidates, key=get_rank)


def _find_default_list(root: Path, split: str) -> Path | None:
    lists = []
    for directory in find_child(root, "imageSets"), root:
        for name, path in walk_files(directory, [".txt"], recursive=False):
            if name.lower() == _OFFICIAL_LISTS[split]:
                return Path(path)
            if name.lower().startswith(split):
                lists.append(Path(path))
    if len(lists) > 1:
        names = ", ".join(path.name for path in lists)
        raise InputError(f"has several {split} lists ({names}); select one with --{split}-list", lists[0].parent)
    return lists[0] if lists else None


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    root = index.root
    index.classes = [PERSON]
    pairs = ImagePairs(_list_frames(root, "visible"), _list_frames(root, "lwir"), get_name=lambda key, path: key)
    all_frames = pairs.get_keys()
    releases = _list_label_releases(root)
    for split in _OFFICIAL_LISTS:
        frames = sorted(frame for frame in all_frames if get_frame_split(frame) == split)
        if not frames and split not in lists:
            continue
        with index.enter_split(split):
            frame_list = lists.get(split) or _find_default_list(root, split)
            if frame_list:
                frames = read_frame_list(index, frame_list, all_frames, parse_frame_name)
            elif split == "test":
                frames = [frame for frame in frames if is_test_frame(frame)]
                if not frames:
                    raise InputError("has none of the official test frames; list yours with --test-list", root)
            release = _select_release(root, releases, frames, split)
            index.add_source(f"frames from {frame_list or _DEFAULT_FRAMES[split]}, labels from {release.directory}")
            if split == "train" and (not frame_list or "sanit" in _get_release_name(release, root)):
                # The sanitized labels cover only the frames that their authors kept.
                labeled_frames = [frame for frame in frames if frame in release.files]
                index.add_count("frames without a label file left out", len(frames) - len(labeled_frames))
                frames = labeled_frames
            for record in read_records(pairs, release, index.report, frames):
                index.add_record(record)
