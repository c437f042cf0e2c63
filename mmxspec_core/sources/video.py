"""Two videos as a stream of pairs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmxspec_core.imaging.decoding import PairReader, convert_to_gray
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.limits import MAX_MEGAPIXELS

_GRAY16LE_FOURCC = b"Y1\x00\x10"
_RANGE_SMOOTHING_SECONDS = 2


def encode_video_path(path: Path) -> Any:
    """Return a path for OpenCV: absolute, so that it is never a URL, and bytes, as an undecodable `str` crashes it."""
    return os.fsencode(path.resolve())


def _open_capture(path: Path) -> cv2.VideoCapture:
    capture = cv2.VideoCapture(encode_video_path(path), cv2.CAP_FFMPEG)
    if not capture.isOpened():
        raise InputError("is not a readable video or image", path)
    if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"has frames larger than the limit of {MAX_MEGAPIXELS} megapixels", path)
    return capture


def _preserve_bit_depth(capture: cv2.VideoCapture, path: Path) -> None:
    """OpenCV would keep only the top 8 bits of 16-bit gray frames, which leaves raw thermal with no contrast."""
    fourcc = (int(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) % 2**32).to_bytes(4, "little")
    gray_prefix = _GRAY16LE_FOURCC[:3]  # The last byte is the bit depth; big-endian formats reverse the bytes.
    if fourcc == _GRAY16LE_FOURCC:
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    elif fourcc.startswith(gray_prefix) or fourcc[::-1].startswith(gray_prefix):
        raise InputError("has a gray pixel format that OpenCV truncates to 8 bits; use ffmpeg -pix_fmt gray16le", path)


class VideoPairs:
    """Pair frames by number. The videos must have the same frame rate and start together; one may be None.

    Attributes:
        frame_count: The shorter video's count according to its header, or 0 if that has none.
        error: Set after the last pair, if the lengths differ or a video is truncated.
    """

    def __init__(self, visible: Path | None, infrared: Path | None, reader: PairReader) -> None:
        self._paths = [path for path in (visible, infrared) if path]
        self._captures = [_open_capture(path) for path in self._paths]
        self._reader = reader
        self._has_visible, self._has_infrared = visible is not None, infrared is not None
        if infrared:
            _preserve_bit_depth(self._captures[-1], infrared)
        self.frame_rate = self._captures[0].get(cv2.CAP_PROP_FPS)
        self.frame_count = max(min(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) for capture in self._captures), 0)
        self.error: InputError | None = None
        self._check_frame_rates()

    def _check_frame_rates(self) -> None:
        other_rate = self._captures[-1].get(cv2.CAP_PROP_FPS)
        # Containers round the rate, so allow any difference that accumulates to less than half a frame.
        tolerance = min(0.5 / max(self.frame_count, 1), 0.002)
        if self.frame_rate <= 0 or abs(other_rate / self.frame_rate - 1) > tolerance:
            raise InputError(
                f"has {other_rate:g} frames a second but {self._paths[0]} has {self.frame_rate:g}, "
                f"so they would drift apart; resample it, as with ffmpeg -r {self.frame_rate:g}",
                self._paths[-1],
            )

    def _find_length_error(self, pair_count: int, has_frame: list[bool]) -> InputError | None:
        if any(has_frame):
            longer_index = has_frame.index(True)
            longer_count = pair_count + 1
            while self._captures[longer_index].grab():
                longer_count += 1
            return InputError(
                f"has {pair_count:,} frames but {self._paths[longer_index]} has {longer_count:,}; "
                f"only the first {pair_count:,} were paired",
                self._paths[1 - longer_index],
            )
        if pair_count == 0 or pair_count < 0.98 * self.frame_count - 1:  # Some containers only estimate the count.
            return InputError(f"is truncated after {pair_count:,} of its {self.frame_count:,} frames", self._paths[0])
        return None

    def __iter__(self) -> Iterator[np.ndarray]:
        to_uint8 = self._reader.thermal_range.create_video_converter(
            time_constant=_RANGE_SMOOTHING_SECONDS * self.frame_rate
        )
        pair_count = 0
        while True:
            results = [capture.read() for capture in self._captures]
            has_frame = [success for success, _ in results]
            if not all(has_frame):
                break
            pair_count += 1
            visible = results[0][1] if self._has_visible else None
            infrared = to_uint8(convert_to_gray(results[-1][1]), self._paths[-1]) if self._has_infrared else None
            yield self._reader.join(visible, infrared, self._paths[-1])
        self.error = self._find_length_error(pair_count, has_frame)
        for capture in self._captures:
            capture.release()
