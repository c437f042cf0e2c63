"""Property tests of the parsers and the box geometry."""

import json

import numpy as np
import pytest
import sample_layouts as sample
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask

from mmxspec_core.formats.boxes import Box, Containment, compute_overlaps, xywh_to_xyxy, xyxy_to_xywh
from mmxspec_core.formats.coco import read_coco
from mmxspec_core.formats.kaist import format_kaist_results, parse_frame_name, read_kaist_results
from mmxspec_core.formats.rows import parse_number, split_fields
from mmxspec_core.formats.voc import read_voc
from mmxspec_core.utils.errors import raise_error

seeded = settings(max_examples=40, derandomize=True, database=None, deadline=None)
numbers = st.floats(allow_nan=False, allow_infinity=False)
xywh_boxes = st.tuples(st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 30), st.integers(1, 30))
box_lists = st.lists(xywh_boxes, min_size=1, max_size=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("formats") / "file"


@seeded
@given(st.lists(numbers, min_size=3, max_size=3), st.sampled_from([" ", "  ", "\t", ",", ", ", ";", " ; "]))
def test_row_round_trips_with_any_separator(values, separator):
    fields = split_fields(separator.join(map(repr, values)), "a, b, c")
    assert [parse_number(field) for field in fields] == values


@seeded
@given(st.lists(st.floats(0, 999), min_size=3, max_size=3), st.sampled_from([" ", "\t", ",", ", ", ";"]))
def test_decimal_commas_are_never_misread(values, separator):
    line = separator.join(f"{value:.2f}".replace(".", ",") for value in values)
    with pytest.raises(ValueError, match="decimal comma"):
        [parse_number(field) for field in split_fields(line, "a, b, c")]


@seeded
@given(boxes=box_lists, is_xywh=st.booleans())
def test_voc_file_round_trips(path, boxes, is_xywh):
    corners = [(x, y, x + width, y + height) for x, y, width, height in boxes]
    path.write_text(sample.format_voc(corners, xywh=is_xywh))
    assert read_voc(str(path), raise_error) == ([Box("person", box) for box in corners], (160, 128))


@seeded
@given(rows=st.lists(st.tuples(st.sampled_from([7, 3, 9]), xywh_boxes, numbers), max_size=4))
def test_kaist_results_round_trip(path, rows):
    detections = [dict(image_id=image, category_id=2, bbox=list(box), score=score) for image, box, score in rows]
    path.write_text(format_kaist_results(detections, [3, 7, 9], person_id=2))
    assert read_kaist_results(path, [3, 7, 9], person_id=2) == detections


@seeded
@given(st.integers(0, 11), st.integers(0, 99999), st.sampled_from("/\\_"), st.sampled_from([[], ["lwir"], ["visible"]]))
def test_kaist_frame_name_is_independent_of_spelling(set_number, frame, separator, modality):
    parts = [f"set{set_number:02d}", "V001", f"I{frame:05d}"]
    name = separator.join(["data", *parts[:2], *modality, parts[2]]) + ".jpg"
    assert parse_frame_name(name) == parse_frame_name(name.upper()) == "/".join(parts)


@seeded
@given(
    key=st.sampled_from(["bbox", "image_id", "category_id", "iscrowd", "area"]),
    value=st.none() | st.text("xyz", max_size=4) | st.just(float("nan")) | st.lists(numbers, max_size=3),
)
def test_invalid_coco_annotation_is_reported_and_dropped(path, key, value):
    valid = dict(image_id=1, category_id=1, bbox=[1, 2, 3, 4])
    content = dict(images=[dict(id=1)], categories=[dict(id=1, name="a")], annotations=[valid, valid | {key: value}])
    path.write_text(json.dumps(content))
    errors = []
    assert read_coco(path, errors.append)["annotations"] == [valid]
    assert len(errors) == 1 and "annotation number 2" in errors[0].reason


@seeded
@given(box_lists, box_lists, st.booleans())
def test_overlaps_match_pycocotools(pred_bboxes, gt_bboxes, is_crowd):
    expected = mask.iou(np.array(pred_bboxes, float), np.array(gt_bboxes, float), [is_crowd] * len(gt_bboxes))
    np.testing.assert_allclose(compute_overlaps(np.array(pred_bboxes)[:, None], gt_bboxes, is_crowd), expected)


@seeded
@given(xywh_boxes)
def test_containment_matches_pixel_count(xywh):
    x, y, width, height = xywh
    inside_count = sum(0 <= i < 25 and 0 <= j < 20 for i in range(x, x + width) for j in range(y, y + height))
    expected = {0: Containment.OUTSIDE, width * height: Containment.INSIDE}
    box = Box("car", xywh_to_xyxy(*xywh))
    assert box.get_containment(25, 20) is expected.get(inside_count, Containment.PARTLY_OUTSIDE)


@seeded
@given(xywh_boxes)
def test_rescale_and_conversions_agree(xywh):
    box = Box("car", xywh_to_xyxy(*xywh)).rescale(2, 0.5)
    expected = np.multiply(xywh, (2, 0.5, 2, 0.5)).tolist()
    assert xyxy_to_xywh(box.corners).tolist() == expected
    assert box.size == tuple(expected[2:])
    assert box.to_coco() == dict(bbox=expected, area=xywh[2] * xywh[3])
