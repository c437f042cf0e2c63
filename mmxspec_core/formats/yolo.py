"""YOLO label files and data files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from mmxspec_core.formats.boxes import Box, xywh_to_xyxy
from mmxspec_core.formats.rows import parse_label_rows, parse_number, split_fields
from mmxspec_core.formats.yaml_files import read_yaml
from mmxspec_core.utils.errors import ErrorHandler, InputError
from mmxspec_core.utils.limits import check_class_count

_BOUNDS_TOLERANCE = 0.1  # Labeling tools let a box extend slightly beyond the image.


def read_yolo_labels(path: str, classes: Sequence[str], report: ErrorHandler) -> list[Box]:
    """Return boxes whose coordinates are fractions of the image size."""

    def parse_line(line: str) -> Box:
        label, x, y, width, height = map(parse_number, split_fields(line, "class, x center, y center, width, height"))
        if not (label.is_integer() and 0 <= label < len(classes)):
            raise ValueError(f"has the unknown class {label:g}; the dataset names classes 0 to {len(classes) - 1}")
        if max(x, y, width, height) > 1 + _BOUNDS_TOLERANCE or min(x, y) < -_BOUNDS_TOLERANCE:
            raise ValueError("has values outside 0 to 1; YOLO coordinates are fractions of the image, not pixels")
        return Box(classes[int(label)], xywh_to_xyxy(x - width / 2, y - height / 2, width, height))

    return parse_label_rows(path, parse_line, report)


def read_data_file(path: Path) -> dict[str, Any]:
    """Return a data file's settings, with lower-case keys."""
    # The base loader keeps every scalar as text, so a class named `no` or `007` keeps its name.
    settings = read_yaml(path, yaml.BaseLoader)
    return {key.lower(): value for key, value in settings.items()} if isinstance(settings, dict) else {}


def parse_class_names(names: Any, source: Path) -> list[str]:
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name.strip() for name in names)):
        raise InputError("`names` must list the classes, or map 0, 1, 2, ... to them", source)
    check_class_count(len(names), source)
    if len({name.strip().casefold() for name in names}) < len(names):
        raise InputError("names a class twice", source)
    return [name.strip() for name in names]
