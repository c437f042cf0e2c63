"""Mapping raw infrared frames to 8 bits."""

from collections.abc import Callable, Sequence

import numpy as np

from mmxspec_core.utils.errors import ConfigError, InputError

_PERCENTILES = (0.1, 99.9)
_MAX_SAMPLES = 2**17
_MIN_INTEGER_SPAN = 64


class ThermalRange:
    """A linear map from raw values to 0..255. 8-bit frames are returned unchanged.

    `auto` spans each frame's 0.1st to 99.9th percentile, which dead and hot pixels do not move. For integer
    frames the span is at least 64 counts, so that a blank wall does not become pure noise. Stored models rely on
    this rule, so a different rule needs a new name.
    """

    def __init__(self, setting: str | Sequence[float] = "auto") -> None:
        self.fixed: tuple[float, float] | None = None
        if setting != "auto":
            is_numeric = isinstance(setting, list | tuple) and all(isinstance(value, int | float) for value in setting)
            if not (is_numeric and len(setting) == 2 and -np.inf < float(setting[0]) < float(setting[1]) < np.inf):
                raise ConfigError(f"thermal_range is {setting!r}; expected auto, or (low, high) with low < high")
            self.fixed = float(setting[0]), float(setting[1])

    def to_uint8(self, frame: np.ndarray, path: object) -> np.ndarray:
        if frame.dtype == np.uint8:
            return frame
        values = frame.astype(np.float32)
        low, high = self.fixed or _compute_auto_range(values)
        if self.fixed and not ((values >= low) & (values <= high)).any() and values.min() < values.max():
            span = f"{np.nanmin(values):g} to {np.nanmax(values):g}"
            raise InputError(f"has values from {span}, none within the thermal range of {low:g} to {high:g}", path)
        return _scale_to_uint8(values, low, high)

    def create_video_converter(self, time_constant: float) -> Callable[[np.ndarray, object], np.ndarray]:
        """Return a `to_uint8` whose automatic range is a moving average over about `time_constant` frames."""
        running_range: np.ndarray | None = None

        def to_uint8(frame: np.ndarray, path: object) -> np.ndarray:
            nonlocal running_range
            if frame.dtype == np.uint8:
                return frame
            values = frame.astype(np.float32)
            frame_range = np.array(self.fixed or _compute_auto_range(values))
            if running_range is None:  # Only the first frame must fit a fixed range: a shutter may close later.
                running_range = frame_range
                return self.to_uint8(frame, path)
            running_range += (frame_range - running_range) / max(time_constant, 1)
            return _scale_to_uint8(values, *running_range.tolist())

        return to_uint8


def _scale_to_uint8(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.nan_to_num((values - low) * (255 / (high - low)), copy=False).clip(0, 255).round().astype(np.uint8)


def _compute_auto_range(values: np.ndarray) -> tuple[float, float]:
    step = values.size // _MAX_SAMPLES | 1  # An odd step does not sample the same columns in every row.
    samples = values.ravel()[::step]
    samples = samples[np.isfinite(samples)]
    low, high = np.percentile(samples, _PERCENTILES).tolist() if samples.size else (0.0, 0.0)
    is_integer = low == high or np.array_equal(samples, samples.round())
    min_span = _MIN_INTEGER_SPAN if is_integer else 0
    padding = max(min_span - (high - low), 0)
    return low - padding / 2, high + padding / 2
