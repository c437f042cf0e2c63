"""Drawing pairs with their boxes: visible on the left, infrared on the right."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmxspec_core.imaging.decoding import resize
from mmxspec_core.inference.detections import Detections
from mmxspec_core.utils.files import shorten_file_name, write_bytes
from mmxspec_core.visualization.text import draw_text, measure_text

# Matplotlib's "tab10" as BGR, so that classes have the same colors as in the plots without importing Matplotlib.
_TAB10 = ("1f77b4", "ff7f0e", "2ca02c", "d62728", "9467bd", "8c564b", "e377c2", "7f7f7f", "bcbd22", "17becf")
_COLORS = [tuple(reversed(bytes.fromhex(rgb))) for rgb in _TAB10]
_MAX_JPEG_SIDE = 65_500
IGNORED = -1
"""The label of an ignore region."""


def draw_pair(pair: np.ndarray, boxes: np.ndarray, labels: Sequence[int], captions: Sequence[str]) -> np.ndarray:
    panels = [cv2.cvtColor(pair, cv2.COLOR_BGRA2BGR), cv2.cvtColor(cv2.extractChannel(pair, 3), cv2.COLOR_GRAY2BGR)]
    short_side, long_side = sorted(pair.shape[:2])
    scale = max(min(long_side, 3 * short_side), 480) / 640  # Captions must not cover a very narrow image.
    for panel in panels:
        for (x1, y1, x2, y2), label, caption in zip(boxes.round().astype(int).tolist(), labels, captions, strict=True):
            color = (128, 128, 128) if label == IGNORED else _COLORS[label % len(_COLORS)]
            cv2.rectangle(panel, (x1, y1), (x2, y2), color, max(int(2 * scale), 1))
            width, height = measure_text(caption, scale)
            baseline = max(y1, height + 3)
            cv2.rectangle(panel, (x1, baseline - height - 3), (x1 + width, baseline), color, cv2.FILLED)
            draw_text(panel, caption, (x1, baseline - 2), (255, 255, 255), scale)
    return np.hstack(panels)


def format_captions(detections: Detections) -> list[str]:
    return [f"{name} {score:.2f}" for name, score in zip(detections["names"], detections["scores"], strict=True)]


def draw_detections(pair: np.ndarray, detections: Detections) -> np.ndarray:
    return draw_pair(pair, np.array(detections["bboxes"]), detections["labels"], format_captions(detections))


def draw_overlay(pair: np.ndarray) -> np.ndarray:
    """Draw the visible image in green and the infrared in magenta, so that misalignment shows as double edges."""
    visible = cv2.equalizeHist(cv2.cvtColor(pair, cv2.COLOR_BGRA2GRAY))
    infrared = cv2.equalizeHist(cv2.extractChannel(pair, 3))
    return cv2.merge([infrared, visible, infrared])


def limit_image_size(image: np.ndarray, max_side: int) -> np.ndarray:
    height, width = image.shape[:2]
    ratio = min(max_side / max(height, width), 1)
    return resize(image, max(round(width * ratio), 1), max(round(height * ratio), 1))


def save_image(image: np.ndarray, path: Path) -> Path:
    """Write an image, downscaled if JPEG cannot hold it. Return its path, which is shortened if it is too long."""
    path = shorten_file_name(path)
    write_bytes(cv2.imencode(path.suffix, limit_image_size(image, _MAX_JPEG_SIDE))[1].tobytes(), path)
    return path
