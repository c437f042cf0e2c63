"""Upgrading the `finished` stamp of a study's run. The file is never rewritten."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mmxspec.checkpoint.work_dir import read_run_record
from mmxspec_core.formats.coco import Entry
from mmxspec_core.utils.files import read_json

STAMP_VERSION = 2
_FORMAT_1_STAMP = re.compile(r"[0-9a-f]{64}")


def _list_labels(annotations: Entry, classes: Sequence[str]) -> tuple[list[Any], list[Any]]:
    """Return the images and the boxes of `classes`, in a form that does not depend on the category ids."""
    class_names = {name.casefold() for name in classes}
    category_names = {category["id"]: category["name"].casefold() for category in annotations["categories"]}
    images = [(image["id"], image["file_name"], image["width"], image["height"]) for image in annotations["images"]]
    boxes = []
    for box in annotations["annotations"]:
        name = category_names[box["category_id"]]
        if name in class_names:
            boxes.append((box["image_id"], name, box["bbox"], box["iscrowd"], box.get("occlusion")))
    return images, boxes


def upgrade_stamp(text: str, stamp_path: Path, fingerprint: Any, get_annotations: Callable[[], Entry]) -> Any:
    """Return the stamp that the current format would have written, or None if `text` is not of an earlier format.

    Format 1 holds only a hash. Its settings are recovered from `run.json`, and its test data counts as the current
    one if the annotations that it was scored on equal the current labels. Its images are checked against
    `inputs.json`, which the first study to use the run writes beside it.

    Args:
        fingerprint: That of the current test data.
        get_annotations: Returns the COCO annotations of the current test split.
    """
    if not _FORMAT_1_STAMP.fullmatch(text):
        return None
    config = read_run_record(stamp_path.parent.parent)["config"]
    stored_labels = _list_labels(read_json(stamp_path.with_name("annotations.json")), config["classes"])
    is_same_data = stored_labels == _list_labels(get_annotations(), config["classes"])
    return dict(format_version=STAMP_VERSION, test_data=fingerprint if is_same_data else None, settings=config)
