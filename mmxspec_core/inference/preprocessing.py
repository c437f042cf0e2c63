"""Resizing and padding a pair to the network input. The dataset transforms and the exports share it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmxspec_core.imaging.decoding import resize
from mmxspec_core.imaging.padding import PAD_VALUE, compute_padded_shape

type ScaleFactor = tuple[float, float]
"""The output size divided by the input size: horizontal, then vertical."""

type Padding = tuple[int, int, int, int]
"""Top, bottom, left and right, in pixels."""


class InputGeometry(NamedTuple):
    """How an image of `ori_shape` (height, width) was mapped to the network input."""

    ori_shape: tuple[int, int]
    scale_factor: ScaleFactor
    pad_param: Padding


def resize_longer_side(pair: np.ndarray, img_size: int) -> np.ndarray:
    """Resize a (height, width, 4) pair so that its longer side is `img_size`, keeping the aspect ratio."""
    height, width = pair.shape[:2]
    ratio = img_size / max(height, width)
    return resize(pair, max(round(width * ratio), 1), max(round(height * ratio), 1))


def _compute_scale_factor(source: np.ndarray, resized: np.ndarray) -> ScaleFactor:
    return resized.shape[1] / source.shape[1], resized.shape[0] / source.shape[0]


def letterbox_pair(
    pair: np.ndarray, shape: tuple[int, int], centered: bool = True
) -> tuple[np.ndarray, ScaleFactor, Padding]:
    """Pad a pair to `shape` (height, width), after downscaling it if it does not fit."""
    height, width = pair.shape[:2]
    ratio = min(shape[0] / height, shape[1] / width, 1)
    resized = resize(pair, max(round(width * ratio), 1), max(round(height * ratio), 1))
    pad_height, pad_width = shape[0] - resized.shape[0], shape[1] - resized.shape[1]
    top, left = (pad_height // 2, pad_width // 2) if centered else (0, 0)
    padding = top, pad_height - top, left, pad_width - left
    padded = cv2.copyMakeBorder(resized, *padding, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 4)
    return padded, _compute_scale_factor(pair, resized), padding


def preprocess_pair(
    pair: np.ndarray, img_size: int, frame_size: Sequence[int] | None
) -> tuple[np.ndarray, InputGeometry]:
    """Resize and pad a pair as `LoadPair` followed by `PairLetterbox` does."""
    resized = resize_longer_side(pair, img_size)
    resize_x, resize_y = _compute_scale_factor(pair, resized)
    padded, (fit_x, fit_y), padding = letterbox_pair(resized, compute_padded_shape(img_size, frame_size))
    return padded, InputGeometry(pair.shape[:2], (resize_x * fit_x, resize_y * fit_y), padding)
