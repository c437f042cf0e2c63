"""Pascal VOC label files, and KAIST's variant with `x, y, w, h`."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection
from xml.etree.ElementTree import Element, ParseError, fromstring

from mmxspec_core.formats.boxes import Box, Corners, xywh_to_xyxy
from mmxspec_core.formats.rows import parse_number
from mmxspec_core.utils.errors import ErrorHandler, InputError
from mmxspec_core.utils.files import MAX_LABEL_MIB, read_bytes
from mmxspec_core.utils.limits import check_box_count

_OBJECT = re.compile(rb"<object[\s>/]", re.IGNORECASE)


def _get_children(element: Element) -> dict[str, Element]:
    return {child.tag.lower(): child for child in element}


def _get_text(fields: dict[str, Element], tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _parse_corners(coordinates: dict[str, Element]) -> Corners:
    is_xywh = "w" in coordinates
    tags = ("x", "y", "w", "h") if is_xywh else ("xmin", "ymin", "xmax", "ymax")
    try:
        values = [parse_number(coordinates[tag].text or "") for tag in tags]
    except KeyError as error:
        raise ValueError(f"has an object without <{error.args[0]}> in its <bndbox>") from None
    if is_xywh:
        return xywh_to_xyxy(*values)
    x1, y1, x2, y2 = values
    return xywh_to_xyxy(x1, y1, x2 - x1, y2 - y1)


def _parse_object(element: Element, valid_names: Collection[str] | None) -> Box:
    fields = _get_children(element)
    name = _get_text(fields, "name")
    if not name:
        raise ValueError("has an object without a <name>")
    if valid_names is not None and name.casefold() not in valid_names:
        raise ValueError(f"has the unknown class {name!r}; expected {', '.join(valid_names)}")
    corners = _parse_corners(_get_children(fields["bndbox"]) if "bndbox" in fields else {})
    difficult = _get_text(fields, "difficult").lower() in ("1", "true")
    return Box(name, corners, difficult, int(parse_number(_get_text(fields, "occlusion") or "0")))


def _parse_image_size(root: Element) -> tuple[float, float] | None:
    try:
        size = _get_children(_get_children(root)["size"])
        width, height = parse_number(_get_text(size, "width")), parse_number(_get_text(size, "height"))
    except (KeyError, ValueError):
        return None
    return (width, height) if min(width, height) > 1 else None  # Some tools write 0 for an unknown size.


def read_voc(
    path: str, report: ErrorHandler, valid_names: Collection[str] | None = None
) -> tuple[list[Box], tuple[float, float] | None]:
    """Return the boxes in 0-based pixels, and the image size if it is stated. `difficult` objects are ignore regions.

    `valid_names` holds the permitted class names in lower case.
    """
    content = read_bytes(path, MAX_LABEL_MIB).removeprefix(BOM_UTF8)
    if b"<!ENTITY" in content.replace(b"\0", b""):  # in UTF-16 too
        raise InputError("declares XML entities, which are not allowed because they can expand without limit", path)
    try:
        root = fromstring(content.lstrip())
    except (ParseError, ValueError, LookupError) as error:
        line = error.position[0] if isinstance(error, ParseError) else None
        raise InputError(f"is not valid XML ({str(error).partition(': line')[0]})", path, line) from error
    if root.tag.lower() != "annotation":
        raise InputError(f"starts with <{root.tag}>; a VOC file starts with <annotation>", path)
    objects = [element for element in root.iter() if element.tag.lower() == "object"]
    check_box_count(len(objects), path)
    boxes, errors = [], {}
    for index, element in enumerate(objects):
        try:
            boxes.append(_parse_object(element, valid_names))
        except ValueError as error:
            errors[index] = str(error)
    if errors:
        line_numbers = _find_object_lines(content)
        for index, reason in errors.items():
            report(InputError(reason, path, line_numbers[index] if index < len(line_numbers) else None))
    return boxes, _parse_image_size(root)


def _find_object_lines(content: bytes) -> list[int]:
    """Return the line number of each <object>, which ElementTree does not record."""
    return [number for number, line in enumerate(content.splitlines(), start=1) for _ in _OBJECT.findall(line)]
