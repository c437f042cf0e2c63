"""Drawing text. The fonts of OpenCV's wheels and of Matplotlib have no Chinese, Japanese or Korean glyphs."""

import os
import threading
from pathlib import Path

import cv2
import numpy as np

from mmxspec_core.utils.escaping import escape_control_characters

UNICODE_FONT_PATH = Path(__file__).with_name("fonts") / "wqy-microhei.ttc"
_ASCII_FONT = cv2.FONT_HERSHEY_SIMPLEX
_ASCII_FONT_SCALE = 0.45
_UNICODE_FONT_SIZE = 14  # in pixels; Chinese characters are illegible if they are much smaller
_thread_state = threading.local()


def _get_unicode_font(scale: float) -> tuple["cv2.FontFace", int]:
    """Return the font and its size. A `FontFace` takes 10 ms to load, and each call changes its state."""
    if not hasattr(_thread_state, "font"):
        _thread_state.font = cv2.FontFace(os.fspath(UNICODE_FONT_PATH))
    return _thread_state.font, round(_UNICODE_FONT_SIZE * max(scale, 1))


def measure_text(text: str, scale: float) -> tuple[int, int]:
    """Return the width of `draw_text`'s result, and its height above the baseline."""
    text = escape_control_characters(text)  # A surrogate would crash OpenCV.
    if text.isascii():
        (width, height), _ = cv2.getTextSize(text, _ASCII_FONT, _ASCII_FONT_SCALE * scale, 1)
        return width, height
    _, top, width, _ = cv2.getTextSize((0, 0), text, (0, 0), *_get_unicode_font(scale))
    return width, -top


def draw_text(image: np.ndarray, text: str, origin: tuple[int, int], color: tuple[int, int, int], scale: float) -> None:
    """Draw in place. `origin` is the left end of the baseline, and `scale` is 1 for an image of 640 px."""
    text = escape_control_characters(text)
    if text.isascii():
        cv2.putText(image, text, origin, _ASCII_FONT, _ASCII_FONT_SCALE * scale, color, 1, cv2.LINE_AA)
    else:
        cv2.putText(image, text, origin, color, *_get_unicode_font(scale))
