import json

import numpy as np
import pytest
import sample_layouts as sample
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmxspec import apis
from mmxspec.evaluation import PairCocoMetric
from mmxspec_core.evaluation import matching
from mmxspec_core.evaluation.coco import CocoReport
from mmxspec_core.evaluation.scoring_set import Frame, ScoringSet, build_coco_annotations
from mmxspec_core.formats.boxes import Box
from mmxspec_core.utils.errors import ConfigError

KEYS = [f"coco/bbox_mAP{ending}" for ending in ("", "_50", "_75", "_s", "_m", "_l")]


def run_pycocotools(scored, **params):
    coco_gt = COCO()
    coco_gt.dataset = json.loads(json.dumps({"info": {}, **scored.annotations}))
    for number, item in enumerate(coco_gt.dataset["annotations"], start=1):  # pycocotools never matches an id of 0.
        item.update(id=number, iscrowd=item.get("iscrowd", item.get("ignore", 0)))
        item.setdefault("area", item["bbox"][2] * item["bbox"][3])
    coco_gt.createIndex()
    evaluation = COCOeval(coco_gt, coco_gt.loadRes(json.loads(json.dumps(scored.detections))), "bbox")
    vars(evaluation.params).update(params)
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def evaluate_with_pycocotools(scored, **params):
    evaluation = run_pycocotools(scored, **params)
    evaluation.summarize()
    return evaluation.stats[:6]


def assert_equals_pycocotools(report):
    assert [report.metrics[key] for key in KEYS] == pytest.approx(evaluate_with_pycocotools(report.scored), abs=1e-6)
    for time in "day", "night":
        expected = evaluate_with_pycocotools(report.scored, imgIds=[image["id"] for image in report.subsets[time]])[:2]
        assert [report.metrics[f"coco/{time}/bbox_mAP{end}"] for end in ("", "_50")] == pytest.approx(
            expected, abs=1e-6
        )


@pytest.mark.parametrize("seed", range(3))
def test_random_detections_score_as_in_pycocotools(seed):
    rng, ids = np.random.default_rng(seed), {"car": 5, "person": 0, "unseen": 2}
    frames, detections = [], []
    for image in range(20):
        corners = rng.uniform(0, 300, (6, 2))
        corners = np.hstack([corners, corners + rng.uniform(5, 170, (6, 2))]).tolist()
        boxes = [Box(str(rng.choice(["car", "person"])), tuple(row), rng.random() < 0.2) for row in corners]
        frames.append(Frame(image, f"{image:05d}{'DN'[image % 2]}", 640, 480, boxes))
        for name, (x, y, x2, y2), *_ in boxes * (40 if image == 3 else 2):
            bbox = (np.array([x, y, x2 - x, y2 - y]) * rng.normal(1, 0.04, 4)).tolist()
            detections.append(dict(image_id=image, category_id=ids[name], bbox=bbox, score=round(rng.random(), 1)))
    report = CocoReport(ScoringSet(build_coco_annotations(frames, ids), detections))
    assert_equals_pycocotools(report)
    expected = evaluate_with_pycocotools(report.scored, catIds=[5])[:2]
    assert [report.metrics["coco/car_AP"], report.metrics["coco/car_AP_50"]] == pytest.approx(expected, abs=1e-6)
    assert report.metrics["coco/unseen_AP"] == -1


@pytest.mark.parametrize("max_dets, chunk_pairs", [(7, 2**21), (100, 2**21), (1000, 2**21), (1000, 2000)])
def test_crowded_images_with_ties_have_the_curves_of_pycocotools(monkeypatch, max_dets, chunk_pairs):
    # Boxes on a coarse grid tie in IoU, and lie exactly on the IoU thresholds and on the limits of the area ranges.
    monkeypatch.setattr(matching, "_MAX_CHUNK_PAIRS", chunk_pairs)
    rng = np.random.default_rng(max_dets)

    def sample_entries(count):
        bboxes = 16 * np.hstack([rng.integers(0, 6, (count, 2)), rng.integers(0, 9, (count, 2))])
        return [
            dict(image_id=int(rng.integers(2)), category_id=int(rng.integers(1, 3)), bbox=bbox)
            for bbox in bboxes.tolist()
        ]

    annotations = build_coco_annotations([Frame(n, str(n), 640, 480, []) for n in (1, 0, 2)], {"car": 2, "bus": 1})
    for entry in sample_entries(200):
        area = entry["bbox"][2] * entry["bbox"][3] * rng.choice([0.3, 1])
        annotations["annotations"].append(dict(entry, area=area, iscrowd=int(rng.random() < 0.04)))
    scored = ScoringSet(annotations, [dict(entry, score=round(rng.random(), 1)) for entry in sample_entries(600)])
    expected = run_pycocotools(scored, maxDets=[max_dets]).eval["precision"][..., 0]
    np.testing.assert_allclose(CocoReport(scored, max_dets).precision, expected, atol=1e-12)


