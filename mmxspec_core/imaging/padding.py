"""The size and value of the padding around a network input."""

from collections.abc import Sequence
from typing import Any

from mmxspec_core.utils.errors import ConfigError

PAD_VALUE = 114
"""The gray level of the padding, in all four channels."""

_SIZE_DIVISOR = 32


def compute_padded_shape(img_size: int, frame_size: Sequence[int] | None) -> tuple[int, int]:
    """Return the height and width of the network input: a square, or the smallest shape that holds `frame_size`."""
    if frame_size is None:
        return img_size, img_size
    if len(frame_size) != 2 or not all(isinstance(side, int) and side > 0 for side in frame_size):
        raise ConfigError(f"frame_size is {frame_size!r}; expected a width and a height in pixels")
    width, height = (max(round(side * img_size / max(frame_size)), 1) for side in frame_size)
    return height + -height % _SIZE_DIVISOR, width + -width % _SIZE_DIVISOR


def check_img_size(size: Any) -> None:
    if not (isinstance(size, int) and 64 <= size <= 8192 and size % _SIZE_DIVISOR == 0):
        raise ConfigError(f"img_size is {size!r}; it must be a multiple of {_SIZE_DIVISOR}, from 64 to 8192")
