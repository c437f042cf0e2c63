"""Timing COCO evaluation from the two JSON files to the metrics, on synthetic detections."""

import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.harness import Measurements, measure_seconds
from mmxspec import apis
from mmxspec_core.evaluation.coco import AP
from mmxspec_core.utils.files import write_json

_IMAGE_COUNT = 3500
_BOX_COUNT = 8
_DETECTION_COUNT = 100
_CLASS_COUNT = 3


def write_results(directory: Path, image_count: int = _IMAGE_COUNT) -> tuple[Path, Path]:
    """The detections are four jittered copies of each box, scored by their error, and random false positives."""
    rng, detections = np.random.default_rng(0), []
    annotations: list[dict[str, object]] = []
    for image in range(image_count):
        gt_bboxes = np.hstack([rng.uniform(0, 450, (_DETECTION_COUNT, 2)), rng.uniform(8, 150, (_DETECTION_COUNT, 2))])
        labels = rng.integers(1, _CLASS_COUNT + 1, _DETECTION_COUNT)
        for box, label in zip(gt_bboxes[:_BOX_COUNT].round(1).tolist(), labels.tolist(), strict=False):
            fields = dict(image_id=image, category_id=label, bbox=box, area=box[2] * box[3])
            annotations.append(dict(id=len(annotations) + 1, iscrowd=0, **fields))
        sources = np.concatenate([np.tile(np.arange(_BOX_COUNT), 4), np.arange(4 * _BOX_COUNT, _DETECTION_COUNT)])
        jitter = rng.exponential(0.15, (_DETECTION_COUNT, 1))
        offsets = jitter * np.tile(gt_bboxes[sources, 2:], 2) * rng.normal(size=(_DETECTION_COUNT, 4))
        boxes = np.abs(gt_bboxes[sources] + offsets)
        scores = rng.random(_DETECTION_COUNT) ** 2 * np.exp(-3 * jitter[:, 0]) * np.where(sources < _BOX_COUNT, 1, 0.4)
        for box, label, score in zip(boxes.round(3).tolist(), labels[sources].tolist(), scores.tolist(), strict=True):
            detections.append(dict(image_id=image, category_id=label, bbox=box, score=score))
    frames = [dict(id=image, file_name=f"{image}.jpg", width=640, height=640) for image in range(image_count)]
    categories = [dict(id=label, name=f"class {label}") for label in range(1, _CLASS_COUNT + 1)]
    write_json(
        dict(info={}, images=frames, categories=categories, annotations=annotations), directory / "annotations.json"
    )
    write_json(detections, directory / "detections.json")
    return directory / "annotations.json", directory / "detections.json"


def run_benchmark(args: Namespace, temporary_directory: Path, measurements: Measurements) -> None:
    annotation_path, detection_path = write_results(temporary_directory)
    scores = []

    def evaluate_with_pycocotools() -> None:
        with redirect_stdout(sys.stderr):
            annotations = COCO(annotation_path)
            evaluation = COCOeval(annotations, annotations.loadRes(str(detection_path)), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        scores.append(evaluation.stats[0])

    durations = [
        measure_seconds(lambda: scores.append(apis.score(annotation_path, detection_path).metrics[AP]))
        for _ in range(3)
    ]
    measurements.add("evaluate ours", durations, "s")
    measurements.add(
        "evaluate pycocotools", [measure_seconds(evaluate_with_pycocotools) for _ in range(args.rounds)], "s"
    )
    if np.ptp(scores) > 1e-6:
        raise AssertionError(f"the two evaluators disagree: {scores}")
    baseline_seconds = measurements.get_median("evaluate pycocotools")
    measurements.speedup["evaluate"] = baseline_seconds / measurements.get_median("evaluate ours")
