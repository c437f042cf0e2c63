"""Label formats: the annotations of a pair, looked up by its key."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.pairing import ImagePairs
from mmxspec_core.dataset_readers.records import NORMALIZED_SIZE
from mmxspec_core.formats.boxes import Box, xywh_to_xyxy
from mmxspec_core.formats.coco import Entry, is_ignored
from mmxspec_core.formats.kaist import read_kaist_labels
from mmxspec_core.formats.voc import read_voc
from mmxspec_core.formats.yolo import read_yolo_labels
from mmxspec_core.sources.directories import Files
from mmxspec_core.utils.errors import ErrorHandler, InputError


class Labels(NamedTuple):
    """The fields of a `PairRecord` that come from its annotations."""

    boxes: list[Box]
    file: str | None = None
    size: tuple[float, float] | None = None
    image_id: int | str | None = None


class LabelReader(Protocol):
    def read(self, key: str, image_path: str, report: ErrorHandler) -> Labels:
        """Return the labels of one pair. Report each invalid object, and raise `InputError` for an invalid file."""


@dataclass
class VocLabelReader:
    """One Pascal VOC file for each pair."""

    files: Files
    valid_names: Collection[str] | None = None  # in lower case; by default any class name is valid

    def read(self, key: str, image_path: str, report: ErrorHandler) -> Labels:
        if key not in self.files:
            raise InputError("has no XML label file of the same name", image_path)
        boxes, size = read_voc(self.files[key], report, self.valid_names)
        return Labels(boxes, self.files[key], size)


@dataclass
class KaistLabelReader:
    """One XML or bbGt file for each pair, below `directory`."""

    files: Files
    directory: Path

    def read(self, key: str, image_path: str, report: ErrorHandler) -> Labels:
        if key not in self.files:
            raise InputError(f"has no label file in {self.directory}", image_path)
        return Labels(read_kaist_labels(self.files[key], report), self.files[key])


@dataclass
class YoloLabelReader:
    """One text file for each pair, in any of several directories. A pair without one is a background image."""

    listings: list[Files]
    classes: Sequence[str]
    background_count: int = 0

    def read(self, key: str, image_path: str, report: ErrorHandler) -> Labels:
        files = [listing[key] for listing in self.listings if key in listing]
        if not files:
            self.background_count += 1
            return Labels([], None, NORMALIZED_SIZE)
        boxes = read_yolo_labels(files[0], self.classes, report)
        for other in files[1:]:
            if read_yolo_labels(other, self.classes, report) != boxes:
                raise InputError(f"differs from {other}, which labels the same image; keep one of the two", files[0])
        return Labels(boxes, files[0], NORMALIZED_SIZE)

    def report_unmatched_files(self, index: DatasetIndex, pairs: ImagePairs) -> None:
        """Call after reading all pairs.

        Images without labels are common, and so are labels without images. Both together suggest a misspelled name.
        """
        image_keys = pairs.get_keys()
        unmatched = []
        for listing in self.listings:
            for key, path in listing.items():
                if key not in image_keys and key.rpartition("/")[2] not in ("classes", "readme"):
                    unmatched.append(path)
        if self.background_count:
            index.add_count("images without a label file taken as empty", self.background_count)
            for path in unmatched:
                reason = f"labels no image, while {self.background_count:,} images have no label file"
                index.report(InputError(reason, path))
        else:
            index.add_count("label files without an image passed over", len(unmatched))


class CocoLabelReader:
    """One JSON file for many pairs.

    Args:
        content: The result of `read_coco(path)`.
        images: The entries of `content["images"]` by the key of their pair.
    """

    def __init__(self, path: str, content: Entry, images: dict[str, Entry]) -> None:
        self._path = path
        self._images = images
        self._boxes_by_image_id = defaultdict(list)
        names = {category["id"]: category["name"] for category in content["categories"]}
        for annotation in content["annotations"]:
            corners = xywh_to_xyxy(*annotation["bbox"])
            occlusion = int(annotation.get("occlusion", 0))
            box = Box(
                names[annotation["category_id"]], corners, is_ignored(annotation), occlusion, annotation.get("area")
            )
            self._boxes_by_image_id[annotation["image_id"]].append(box)

    def read(self, key: str, image_path: str, report: ErrorHandler) -> Labels:
        if key not in self._images:
            raise InputError(f"has no entry in the `images` of {self._path}", image_path)
        image = self._images[key]
        width, height = image.get("width") or 0, image.get("height") or 0
        size = (width, height) if min(width, height) > 1 else None  # Some tools write 0 for an unknown size.
        return Labels(self._boxes_by_image_id[image["id"]], self._path, size, image["id"])
