"""KAIST's frame names, labels and result files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmxspec_core.formats.boxes import Box, check_box_size, xywh_to_xyxy
from mmxspec_core.formats.rows import parse_label_rows, parse_number, parse_rows, split_fields
from mmxspec_core.formats.voc import read_voc
from mmxspec_core.utils.errors import ErrorHandler, raise_error
from mmxspec_core.utils.files import MAX_FILE_MIB

PERSON = "person"
FRAME_SIZE = (640, 512)
TEST_FRAMES = 2252
TEST_PEOPLE = 1455  # in the reasonable setting
LABELS = (PERSON, "people", "person?", "cyclist", "person?a", "unpaired")
_FRAME = re.compile(r"set(\d\d)[/\\_]v(\d{3})[/\\_](?:(?:visible|lwir)[/\\_])?i(\d{5})(?!\d)", re.IGNORECASE)
_BBGT_FIELDS = "label, x, y, w, h, occlusion, visible x, y, w, h, ignore, angle"


def parse_frame_name(text: str) -> str | None:
    """Return the frame that a path or file name refers to, in the form `set06/V000/I00019`."""
    match = _FRAME.search(text)
    return "set{}/V{}/I{}".format(*match.groups()) if match else None


def get_frame_split(frame: str) -> str:
    return "train" if int(frame[3:5]) < 6 else "test"


def is_test_frame(frame: str) -> bool:
    """Return whether the official test-all-20.txt lists the frame."""
    return get_frame_split(frame) == "test" and int(frame[-5:]) % 20 == 19


def is_day(frame: str) -> bool:
    return int(frame[3:5]) % 6 < 3


def _parse_bbgt_line(line: str) -> Box:
    name, *fields = split_fields(line, _BBGT_FIELDS)
    if name.casefold() not in LABELS:
        raise ValueError(f"has the unknown class {name!r}; expected {', '.join(LABELS)}")
    x, y, width, height, occlusion, *_, ignore, _ = map(parse_number, fields)
    return Box(name, xywh_to_xyxy(x, y, width, height), bool(ignore), int(occlusion))


def read_kaist_labels(path: str, report: ErrorHandler) -> list[Box]:
    """Read XML or bbGt text. Every label but `person` becomes an ignore region of that class."""
    if path.lower().endswith(".xml"):
        boxes, _ = read_voc(path, report, LABELS)
    else:
        boxes = parse_label_rows(path, _parse_bbgt_line, report)
    return [box._replace(name=PERSON, ignored=box.ignored or box.name.casefold() != PERSON) for box in boxes]


def read_kaist_results(path: str | Path, image_ids: list[int], person_id: int) -> list[dict[str, Any]]:
    """Read `frame,x,y,w,h,score` rows as COCO results. Frame 1 is the image `image_ids[0]`."""

    def parse_line(line: str) -> dict[str, Any]:
        frame, x, y, width, height, score = map(parse_number, split_fields(line, "frame, x, y, w, h, score"))
        if not (frame.is_integer() and 1 <= frame <= len(image_ids)):
            raise ValueError(f"has frame {frame:g}; frames count from 1 to {len(image_ids)}")
        check_box_size(width, height)
        return dict(image_id=image_ids[int(frame) - 1], category_id=person_id, bbox=[x, y, width, height], score=score)

    return parse_rows(path, parse_line, raise_error, MAX_FILE_MIB)


def format_kaist_results(detections: Iterable[dict[str, Any]], image_ids: list[int], person_id: int) -> str:
    frame_numbers = {image_id: frame for frame, image_id in enumerate(image_ids, start=1)}
    return "".join(
        ",".join(map(str, [frame_numbers[detection["image_id"]], *detection["bbox"], detection["score"]])) + "\n"
        for detection in detections
        if detection["category_id"] == person_id
    )
