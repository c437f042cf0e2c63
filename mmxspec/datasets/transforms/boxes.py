"""The per-box arrays of a sample, under MMDetection's keys. Boxes are (count, 4) arrays of x1, y1, x2, y2."""

from typing import Any

import numpy as np

Sample = dict[str, Any]
BOX_KEYS = ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags")


def keep_boxes(sample: Sample, mask: np.ndarray) -> None:
    if mask.all():
        return
    for key in BOX_KEYS:
        sample[key] = sample[key][mask]


def has_area(boxes: np.ndarray, min_side: float = 0) -> np.ndarray:
    return compute_box_sizes(boxes).min(axis=1) > min_side


def clip_boxes(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.minimum(np.maximum(boxes, 0), (width, height, width, height), dtype=np.float32)


def compute_box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the width and height of each box."""
    return boxes[:, 2:] - boxes[:, :2]
