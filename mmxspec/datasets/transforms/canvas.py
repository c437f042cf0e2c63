"""A mosaic that is rendered only where it is read."""

from typing import NamedTuple

import numpy as np

from mmxspec_core.imaging.padding import PAD_VALUE


class Tile(NamedTuple):
    image: np.ndarray
    left: int
    top: int


class Canvas(NamedTuple):
    """A square of tiles. Rendering is deferred because `PairAffine` reads only about a third of a mosaic."""

    size: int
    tiles: list[Tile]

    def get_content_bounds(self) -> np.ndarray:
        """Return [[x1, y1], [x2, y2]], the bounding box of the tiles, clipped to the square."""
        x1 = min(tile.left for tile in self.tiles)
        y1 = min(tile.top for tile in self.tiles)
        x2 = max(tile.left + tile.image.shape[1] for tile in self.tiles)
        y2 = max(tile.top + tile.image.shape[0] for tile in self.tiles)
        return np.array([[max(x1, 0), max(y1, 0)], [min(x2, self.size), min(y2, self.size)]])

    def render_region(self, x1: int, y1: int, x2: int, y2: int) -> np.ndarray:
        region = np.full((y2 - y1, x2 - x1, 4), PAD_VALUE, np.uint8)
        for image, left, top in self.tiles:
            start_x, end_x = max(left, x1), min(left + image.shape[1], x2)
            start_y, end_y = max(top, y1), min(top + image.shape[0], y2)
            if start_x < end_x and start_y < end_y:
                crop = image[start_y - top : end_y - top, start_x - left : end_x - left]
                region[start_y - y1 : end_y - y1, start_x - x1 : end_x - x1] = crop
        return region


def render_image(image: np.ndarray | Canvas) -> np.ndarray:
    """Render all of a `Canvas`. An array is returned unchanged."""
    if isinstance(image, Canvas):
        return image.render_region(0, 0, image.size, image.size)
    return image
