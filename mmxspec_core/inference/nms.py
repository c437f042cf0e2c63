"""Non-maximum suppression in NumPy. Boxes are (count, 4) arrays of x1, y1, x2, y2; only equal labels interact."""

from typing import Literal

import numpy as np

type SoftNmsMethod = Literal["naive", "linear", "gaussian"]

_BLOCK_SIZE = 128


def _compute_pairwise_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) IoU of (4, n) and (4, m) coordinates. It is 0 for two empty boxes."""
    first = first[:, :, None]
    intersection = np.minimum(first[2], second[2])
    intersection -= np.maximum(first[0], second[0])
    np.maximum(intersection, 0, out=intersection)
    height = np.minimum(first[3], second[3])
    height -= np.maximum(first[1], second[1])
    intersection *= np.maximum(height, 0, out=height)
    union = (first[2] - first[0]) * (first[3] - first[1]) + (second[2] - second[0]) * (second[3] - second[1])
    union -= intersection
    intersection /= np.maximum(union, np.finfo(union.dtype).tiny, out=union)
    return intersection


def apply_nms(bboxes: np.ndarray, labels: np.ndarray, iou_threshold: float, max_count: int) -> np.ndarray:
    """Return the indices of the first `max_count` boxes that greedy NMS keeps. `bboxes` are sorted by descending score.

    Boxes are compared a block at a time, so those after the last kept one cost nothing.
    """
    coordinates = np.ascontiguousarray(bboxes.T)

    def find_overlaps(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        iou = _compute_pairwise_iou(coordinates.take(rows, axis=1), coordinates.take(columns, axis=1))
        return (iou > iou_threshold) & (labels[rows, None] == labels[columns])

    kept = np.empty(0, np.intp)
    for start in range(0, len(bboxes), _BLOCK_SIZE):
        block = np.arange(start, min(start + _BLOCK_SIZE, len(bboxes)))
        if len(kept):
            block = block[~find_overlaps(kept, block).any(axis=0)]
        overlaps = np.triu(find_overlaps(block, block), k=1)
        is_suppressed = np.zeros(len(block), bool)
        for row in np.flatnonzero(overlaps.any(axis=1)).tolist():
            if not is_suppressed[row]:
                is_suppressed |= overlaps[row]
        kept = np.concatenate([kept, block[~is_suppressed]])
        if len(kept) >= max_count:
            break
    return kept[:max_count]


def apply_soft_nms(
    bboxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    iou_threshold: float,
    max_count: int,
    method: SoftNmsMethod,
    sigma: float,
    min_score: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and decayed scores of the first `max_count` boxes that `mmcv.ops.soft_nms` would keep."""
    coordinates, scores = np.ascontiguousarray(bboxes.T), scores.copy()
    is_pending = np.ones(len(scores), bool)
    kept: list[int] = []
    while len(kept) < max_count and is_pending.any():
        best = int(np.where(is_pending, scores, -np.inf).argmax())
        kept.append(best)
        is_pending[best] = False
        iou = _compute_pairwise_iou(coordinates[:, [best]], coordinates)[0]
        if method == "gaussian":
            weights = np.exp(-iou * iou / sigma)
        else:
            weights = np.where(iou >= iou_threshold, 1 - iou if method == "linear" else 0, 1)
        np.multiply(scores, weights, out=scores, where=is_pending & (labels == labels[best]))
        is_pending &= scores >= min_score
    indices = np.array(kept, np.intp)
    return indices, scores[indices]
