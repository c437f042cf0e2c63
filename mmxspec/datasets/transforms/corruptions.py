"""Image corruptions that simulate a faulty camera: fixed ones for a robustness test, and random ones for training."""

from collections.abc import Callable, Mapping, Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import Sample
from mmxspec_core.imaging.padding import PAD_VALUE
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.text import format_suggestion

SHIFT_SCALE = 640
"""Shifts are in pixels of an image with this longer side, whatever the model's input size."""
_VISIBLE_CHANNELS, _INFRARED_CHANNELS = slice(0, 3), slice(3, 4)
_PADDING_PIXEL = int.from_bytes(bytes([PAD_VALUE] * 4), "little")


def _fill_black(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.zeros_like(image)


def _fill_gray(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.full_like(image, 128)


def _fill_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.integers(0, 256, image.shape, np.uint8)


def _darken_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Scale the intensity by 0.2 and add sensor noise."""
    return image * np.float32(0.2) + 2 * rng.standard_normal(image.shape, np.float32)


def _add_glare(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a Gaussian highlight at a random point, which saturates the pixels around it."""
    height, width = image.shape[:2]
    sigma = max(height, width) / 5
    row_weights = np.exp(-0.5 * ((np.arange(height) - rng.uniform(0, height)) / sigma) ** 2)
    column_weights = np.exp(-0.5 * ((np.arange(width) - rng.uniform(0, width)) / sigma) ** 2)
    return image + np.outer(400 * row_weights, column_weights)[..., None]


def _reduce_contrast(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return image.mean() + 0.1 * (image - image.mean())


_CORRUPTIONS: dict[str, tuple[slice, Callable[[np.ndarray, np.random.Generator], np.ndarray]]] = {
    "visible_black": (_VISIBLE_CHANNELS, _fill_black),
    "visible_constant": (_VISIBLE_CHANNELS, _fill_gray),
    "visible_noise": (_VISIBLE_CHANNELS, _fill_noise),
    "infrared_black": (_INFRARED_CHANNELS, _fill_black),
    "infrared_constant": (_INFRARED_CHANNELS, _fill_gray),
    "infrared_noise": (_INFRARED_CHANNELS, _fill_noise),
    "visible_dark": (_VISIBLE_CHANNELS, _darken_image),
    "visible_glare": (_VISIBLE_CHANNELS, _add_glare),
    "infrared_flat": (_INFRARED_CHANNELS, _reduce_contrast),
}
CORRUPTION_NAMES = tuple(_CORRUPTIONS)
_VISIBLE_REPLACEMENTS = ("visible_black", "visible_constant", "visible_noise")


def _check_corruption_name(name: str, parameter: str) -> None:
    if name not in _CORRUPTIONS:
        suggestion = format_suggestion(str(name), CORRUPTION_NAMES)
        raise ConfigError(f"{parameter} has {name!r}, expected one of {', '.join(CORRUPTION_NAMES)}{suggestion}")


def _corrupt_pair(pair: np.ndarray, name: str | None, shift: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    corrupted = pair.copy()
    if any(shift):
        height, width = pair.shape[:2]
        shift_x, shift_y = np.multiply(shift, max(height, width) / SHIFT_SCALE)
        matrix = np.array([[1, 0, shift_x], [0, 1, shift_y]])
        infrared = cv2.extractChannel(pair, 3)
        corrupted[..., 3] = cv2.warpAffine(infrared, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    if name:
        channels, corrupt_image = _CORRUPTIONS[name]
        corrupted[..., channels] = corrupt_image(corrupted[..., channels], rng).round().clip(0, 255)
    return corrupted


@TRANSFORMS.register_module()
@checkpoint_safe
class CameraFault(BaseTransform):
    """Applies one corruption to every `img` (height, width, 4). Its noise depends only on the pair's index.

    Args:
        fault: One of `CORRUPTION_NAMES`.
        shift: The x and y offset of the infrared image; see `SHIFT_SCALE`. The boxes stay with the visible image.
    """

    def __init__(self, fault: str | None = None, shift: Sequence[float] = (0, 0)) -> None:
        if fault:
            _check_corruption_name(fault, "CameraFault.fault")
        self.fault = fault
        self.shift = shift

    def transform(self, results: Sample) -> Sample:
        rng = np.random.default_rng(results.get("sample_idx", 0))
        results["img"] = _corrupt_pair(results["img"], self.fault, self.shift, rng)
        return results


@TRANSFORMS.register_module()
@checkpoint_safe
class RandomCameraFault(BaseTransform):
    """Corrupts `img` (height, width, 4) at random, except for its padding.

    Put it after `PairAffine`, and before `PairJitter`, which changes the value that identifies the padding.

    Args:
        faults: The probability of each of `CORRUPTION_NAMES`; a pair gets at most one. A model that was trained with
            one modality black may be run on the other alone.
        shift_prob: The probability of shifting the infrared image.
        max_shift: The maximum offset along each axis; see `SHIFT_SCALE`.
    """

    def __init__(self, faults: Mapping[str, float] | None = None, shift_prob: float = 0, max_shift: float = 12) -> None:
        self.faults = dict(faults or {})
        for name in self.faults:
            _check_corruption_name(name, "RandomCameraFault.faults")
        total = sum(self.faults.values())
        if min(self.faults.values(), default=0) < 0 or total > 1 + 1e-9:
            raise ConfigError(f"faults={faults}: each probability must be >= 0 and their sum <= 1, got sum {total:g}")
        self.shift_prob = shift_prob
        self.max_shift = max_shift

    def _sample_corruption(self, rng: np.random.Generator) -> str | None:
        value, cumulative_prob = rng.random(), 0.0
        for name, prob in self.faults.items():
            cumulative_prob += prob
            if value < cumulative_prob:
                return name
        return None

    def transform(self, results: Sample) -> Sample:
        rng = np.random.default_rng(np.random.randint(2**31))
        name = self._sample_corruption(rng)
        shift = rng.uniform(-self.max_shift, self.max_shift, 2).tolist()
        is_shifted = rng.random() < self.shift_prob
        # The boxes are in the visible image's coordinates, so the offset cannot be learned when that is replaced.
        if not is_shifted or name in _VISIBLE_REPLACEMENTS:
            shift = [0, 0]
        if name or any(shift):
            pair = np.ascontiguousarray(results["img"])
            results["img"] = _corrupt_pair(pair, name, shift, rng)
            results["img"][pair.view(np.uint32)[..., 0] == _PADDING_PIXEL] = PAD_VALUE
        return results
