import json

import numpy as np
import pytest
import sample_layouts as sample

from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.evaluation.scoring import score
from mmxspec_core.evaluation.scoring_set import Frame, build_coco_annotations
from mmxspec_core.formats.boxes import Box
from mmxspec_core.inference.sinks import open_json_sink
from mmxspec_core.sources import frames
from mmxspec_core.utils.errors import InputError

AP = "coco/bbox_mAP"


def make_detection(index, **fields):
    """Return the exact box of the image at `index`, which overlaps that of no other image."""
    return dict(category_id=1, bbox=[20 * index, 0, 10, 10], score=0.9) | fields


@pytest.fixture
def score_results(tmp_path):
    def write_and_score(names, detections):
        images = [Frame(i, name, 99, 99, [Box("car", (20 * i, 0, 20 * i + 10, 10))]) for i, name in enumerate(names)]
        sample.write(tmp_path / "gt.json", json.dumps(build_coco_annotations(images, {"car": 1})))
        sample.write(tmp_path / "results.json", json.dumps(detections))
        return score(tmp_path / "gt.json", tmp_path / "results.json", "coco")

    return write_and_score


@pytest.mark.parametrize(
    "names, result_names, result_ids",
    [
        (["00001.jpg", "00000.jpg"], ["00001.jpg", "00000.jpg"], [1, 0]),  # Ultralytics' numeric stems
        (["a", "b"], ["E:\\val\\A.PNG", "/val/b.jpg"], ["a", "b"]),
        (["val/x/1.jpg", "val/y/1.jpg"], ["/data/x/1.jpg", "y/1.jpg"], [None, None]),
        (["x/a.jpg", "y/a.jpg"], ["a.jpg", "a.jpg"], [0, 1]),  # The id selects among equal names.
        (["set06/V000/I00019", "set06/V001/I00019"], ["set06_V000_I00019.jpg", "set06/V001/lwir/I00019.jpg"], [1, 0]),
    ],
)
def test_file_name_wins_over_image_id(score_results, names, result_names, result_ids):
    detections = [make_detection(i, file_name=result_names[i], image_id=result_ids[i]) for i in range(2)]
    report = score_results(names, detections)
    assert report.metrics[AP] == 1 and report.warnings == []


@pytest.mark.parametrize(
    "names, result_names, message",
    [
        (["a.jpg", "b.jpg"], ["c.jpg"], "'c.jpg', which is not the name of an annotated image"),
        (["x/01.jpg", "y/01.jpg"], ["01.jpg"], "matches 2 images"),
        (["a.jpg", "b.jpg"], ["train/a.jpg", "val/a.jpg"], "same annotated image as 'train/a'"),
        (["set06/V000/I00019", "b"], ["set07/V000/I00019.jpg"], "not the name of an annotated image"),
    ],
)
def test_unknown_or_ambiguous_file_name_is_rejected(score_results, names, result_names, message):
    with pytest.raises(InputError, match=f"results.json: detection number .*{message}"):
        score_results(names, [make_detection(0, file_name=name, image_id=1) for name in result_names])


def test_nan_score_is_rejected_with_its_entry(score_results):
    with pytest.raises(InputError, match="detection number 2 has no `score`"):
        score_results(["a"], [make_detection(0, image_id=0), make_detection(0, image_id=0, score=float("nan"))])


def test_results_of_a_subset_are_named(score_results):
    names = ["00001D", "00002N", "00003N"]
    images, subset = score_results(names, [make_detection(0, image_id=0)]).warnings
    assert "no detection in 2 of the 3 images with boxes (the first is 00002N)" in images
    assert "no detection in the night subset" in subset
    assert "these classes, which score 0: car" in score_results(names, []).warnings[-1]


@pytest.mark.parametrize("layout", sample.WRITERS)
def test_predictions_of_predict_are_scored(tmp_path, layout):
    sample.WRITERS[layout](tmp_path / "data")
    index, path = read_dataset(tmp_path / "data"), tmp_path / "predictions.json"
    with open_json_sink(path) as write_frame:
        for record in index.splits[index.resolve_split("test")]:
            boxes = record.get_pixel_boxes(sample.WIDTH, sample.HEIGHT)
            boxes = [*(box for box in boxes if not box.ignored), Box("zebra", (0, 0, 9, 9))]
            detections = dict(
                names=[box.name.upper() for box in boxes],
                scores=[0.25] * len(boxes),
                bboxes=[box.corners for box in boxes],
            )
            stem, suffix = record.visible.removeprefix(str(tmp_path / "data"))[1:].rsplit(".", 1)
            write_frame(frames.Frame(np.zeros((1, 1, 4), np.uint8), stem, f".{suffix}"), detections)
    report = score(tmp_path / "data", path, "coco")
    assert report.metrics[AP] == 1
    unknown_classes, threshold = report.warnings
    assert "ZEBRA" in unknown_classes and "--score-thr 0.001" in threshold


def test_predictions_of_other_classes_only_are_rejected(score_results):
    with pytest.raises(InputError, match=r"labels \(bus\) include none of the annotated classes \(car\)"):
        score_results(["a"], [dict(image="a.jpg", label="bus", score=0.9, bbox=[0, 0, 9, 9])])
