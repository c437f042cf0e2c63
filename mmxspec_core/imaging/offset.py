"""Estimating the translation between the infrared and the visible image."""

from collections.abc import Iterable

import cv2
import numpy as np

from mmxspec_core.imaging.decoding import resize

_MAX_SIDE = 512
_MAX_SHIFT = 48
_MIN_PROMINENCE = 6  # in standard deviations of the correlation


def _compute_edge_spectrum(image: np.ndarray) -> np.ndarray:
    """Intensities correlate poorly between the modalities, but edges correlate well."""
    blurred = cv2.GaussianBlur(np.sqrt(image.astype(np.float32)), (0, 0), 1)
    edges: np.ndarray = cv2.magnitude(cv2.Sobel(blurred, cv2.CV_32F, 1, 0), cv2.Sobel(blurred, cv2.CV_32F, 0, 1))
    edges -= cv2.GaussianBlur(edges, (0, 0), 4)
    edges *= cv2.createHanningWindow(edges.shape[::-1], cv2.CV_32F)
    return np.fft.rfft2(edges / (edges.std() + 1e-6))


def _interpolate_peak(values: np.ndarray, index: np.intp) -> float:
    """Return the subpixel coordinate of the maximum at `index`, from a parabola through its neighbors."""
    before, peak, after = values[index - 1 : index + 2]
    return float(index + (before - after) / (2 * (before - 2 * peak + after)))


def estimate_offset(pairs: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """Return the x and y shift, in pixels of the first pair, that maximizes the correlation of the edges.

    The result is None if the correlation has no significant peak.
    """
    cross_spectrum, scale_factor, size = np.zeros(()), 1.0, None
    for pair in pairs:
        if size is None:
            scale_factor = min(_MAX_SIDE / max(pair.shape[:2]), 1)
            size = max(round(pair.shape[1] * scale_factor), 8), max(round(pair.shape[0] * scale_factor), 8)
        resized = resize(pair, *size)
        visible_spectrum = _compute_edge_spectrum(cv2.cvtColor(resized, cv2.COLOR_BGRA2GRAY))
        cross_spectrum = cross_spectrum + _compute_edge_spectrum(resized[..., 3]) * visible_spectrum.conj()
    if size is None:
        return None
    radius = min(_MAX_SHIFT, min(size) // 4)
    correlation = np.roll(np.fft.irfft2(cross_spectrum, size[::-1]), (radius, radius), (0, 1))
    correlation = correlation[: 2 * radius + 1, : 2 * radius + 1]
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    is_interior = 0 < row < 2 * radius and 0 < column < 2 * radius
    if not is_interior or correlation.max() <= _MIN_PROMINENCE * correlation.std():
        return None
    shift_x = _interpolate_peak(correlation[row], column) - radius
    shift_y = _interpolate_peak(correlation[:, column], row) - radius
    return shift_x / scale_factor, shift_y / scale_factor