def test_area_of_a_coco_dataset_decides_the_size_range(tmp_path):
    sample.write_coco(tmp_path)
    path = tmp_path / "Annotation_test.json"
    content = json.loads(path.read_text())
    for item, area in zip(content["annotations"], (900, 3000), strict=True):  # Both boxes are of medium size.
        item["area"] = area
    path.write_text(json.dumps(content))
    detections = [dict(content["annotations"][0], score=0.9)]
    (tmp_path / "results.json").write_text(json.dumps(detections))
    expected = evaluate_with_pycocotools(ScoringSet(content, detections))
    assert list(expected[3:5]) == pytest.approx([1, 0])
    for annotations in path, tmp_path:
        metrics = apis.score(annotations, tmp_path / "results.json").metrics
        assert [metrics[key] for key in KEYS] == pytest.approx(expected)


def test_area_is_rescaled_with_its_box():
    assert Box("car", (0, 0, 10, 10), area=60).rescale(2, 3).to_coco() == dict(bbox=[0, 0, 20, 30], area=360)


def build_perfect_results(box_count):
    boxes = [Box("[red]car", (10 * index, 0, 10 * index + 9, 9)) for index in range(box_count)]
    annotations = build_coco_annotations([Frame(0, "a", 10 * box_count, 99, boxes)], {"[red]car": 1})
    return ScoringSet(annotations, [dict(item, score=0.9) for item in annotations["annotations"]])


def test_max_dets_is_reported_and_can_be_raised(run, tmp_path):
    scored, paths = build_perfect_results(150), [tmp_path / "gt.json", tmp_path / "results.json"]
    for path, content in zip(paths, (scored.annotations, scored.detections), strict=True):
        path.write_text(json.dumps(content))
    _, metrics, table = run("score", *paths, "--json")
    assert json.loads(metrics)["coco/bbox_mAP"] == pytest.approx(67 / 101)
    assert "left out 50" in table and "150 boxes of one class" in table and "--max-dets" in table
    _, metrics, table = run("score", *paths, "--json", "--max-dets", 150)
    assert json.loads(metrics)["coco/bbox_mAP"] == 1 and "warning" not in table and "[red]car" in table
    assert PairCocoMetric(max_dets=150).build_report(scored).metrics["coco/bbox_mAP"] == 1
    with pytest.raises(ConfigError, match="max_dets=0"):
        PairCocoMetric(max_dets=0)


def test_detector_limit_below_the_box_count_is_reported():
    scored = build_perfect_results(400)
    (warning,) = CocoReport(ScoringSet(scored.annotations, scored.detections[:300]), max_dets=1000).warnings
    assert "300 detections, but one has 400 boxes" in warning and "max_per_img" in warning


def test_real_detections_score_as_in_pycocotools(real_data):
    directory = real_data / "kaist-eval"
    assert_equals_pycocotools(apis.score(directory / "KAIST_annotation.json", directory / "MLPD_result.txt", "coco"))


ANNOTATIONS = build_coco_annotations(
    [
        Frame(
            "a",
            "a",
            99,
            99,
            [Box("car", (0, 0, 10, 10)), Box("car", (20, 0, 30, 10)), Box("car", (50, 50, 99, 99), True)],
        )
    ],
    {"car": 1},
)


def test_precision_and_recall():
    exact, duplicate, background, in_crowd, low_score = (
        [0, 0, 10, 10],
        [1, 0, 10, 10],
        [0, 30, 9, 9],
        [60, 60, 9, 9],
        [20, 0, 10, 10],
    )
    scores = 0.9, 0.8, 0.7, 0.6, 0.2
    detections = [
        dict(image_id="a", category_id=1, bbox=box, score=score)
        for box, score in zip((exact, duplicate, background, in_crowd, low_score), scores, strict=True)
    ]
    metrics = CocoReport(ScoringSet(ANNOTATIONS, detections)).metrics
    assert (metrics["coco/precision"], metrics["coco/recall"]) == pytest.approx((1 / 3, 1 / 2))


def test_no_detections_score_zero():
    metrics = CocoReport(ScoringSet(ANNOTATIONS, [])).metrics
    assert [metrics[key] for key in (*KEYS[:3], "coco/precision", "coco/recall")] == [0] * 5
