"""Comparing image sizes, without importing an image library."""

_ASPECT_RATIO_TOLERANCE = 0.01


def has_same_aspect_ratio(size: tuple[float, float], other: tuple[float, float]) -> bool:
    """Return whether two (width, height) sizes can be the same view at different resolutions."""
    return abs(size[0] * other[1] / (size[1] * other[0]) - 1) <= _ASPECT_RATIO_TOLERANCE
