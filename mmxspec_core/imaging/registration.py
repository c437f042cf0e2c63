"""Warping an infrared image into the view of the visible camera."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmxspec_core.formats.rows import parse_number, parse_rows, split_fields
from mmxspec_core.imaging.padding import PAD_VALUE
from mmxspec_core.imaging.sizes import has_same_aspect_ratio
from mmxspec_core.utils.errors import InputError, raise_error
from mmxspec_core.utils.files import MAX_LABEL_MIB, read_json
from mmxspec_core.utils.limits import MAX_MEGAPIXELS

Size = tuple[int, int]
_FORMAT_VERSION = 1


def _get_resize_matrix(source: Size, target: Size) -> np.ndarray:
    """Return the matrix that maps pixel centers from one resolution of a view to another."""
    scale_x, scale_y = target[0] / source[0], target[1] / source[1]
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])


@dataclass(frozen=True)
class Homography:
    matrix: np.ndarray  # infrared pixels to visible pixels
    visible_size: Size
    infrared_size: Size

    def to_dict(self) -> dict[str, Any]:
        sizes = dict(visible_size=list(self.visible_size), infrared_size=list(self.infrared_size))
        return dict(format_version=_FORMAT_VERSION, infrared_to_visible=self.matrix.tolist(), **sizes)

    @classmethod
    def from_dict(cls, content: Any, source: object) -> "Homography":
        try:
            matrix = np.array(content["infrared_to_visible"], np.float64).reshape(3, 3)
            width, height, ir_width, ir_height = map(int, [*content["visible_size"], *content["infrared_size"]])
            is_valid = np.linalg.matrix_rank(matrix) == 3 and min(width, height, ir_width, ir_height) > 0
            is_valid = is_valid and width * height <= MAX_MEGAPIXELS * 1e6
            if is_valid and content["format_version"] == _FORMAT_VERSION:
                return cls(matrix, (width, height), (ir_width, ir_height))
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        raise InputError(f"is not a homography of format {_FORMAT_VERSION} from `mmxspec data align`", source)

    def warp(self, infrared: np.ndarray, size: Size, path: object) -> np.ndarray:
        """Warp `infrared` into the visible camera's view at `size`. Uncovered pixels get `PAD_VALUE`."""
        source_size = infrared.shape[1], infrared.shape[0]
        if not (
            has_same_aspect_ratio(size, self.visible_size) and has_same_aspect_ratio(source_size, self.infrared_size)
        ):
            raise InputError(
                "is {} x {} with a visible image of {} x {}, but the homography is for {} x {} and {} x {}".format(
                    *source_size, *size, *self.infrared_size, *self.visible_size
                ),
                path,
            )
        matrix = (
            _get_resize_matrix(self.visible_size, size)
            @ self.matrix
            @ _get_resize_matrix(source_size, self.infrared_size)
        )
        return cv2.warpPerspective(infrared, matrix, size, borderValue=(PAD_VALUE,))


def fit_homography(points_file: str | Path, visible_size: Size, infrared_size: Size) -> tuple[Homography, np.ndarray]:
    """Fit the matching points in a file by least squares. Also return each reprojection error in visible pixels."""

    def parse_line(line: str) -> list[float]:
        if not any(character.isdigit() for character in re.sub(r"[^\W\d]\w*", "", line)):
            return []  # a header
        point = list(map(parse_number, split_fields(line, "visible x, visible y, infrared x, infrared y")))
        if not all(0 <= value <= limit for value, limit in zip(point, visible_size + infrared_size, strict=True)):
            sizes = "{} x {} and the infrared {} x {}".format(*visible_size, *infrared_size)
            raise ValueError(f"has a point outside its image; the visible one comes first, and is {sizes}")
        return point

    points = np.array([row for row in parse_rows(points_file, parse_line, raise_error) if row]).reshape(-1, 4)
    if len(points) < 4:
        raise InputError(f"has {len(points)} matching points; a homography needs at least 4", points_file)
    visible, infrared = points[:, :2], points[:, 2:]
    matrix, _ = cv2.findHomography(infrared, visible)
    min_spread = min(np.linalg.svd(xy - xy.mean(axis=0), compute_uv=False)[1] for xy in (visible, infrared))
    corners = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]]) * [*infrared_size, 1]
    # The last condition holds if the horizon of the transform crosses the infrared image.
    if matrix is None or min_spread < 2 or np.linalg.matrix_rank(matrix) < 3 or (corners @ matrix[2]).min() <= 0:
        raise InputError("has points that lie on one line or do not match; spread them over the view", points_file)
    reprojection_errors = np.linalg.norm(cv2.perspectiveTransform(infrared[None], matrix)[0] - visible, axis=1)
    return Homography(matrix, visible_size, infrared_size), reprojection_errors


def load_homography(setting: Any, stored: dict[str, Any] | None = None) -> dict[str, Any] | None:
    """Resolve a path, `none` or `stored` to the content of a homography file, which a checkpoint can then store."""
    if not isinstance(setting, str | Path):
        return setting
    if setting == "none":
        return None
    if setting == "stored":
        return Homography.from_dict(stored, "the model").to_dict() if stored else None
    return Homography.from_dict(read_json(setting, MAX_LABEL_MIB), setting).to_dict()
