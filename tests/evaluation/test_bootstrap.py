import numpy as np
import pytest
import scipy.stats
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmxspec_core.evaluation.bootstrap import (
    RESAMPLES,
    compute_difference_interval,
    compute_resampled_ap,
    sample_frame_weights,
)
from mmxspec_core.evaluation.coco_tables import CocoTables
from mmxspec_core.evaluation.scoring_set import ScoringSet


def generate_scoring_set(frames):
    """Each element of `frames` seeds one frame, so a repeated element gives a repeated frame."""
    annotations, detections = [], []
    for image, number in enumerate(frames):
        rng = np.random.default_rng(number)
        for box in rng.uniform(10, 60, (4, 4)):
            ids = dict(image_id=image, category_id=int(rng.integers(1, 3)))
            crowd = int(rng.random() < 0.2)
            annotations.append(
                dict(ids, id=len(annotations) + 1, bbox=box.tolist(), area=box[2] * box[3], iscrowd=crowd)
            )
            copies = box + rng.normal(0, 3, (3 if number else 120, 4))
            detections += [dict(ids, bbox=np.abs(copy).tolist(), score=rng.random()) for copy in copies]
    images, categories = [dict(id=n) for n in range(len(frames))], [dict(id=n, name=str(n)) for n in (1, 2)]
    return ScoringSet(dict(info={}, images=images, categories=categories, annotations=annotations), detections)


def test_weights_score_as_pycocotools_does_on_repeated_frames():
    weights = np.array([[1] * 6, [3, 0, 0, 2, 1, 0], [0, 1, 4, 0, 0, 1]])
    for repeats, scores in zip(
        weights, compute_resampled_ap(CocoTables(generate_scoring_set(range(6))), weights), strict=True
    ):
        repeated, coco_gt = generate_scoring_set(np.repeat(range(6), repeats)), COCO()
        coco_gt.dataset = repeated.annotations
        coco_gt.createIndex()
        evaluation = COCOeval(coco_gt, coco_gt.loadRes(repeated.detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        assert scores == pytest.approx(evaluation.stats[[1, 0]], abs=1e-9)


def test_frames_are_resampled_in_blocks():
    weights = sample_frame_weights(64)
    assert (weights.sum(axis=1) == 64).all() and np.array_equal(weights, weights[:, ::4].repeat(4, axis=1))
    assert sample_frame_weights(1).tolist() == [[1]] * RESAMPLES


def test_shared_noise_cancels_and_seeds_give_students_interval():
    noise = np.random.default_rng(1).normal(size=(RESAMPLES, 1))
    assert compute_difference_interval([noise + 2] * 2, [noise] * 2).ravel() == pytest.approx([2, 2])
    offsets = [1, 2, 4, 5]
    expected = scipy.stats.ttest_1samp(offsets, 0).confidence_interval(0.95)
    actual = compute_difference_interval([noise + offset for offset in offsets], [noise] * 2)
    assert actual.ravel() == pytest.approx(list(expected), abs=0.4)  # Resampling the seeds would give 1.5 to 4.5.
