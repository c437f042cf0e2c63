"""COCO's annotation files, and the checks that its result files share with them."""

from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from mmxspec_core.formats.boxes import check_box_size
from mmxspec_core.formats.rows import parse_number
from mmxspec_core.utils.errors import ErrorHandler, InputError, raise_error
from mmxspec_core.utils.files import read_json
from mmxspec_core.utils.limits import check_box_count, check_class_count

Entry = dict[str, Any]
_NUMBER_TYPES = {int, float}
_ID_TYPES = {int, float, str}
_MAX_MAGNITUDE = 1e300


def is_ignored(annotation: Entry) -> bool:
    return bool(annotation.get("iscrowd") or annotation.get("ignore"))


def is_number(value: Any) -> bool:
    return type(value) in _NUMBER_TYPES and -_MAX_MAGNITUDE < value < _MAX_MAGNITUDE


def _is_integer(value: Any) -> bool:
    return is_number(value) and value == int(value)  # NumPy and spreadsheets write 1 as 1.0.


def _is_id(value: Any) -> bool:
    return isinstance(value, str) or _is_integer(value)


def filter_valid_entries(
    entries: list[Any], kind: str, check_entry: Callable[[Entry], None], path: object, report: ErrorHandler
) -> list[Entry]:
    valid_entries = []
    for number, entry in enumerate(entries, start=1):
        try:
            if not isinstance(entry, dict):
                raise ValueError("is not an object")
            check_entry(entry)
            valid_entries.append(entry)
        except (ValueError, OverflowError) as error:
            report(InputError(f"{kind} number {number} {error}", path))
    return valid_entries


def check_box(entry: Entry, images: Container[Any], categories: Container[Any]) -> None:
    """A result file has hundreds of thousands of entries, so the checks are inlined."""
    box, image, category = entry.get("bbox"), entry.get("image_id"), entry.get("category_id")
    if not (
        type(box) is list
        and len(box) == 4
        and type(box[0]) in _NUMBER_TYPES
        and type(box[1]) in _NUMBER_TYPES
        and type(box[2]) in _NUMBER_TYPES
        and type(box[3]) in _NUMBER_TYPES
        and -_MAX_MAGNITUDE < box[0] + box[1] + box[2] + box[3] < _MAX_MAGNITUDE
    ):
        raise ValueError(f"has {str(box)[:60]} as its `bbox`; expected four numbers")
    if box[2] < 0 or box[3] < 0:
        check_box_size(box[2], box[3])
    if type(image) not in _ID_TYPES or image not in images:
        raise ValueError(f"has the image_id {image!r}, which no annotated image has")
    if type(category) not in _NUMBER_TYPES or category not in categories:
        raise ValueError(f"has the unknown class {category!r} as its category_id")


def _check_box_counts(annotations: list[Any], path: object) -> None:
    image_ids = (item.get("image_id") for item in annotations if isinstance(item, dict))
    box_counts = Counter(image_id for image_id in image_ids if type(image_id) in _ID_TYPES)
    for image_id, box_count in box_counts.most_common(1):
        check_box_count(box_count, path, f"the image_id {image_id!r}")


def read_coco(path: str | Path, report: ErrorHandler = raise_error) -> Entry:
    """Return the content of an annotation file, without the invalid entries, which are reported."""
    content = read_json(path)
    keys = "images", "categories", "annotations"
    if not (isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)):
        raise InputError("is not a COCO annotation file, with lists of images, categories and annotations", path)
    check_class_count(len(content["categories"]), path)
    _check_box_counts(content["annotations"], path)
    images: set[int | str] = set()
    names: dict[int, str] = {}

    def check_image(image: Entry) -> None:
        if not _is_id(image.get("id")) or image["id"] in images:
            raise ValueError(f"has the `id` {image.get('id')!r}; expected a unique integer or string")
        image.update({key: parse_number(str(image[key])) for key in ("width", "height") if image.get(key) is not None})
        images.add(image["id"])

    def check_category(category: Entry) -> None:
        if not _is_integer(category.get("id")) or category["id"] in names:
            raise ValueError(f"has the `id` {category.get('id')!r}; expected a unique integer")
        category["name"] = category["name"].strip() if isinstance(category.get("name"), str) else ""
        if not category["name"] or category["name"].casefold() in names.values():
            raise ValueError(f"has the `name` {category['name']!r}; expected a unique, nonempty string")
        names[category["id"]] = category["name"].casefold()

    def check_annotation(annotation: Entry) -> None:
        check_box(annotation, images, names)
        for key in "area", "iscrowd", "ignore", "occlusion":
            value = annotation.get(key, 0)
            if not (is_number(value) or isinstance(value, bool)):
                raise ValueError(f"has {value!r} as its `{key}`; expected a number")

    return {
        **content,
        "images": filter_valid_entries(content["images"], "image", check_image, path, report),
        "categories": filter_valid_entries(content["categories"], "category", check_category, path, report),
        "annotations": filter_valid_entries(content["annotations"], "annotation", check_annotation, path, report),
    }
