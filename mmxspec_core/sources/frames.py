"""Two images, two directories or two videos as one sequence of frames."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.sources.directories import IMAGE_SUFFIXES, list_images, match_image_pairs, restore_name
from mmxspec_core.sources.video import VideoPairs
from mmxspec_core.utils.errors import InputError


class Frame(NamedTuple):
    pair: np.ndarray  # (height, width, 4) uint8
    stem: str  # the relative path of its outputs, without a suffix
    suffix: str = ""  # of its image file
    number: int | None = None  # in its video, from 0


class FrameSource:
    """An iterable of frames. The path of a missing modality is None.

    Attributes:
        paths: The paths that are not None, visible first.
        frame_count: The expected number of frames, if it is known.
        frame_rate: The frames per second of a video, or else None.
    """

    frame_count: int | None = 1
    frame_rate: float | None = None

    def __init__(self, visible: Path | None, infrared: Path | None, reader: PairReader) -> None:
        self.paths = [path for path in (visible, infrared) if path is not None]
        self._visible, self._infrared, self._reader = visible, infrared, reader

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def list_stems(self) -> list[str]:
        """Return the `stem` of each frame of an image source, without reading any."""
        return [self.paths[0].stem]

    def get_errors(self) -> list[InputError]:
        """Return the errors that did not stop the iteration. The list is complete after the last frame."""
        return []


class ImagePairSource(FrameSource):
    """A single pair of image files."""

    def __iter__(self) -> Iterator[Frame]:
        yield Frame(self._reader(self._visible, self._infrared), self.paths[0].stem, self.paths[0].suffix)


class DirectorySource(FrameSource):
    """Images paired by name. An unpaired or unreadable image is skipped and reported."""

    def __init__(self, visible: Path | None, infrared: Path | None, reader: PairReader) -> None:
        super().__init__(visible, infrared, reader)
        self._errors: list[InputError] = []
        self._files = [list_images(directory, self._errors.append) for directory in self.paths]
        self._keys = match_image_pairs(self._files[0], self._files[-1], self._errors.append)
        self.frame_count = len(self._keys)

    def __iter__(self) -> Iterator[Frame]:
        for key in self._keys:
            first_file, last_file = self._files[0][key], self._files[-1][key]
            try:
                pair = self._reader(first_file if self._visible else None, last_file if self._infrared else None)
            except InputError as error:
                # A copy, since the traceback would keep the whole file in memory.
                self._errors.append(InputError(error.reason, error.file, error.line))
            else:
                yield Frame(pair, restore_name(key, first_file), Path(first_file).suffix)

    def list_stems(self) -> list[str]:
        return [restore_name(key, self._files[0][key]) for key in self._keys]

    def get_errors(self) -> list[InputError]:
        return self._errors


class VideoSource(FrameSource):
    """Video frames paired by number."""

    def __init__(self, visible: Path | None, infrared: Path | None, reader: PairReader) -> None:
        super().__init__(visible, infrared, reader)
        self._pairs = VideoPairs(visible, infrared, reader)
        self.frame_count = self._pairs.frame_count or None
        self.frame_rate = self._pairs.frame_rate

    def __iter__(self) -> Iterator[Frame]:
        for number, pair in enumerate(self._pairs):
            yield Frame(pair, f"{self.paths[0].stem}_{number:06d}", number=number)

    def get_errors(self) -> list[InputError]:
        return [self._pairs.error] if self._pairs.error else []


_DESCRIPTIONS = {ImagePairSource: "an image", DirectorySource: "a directory", VideoSource: "a video"}


def _detect_source_class(path: Path) -> type[FrameSource]:
    if not path.exists():
        raise InputError("no such file or directory", path)
    if path.is_dir():
        return DirectorySource
    return ImagePairSource if path.suffix.lower() in IMAGE_SUFFIXES else VideoSource


def open_source(visible: str | Path | None, infrared: str | Path | None, reader: PairReader) -> FrameSource:
    """Open two paths of the same kind, of which one may be None."""
    paths = [None if path is None else Path(path).expanduser() for path in (visible, infrared)]
    classes = [_detect_source_class(path) for path in paths if path is not None]
    if classes[0] is not classes[-1]:
        raise InputError(f"is {_DESCRIPTIONS[classes[-1]]}, but {visible} is {_DESCRIPTIONS[classes[0]]}", infrared)
    return classes[0](paths[0], paths[1], reader)
