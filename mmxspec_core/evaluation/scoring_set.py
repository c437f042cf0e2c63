"""Ground truth and detections in COCO's JSON formats, which every metric starts from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mmxspec_core.formats.boxes import Box
from mmxspec_core.formats.coco import Entry
from mmxspec_core.formats.daylight import parse_time_of_day
from mmxspec_core.formats.kaist import PERSON, parse_frame_name


@dataclass
class Frame:
    id: int | str
    name: str
    width: int
    height: int
    boxes: list[Box]


def build_coco_annotations(frames: Iterable[Frame], category_ids: Mapping[str, int]) -> Entry:
    """Return the content of a COCO annotation file. Ignore regions become crowds."""
    ids_by_name = {name.casefold(): category_id for name, category_id in category_ids.items()}
    images: list[Entry] = []
    annotations: list[Entry] = []
    for frame in frames:
        images.append(dict(id=frame.id, file_name=frame.name, width=frame.width, height=frame.height))
        for box in frame.boxes:
            annotation = dict(
                id=len(annotations) + 1,
                image_id=frame.id,
                category_id=ids_by_name[box.name.casefold()],
                **box.to_coco(),
                iscrowd=int(box.ignored),
                occlusion=box.occlusion,
            )
            annotations.append(annotation)
    categories = [dict(id=category_id, name=name) for name, category_id in category_ids.items()]
    return dict(info={}, images=images, categories=categories, annotations=annotations)


def get_image_name(image: Entry) -> str:
    return str(image.get("file_name") or image.get("im_name"))  # The latter is KAIST's.


def is_kaist_frame(image: Entry) -> bool:
    return parse_frame_name(get_image_name(image)) is not None


def sort_image_ids(images: Iterable[Entry]) -> list[Any]:
    """Return the ids in the order in which KAIST's text format numbers frames and COCO breaks ties in score."""
    return sorted((image["id"] for image in images), key=lambda image_id: (isinstance(image_id, str), image_id))


def find_person_id(annotations: Entry) -> int | None:
    return next((item["id"] for item in annotations["categories"] if item["name"].casefold() == PERSON), None)


@dataclass
class ScoringSet:
    annotations: Entry
    detections: list[Entry]

    def get_subsets(self) -> dict[str, list[Entry]]:
        """Return the images of the subset `all`, and of `day` and `night` if the time of day is known."""
        subsets: dict[str, list[Entry]] = {"all": self.annotations["images"], "day": [], "night": []}
        for image in self.annotations["images"]:
            time = image.get("time_of_day") or parse_time_of_day(get_image_name(image))
            if time in ("day", "night"):
                subsets[time].append(image)
        return {name: images for name, images in subsets.items() if images or name == "all"}
