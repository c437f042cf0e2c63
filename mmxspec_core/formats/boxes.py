"""The box type, and the geometry that depends on it.

Boxes are axis-aligned. Dataset readers, validation and matching use the operations here, not the coordinates.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Corners = tuple[float, float, float, float]
"""x1, y1, x2, y2."""

MIN_OVERLAP = 0.5
"""The lowest IoU at which any metric matches two boxes."""

_BAND_SIZE = 64
_BOUNDS_TOLERANCE = 1e-4  # as a fraction of the image side; label files round their coordinates


class Containment(Enum):
    """Where a box lies relative to its image."""

    INSIDE = "inside"
    PARTLY_OUTSIDE = "partly outside"
    OUTSIDE = "outside"


class Box(NamedTuple):
    """A ground-truth object or ignore region."""

    name: str  # of its class
    corners: Corners
    ignored: bool = False
    occlusion: int = 0  # KAIST's levels: 0 none, 1 partial, 2 heavy
    area: float | None = None  # a COCO file's `area`, which may be that of a mask; it decides small, medium or large

    @property
    def size(self) -> tuple[float, float]:
        """The width and height."""
        x1, y1, x2, y2 = self.corners
        return x2 - x1, y2 - y1

    def has_area(self) -> bool:
        x1, y1, x2, y2 = self.corners
        return x2 > x1 and y2 > y1

    def rescale(self, scale_x: float, scale_y: float) -> "Box":
        x1, y1, x2, y2 = self.corners
        area = None if self.area is None else self.area * scale_x * scale_y
        return self._replace(corners=(x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y), area=area)

    def get_containment(self, width: float, height: float) -> Containment:
        """Return where the box lies in an image of this size."""
        x1, y1, x2, y2 = self.corners
        if x1 >= 0 and y1 >= 0 and 0 < x2 <= width and 0 < y2 <= height and x1 < width and y1 < height:
            return Containment.INSIDE
        if x1 >= width or y1 >= height or x2 <= 0 or y2 <= 0:
            return Containment.OUTSIDE
        if min(x1 / width, y1 / height, 1 - x2 / width, 1 - y2 / height) < -_BOUNDS_TOLERANCE:
            return Containment.PARTLY_OUTSIDE
        return Containment.INSIDE

    def to_coco(self) -> dict[str, object]:
        """Return the fields of a COCO annotation that describe the geometry."""
        bbox = xyxy_to_xywh(self.corners).tolist()
        return dict(bbox=bbox, area=bbox[2] * bbox[3] if self.area is None else self.area)


def check_box_size(width: float, height: float) -> None:
    if width < 0 or height < 0:
        raise ValueError(f"has a box of negative size, {width:g} x {height:g}")


def xywh_to_xyxy(x: float, y: float, width: float, height: float) -> Corners:
    if width < 0 or height < 0:  # Checked here too, which saves a call for each valid box.
        check_box_size(width, height)
    return x, y, x + width, y + height


def xyxy_to_xywh(corners: ArrayLike) -> np.ndarray:
    """Convert an array of shape (4,) or (N, 4), rounding to 3 decimals."""
    boxes = np.array(corners, np.float64)
    boxes[..., 2:] -= boxes[..., :2]
    return boxes.round(3)


def compute_overlaps(pred_bboxes: ArrayLike, gt_bboxes: ArrayLike, is_crowd: ArrayLike = False) -> np.ndarray:
    """Return the elementwise IoU of predicted and ground-truth boxes, each (..., 4) as x, y, width, height.

    Where `is_crowd` is set, the intersection is divided by the predicted box's area instead of the union, as in COCO.
    """
    pred, gt = np.asarray(pred_bboxes, np.float64), np.asarray(gt_bboxes, np.float64)
    top_left = np.maximum(pred[..., :2], gt[..., :2])
    bottom_right = np.minimum(pred[..., :2] + pred[..., 2:], gt[..., :2] + gt[..., 2:])
    sizes = (bottom_right - top_left).clip(min=0)
    intersections = sizes[..., 0] * sizes[..., 1]
    pred_areas = (pred[..., 2] * pred[..., 3]).clip(min=1e-12)
    return intersections / np.where(is_crowd, pred_areas, pred_areas + gt[..., 2] * gt[..., 3] - intersections)


def _expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every integer of every range, as the index of its range and its value."""
    lengths = (stops - starts).clip(min=0)
    range_indices = np.repeat(np.arange(len(starts)), lengths)
    return range_indices, np.arange(len(range_indices)) + (starts + lengths - lengths.cumsum())[range_indices]


def _find_contained_points(
    points: np.ndarray, point_groups: np.ndarray, corners: np.ndarray, box_groups: np.ndarray, max_pairs: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the point index and box index of each of the (N, 2) points inside one of the (M, 4) boxes of its group.

    The points are sorted by group and y and cut into bands, and each band is sorted by x, so a box needs a binary
    search for each band that it crosses. Complex numbers serve as keys, because NumPy orders them lexicographically.
    """
    x1, y1, x2, y2 = corners.T
    y_keys = point_groups + 1j * points[:, 1]
    y_order = np.argsort(y_keys, kind="stable")
    y_starts, y_stops = np.searchsorted(y_keys[y_order], box_groups + 1j * np.array([y1, y2]))
    x_keys = np.arange(len(points)) // _BAND_SIZE + 1j * points[y_order, 0]
    x_order = np.argsort(x_keys, kind="stable")
    if (y_stops - y_starts).sum() / _BAND_SIZE > max_pairs:
        return None
    box_indices, bands = _expand_ranges(y_starts // _BAND_SIZE, (y_stops - 1) // _BAND_SIZE + 1)
    x_starts, x_stops = np.searchsorted(x_keys[x_order], bands + 1j * np.array([x1, x2])[:, box_indices])
    if (x_stops - x_starts).sum() > max_pairs:
        return None
    range_indices, x_ranks = _expand_ranges(x_starts, x_stops)
    box_indices, y_ranks = box_indices[range_indices], x_order[x_ranks]
    is_inside = (y_ranks >= y_starts[box_indices]) & (y_ranks < y_stops[box_indices])
    return y_order[y_ranks[is_inside]], box_indices[is_inside]


def find_overlapping_pairs(
    pred_bboxes: np.ndarray,
    pred_groups: np.ndarray,
    gt_bboxes: np.ndarray,
    gt_groups: np.ndarray,
    is_crowd: np.ndarray,
    max_pairs: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the predicted index, ground-truth index and IoU of the pairs in one group with at least `MIN_OVERLAP`.

    Such an overlap covers half of the predicted box and therefore its center, so no other pair is computed.
    The result is None if more than `max_pairs` candidates would have to be held in memory.
    """
    centers = pred_bboxes[:, :2] + pred_bboxes[:, 2:] / 2
    origins, sizes = gt_bboxes[:, :2], gt_bboxes[:, 2:]
    corners = np.hstack([origins - 0.001 * sizes, origins + 1.001 * sizes])  # The margin keeps a center on an edge.
    candidates = _find_contained_points(centers, pred_groups, corners, gt_groups, max_pairs)
    if candidates is None:
        return None
    pred_indices, gt_indices = candidates
    ious = compute_overlaps(pred_bboxes[pred_indices], gt_bboxes[gt_indices], is_crowd[gt_indices])
    is_overlapping = ious >= MIN_OVERLAP
    return pred_indices[is_overlapping], gt_indices[is_overlapping], ious[is_overlapping]
