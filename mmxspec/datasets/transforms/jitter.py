"""The color augmentation."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import Sample

_SECTOR_ANGLE = 2 * math.pi / 3  # between two primary colors


def _rotate_hue(planes: Sequence[np.ndarray], hue_shift: float) -> tuple[list[np.ndarray], float]:
    """Blend each of B, G and R with the next. Return the planes, and the ratio of their chroma to the original."""
    sector, angle = divmod(2 * math.pi * hue_shift, _SECTOR_ANGLE)
    own_weight, next_weight = math.sin(_SECTOR_ANGLE - angle), math.sin(angle)
    ratio = next_weight / (own_weight + next_weight)
    rolled = [planes[(channel + int(sector)) % 3] for channel in range(4)]
    blended = [cv2.addWeighted(rolled[channel], 1 - ratio, rolled[channel + 1], ratio, 0) for channel in range(3)]
    return blended, math.sin(_SECTOR_ANGLE) / (own_weight + next_weight)


@TRANSFORMS.register_module()
@checkpoint_safe
class PairJitter(BaseTransform):
    """Jitters the hue, saturation and value of the visible channels of `img` (height, width, 4), and the infrared gain.

    It blends whole planes, since converting to HSV and back would take as long as the rest of the pipeline. Unlike
    that conversion, it clips each channel separately, as a sensor does, and a hue shift dims saturated colors slightly.

    Args:
        hue: The maximum hue shift, as a fraction of the color circle.
        saturation, value, infrared: Each gain is uniform from 1 - x to 1 + x.
    """

    def __init__(self, hue: float = 0.015, saturation: float = 0.7, value: float = 0.4, infrared: float = 0.2) -> None:
        self.limits = np.array([hue, saturation, value, infrared])

    def transform(self, results: Sample) -> Sample:
        deltas = np.random.uniform(-self.limits, self.limits)
        saturation_gain, value_gain, infrared_gain = 1 + deltas[1:]
        *planes, infrared = cv2.split(results["img"])
        planes, chroma_ratio = _rotate_hue(planes, deltas[0])
        value = cv2.max(cv2.max(planes[0], planes[1]), planes[2])
        gain = value_gain * saturation_gain / chroma_ratio
        for plane in planes:
            cv2.addWeighted(plane, gain, value, value_gain - gain, 0, dst=plane)
        results["img"] = cv2.merge([*planes, cv2.convertScaleAbs(infrared, alpha=infrared_gain)])
        return results
