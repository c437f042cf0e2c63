"""Decoding two image files into one array."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

from mmxspec_core.imaging.registration import Homography
from mmxspec_core.imaging.sizes import has_same_aspect_ratio
from mmxspec_core.imaging.thermal import ThermalRange
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import read_bytes
from mmxspec_core.utils.limits import MAX_MEGAPIXELS

ImageSource = str | Path | np.ndarray
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF")


def _read_header(encoded: bytes, path: str | Path) -> Image.Image:
    """Parse the header, and reject an oversized image before it is decoded."""
    size_error = InputError(f"is larger than the limit of {MAX_MEGAPIXELS} megapixels", path)
    try:
        header = Image.open(BytesIO(encoded), formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise size_error from error
    except (OSError, ValueError) as error:
        raise InputError(f"is unreadable or truncated; images must be {', '.join(_FORMATS)}", path) from error
    if header.width * header.height > MAX_MEGAPIXELS * 1e6:
        raise size_error
    return header


def read_visible_size(path: str | Path) -> tuple[int, int]:
    """Return the width and height of the result of `read_visible`, which applies the EXIF orientation."""
    header = _read_header(read_bytes(path), path)
    is_transposed = header.format != "TIFF" and header.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    return (header.height, header.width) if is_transposed else header.size


def _describe_source(source: ImageSource | None, modality: str) -> object:
    return f"the {modality} array" if isinstance(source, np.ndarray) else source


def _normalize_array(image: np.ndarray, modality: str) -> np.ndarray:
    """Validate an array and return it as (height, width) or (height, width, 3)."""
    if not (image.size and image.dtype.kind in "uif" and (image.ndim == 2 or image.shape[2:] in ((1,), (3,), (4,)))):
        actual = f"has the shape {image.shape} and the type {image.dtype}"
        raise InputError(
            f"{actual}; expected height x width, with 1, 3 or 4 channels last", _describe_source(image, modality)
        )
    if image.ndim == 3:
        image = image[..., 0] if image.shape[2] == 1 else image[..., :3]
    return np.ascontiguousarray(image)


def convert_to_gray(image: np.ndarray) -> np.ndarray:
    if image.ndim == 2:
        return image
    return cv2.cvtColor(image if image.dtype == np.uint8 else image.astype(np.float32), cv2.COLOR_BGR2GRAY)


def _decode_file(path: str | Path, flags: int) -> np.ndarray:
    encoded = read_bytes(path)
    _read_header(encoded, path)
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise InputError("is truncated or unreadable", path)
    return image


def read_visible(source: ImageSource) -> np.ndarray:
    """Return 8-bit BGR from a grayscale or color image, with or without alpha."""
    image = (
        _normalize_array(source, "visible")
        if isinstance(source, np.ndarray)
        else _decode_file(source, cv2.IMREAD_COLOR)
    )
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"has {image.dtype} pixels; it must have 8 or 16 bits", _describe_source(source, "visible"))
    if image.dtype == np.uint16:
        image = cv2.convertScaleAbs(image, alpha=255 / 65535)
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    interpolation = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


class PairReader:
    """Reads pairs with the preprocessing settings that are stored with a model.

    Args:
        thermal_range: The raw values that become 0 and 255, or `auto`; see `ThermalRange`.
        homography: The content of a file from `mmxspec data align`.
    """

    def __init__(self, thermal_range: str | Sequence[float] = "auto", homography: dict[str, Any] | None = None) -> None:
        self.thermal_range = ThermalRange(thermal_range)
        self.homography = None if homography is None else Homography.from_dict(homography, "homography")

    def read_infrared(self, source: ImageSource) -> np.ndarray:
        image = (
            _normalize_array(source, "infrared")
            if isinstance(source, np.ndarray)
            else _decode_file(source, cv2.IMREAD_ANYCOLOR)
        )
        return self.thermal_range.to_uint8(convert_to_gray(image), _describe_source(source, "infrared"))

    def join(self, visible: np.ndarray | None, infrared: np.ndarray | None, infrared_path: object) -> np.ndarray:
        """Stack two decoded images as B, G, R and infrared. A modality that is None becomes black."""
        if infrared is None:
            assert visible is not None
            return np.dstack([visible, np.zeros_like(visible[..., 0])])
        if visible is None:
            shape = self.homography.visible_size[::-1] if self.homography else infrared.shape
            visible = np.zeros((*shape, 3), np.uint8)
        size, infrared_size = (visible.shape[1], visible.shape[0]), (infrared.shape[1], infrared.shape[0])
        if self.homography:
            infrared = self.homography.warp(infrared, size, infrared_path)
        elif not has_same_aspect_ratio(size, infrared_size):
            raise InputError(
                "is {} x {} but its visible image is {} x {}; different aspect ratios need a homography: "
                "fit one with `mmxspec data align` and pass it as --homography".format(*infrared_size, *size),
                infrared_path,
            )
        return cv2.insertChannel(resize(infrared, *size), cv2.cvtColor(visible, cv2.COLOR_BGR2BGRA), 3)

    def __call__(self, visible: ImageSource | None, infrared: ImageSource | None) -> np.ndarray:
        """Return a (height, width, 4) uint8 array of B, G, R and infrared, at the size of the visible image."""
        visible_image = None if visible is None else read_visible(visible)
        infrared_image = None if infrared is None else self.read_infrared(infrared)
        return self.join(visible_image, infrared_image, _describe_source(infrared, "infrared"))
