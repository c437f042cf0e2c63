"""Padding a pair to the shape of the network input."""

from collections.abc import Sequence

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import Sample
from mmxspec_core.imaging.padding import compute_padded_shape
from mmxspec_core.inference.preprocessing import letterbox_pair


@TRANSFORMS.register_module()
@checkpoint_safe
class PairLetterbox(BaseTransform):
    """Pad a loaded pair to a fixed shape, so that its result does not depend on the rest of its batch.

    It updates `img` (height, width, 4), `img_shape`, `scale_factor` and `gt_bboxes`, and adds `pad_param`: the top,
    bottom, left and right padding.

    Args:
        img_size: The longer side of the output, in pixels.
        frame_size: The camera's width and height, to pad to that aspect ratio instead of a square. A pair with another
            aspect ratio is downscaled to fit.
        centred: Pad both sides evenly. If False, pad only the bottom and right.
    """

    def __init__(self, img_size: int, frame_size: Sequence[int] | None = None, centred: bool = True) -> None:
        self.shape = compute_padded_shape(img_size, frame_size)
        self.centered = centred

    def transform(self, results: Sample) -> Sample:
        pair, scale_factor, padding = letterbox_pair(results["img"], self.shape, self.centered)
        top, bottom, left, right = padding
        bboxes = results["gt_bboxes"]
        if scale_factor != (1, 1):
            bboxes = bboxes * np.array(scale_factor * 2, np.float32)
            results["scale_factor"] = tuple(np.multiply(scale_factor, results["scale_factor"]).tolist())
        unpadded_shape = self.shape[0] - top - bottom, self.shape[1] - left - right
        results.update(
            img=pair,
            img_shape=self.shape if self.centered else unpadded_shape,  # MMDetection's heads clip boxes to it.
            pad_param=np.array(padding, np.float32),
            gt_bboxes=bboxes + np.array([left, top] * 2, np.float32),
        )
        return results
