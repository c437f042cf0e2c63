"""Geometric augmentations. Both modalities are one array, so they stay aligned."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import Sample, clip_boxes, compute_box_sizes, has_area, keep_boxes
from mmxspec.datasets.transforms.canvas import Canvas
from mmxspec_core.imaging.padding import PAD_VALUE

_BORDER_VALUE = (PAD_VALUE,) * 4


def _warp_image(source: np.ndarray | Canvas, matrix: np.ndarray, size: int) -> np.ndarray:
    if isinstance(source, Canvas):
        # Render only the region that the warp reads, with a margin for the interpolation.
        corners = cv2.invertAffineTransform(matrix) @ [[0, size, 0, size], [0, 0, size, size], [1, 1, 1, 1]]
        lower, upper = source.get_content_bounds()
        start = np.minimum(np.maximum(corners.min(axis=1).astype(int) - 1, lower), upper - 1).tolist()
        end = np.minimum(np.maximum(corners.max(axis=1).astype(int) + 2, lower + 1), upper).tolist()
        source = source.render_region(*start, *end)
        matrix = np.column_stack([matrix[:, :2], matrix @ [*start, 1]])
    return cv2.warpAffine(source, matrix, (size, size), borderValue=_BORDER_VALUE)


@TRANSFORMS.register_module()
@checkpoint_safe
class PairAffine(BaseTransform):
    """Scales and rotates the pair about its center, translates it, and crops an `img` of (img_size, img_size, 4).

    Args:
        img_size: The side of the output, in pixels.
        zoom: The scale factor is uniform from 1 - zoom to 1 + zoom.
        shift: The maximum translation, as a fraction of `img_size`.
        degrees: The maximum rotation.
        min_side: A box is dropped if a side is no longer than this, in pixels.
        min_visible: A box is dropped if no more than this fraction of its area is inside the output.
    """

    def __init__(
        self,
        img_size: int,
        zoom: float = 0.5,
        shift: float = 0.1,
        degrees: float = 0.0,
        min_side: float = 2.0,
        min_visible: float = 0.1,
    ) -> None:
        self.img_size = img_size
        self.zoom = zoom
        self.shift = shift
        self.degrees = degrees
        self.min_side = min_side
        self.min_visible = min_visible

    def transform(self, results: Sample) -> Sample:
        size, source = self.img_size, results["img"]
        angle = np.random.uniform(-self.degrees, self.degrees)
        scale_factor = 1 + np.random.uniform(-self.zoom, self.zoom)
        linear = cv2.getRotationMatrix2D((0, 0), angle, scale_factor)[:, :2]
        height, width = (source.size, source.size) if isinstance(source, Canvas) else source.shape[:2]
        center = np.array([width, height]) / 2
        offset = size * (0.5 + np.random.uniform(-self.shift, self.shift, 2)) - linear @ center
        # Box coordinates refer to pixel edges, and OpenCV's to pixel centers.
        matrix = np.column_stack([linear, offset + (linear.sum(axis=1) - 1) / 2])
        pair = _warp_image(source, matrix, size)

        corners = results["gt_bboxes"][:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ linear.T + offset
        unclipped_boxes = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        boxes = clip_boxes(unclipped_boxes, size, size)
        results.update(img=pair, img_shape=(size, size), gt_bboxes=boxes)
        min_areas = self.min_visible * compute_box_sizes(unclipped_boxes).prod(axis=1)
        is_visible = compute_box_sizes(boxes).prod(axis=1) > min_areas
        # Even a small remainder of an ignore region must not be trained as background.
        keep_boxes(results, has_area(boxes, self.min_side) & (is_visible | results["gt_ignore_flags"]))
        return results


@TRANSFORMS.register_module()
@checkpoint_safe
class PairFlip(BaseTransform):
    """Flips `img` (height, width, 4) horizontally. Unlike `RandomFlip` it keeps the array contiguous, as OpenCV needs.

    Args:
        prob: The probability of a flip.
    """

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob

    def transform(self, results: Sample) -> Sample:
        if np.random.random() < self.prob:
            results["img"] = cv2.flip(results["img"], 1)
            boxes = results["gt_bboxes"]
            boxes[:, [0, 2]] = results["img"].shape[1] - boxes[:, [2, 0]]
        return results
