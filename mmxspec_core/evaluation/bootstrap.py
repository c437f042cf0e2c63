"""Bootstrap confidence intervals of a difference in AP, over test frames and training seeds."""

from collections.abc import Sequence

import numpy as np

from mmxspec_core.evaluation.coco_tables import CLASS, IMAGE, RECALL_THRESHOLDS, CocoTables
from mmxspec_core.evaluation.matching import IGNORED, TRUE_POSITIVE

RESAMPLES = 1000


def sample_frame_weights(frame_count: int) -> np.ndarray:
    """Return how often each resample contains each frame, with shape (RESAMPLES, frame_count).

    This is a block bootstrap, because neighboring frames are near duplicates.
    """
    blocks = np.arange(frame_count) // round(frame_count ** (1 / 3))
    block_count = blocks[-1] + 1
    block_weights = np.random.default_rng(0).multinomial(block_count, np.full(block_count, 1 / block_count), RESAMPLES)
    return block_weights.astype(np.uint8)[:, blocks]


def _compute_class_ap(
    detection_frames: np.ndarray, outcomes: np.ndarray, gt_frames: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return one class's AP with shape (resamples, IoU thresholds), or NaN where a resample has no ground truth.

    Precision is evaluated only at the true positives, where its maxima are.
    """
    true_positive_rows = [np.flatnonzero(row == TRUE_POSITIVE) for row in outcomes]
    ignored_rows = [np.flatnonzero(row == IGNORED) for row in outcomes]
    preceding_ignored = list(map(np.searchsorted, ignored_rows, true_positive_rows))
    ap = np.full((len(weights), len(outcomes)), np.nan)
    for resample, frame_weights in enumerate(weights):
        gt_count = frame_weights[gt_frames].sum()
        if gt_count == 0:
            continue
        counts = frame_weights[detection_frames].astype(np.int32)
        cumulative_counts = counts.cumsum()
        for iou in range(len(outcomes)):
            true_positives = counts[true_positive_rows[iou]].cumsum()
            ignored_counts = np.append(0, counts[ignored_rows[iou]].cumsum())[preceding_ignored[iou]]
            positives = cumulative_counts[true_positive_rows[iou]] - ignored_counts
            precision = np.append(true_positives / positives.clip(min=1), 0)
            envelope = np.maximum.accumulate(precision[::-1])[::-1]
            ap[resample, iou] = envelope[np.searchsorted(true_positives / gt_count, RECALL_THRESHOLDS)].mean()
    return ap


def compute_resampled_ap(tables: CocoTables, weights: np.ndarray) -> np.ndarray:
    """Return AP50 and AP for each row of `weights`, as if each frame were repeated that many times."""
    detections, (outcomes,) = tables.classify_top_detections()
    gt = tables.gt[~tables.gt_ignored]
    class_aps = []
    for class_index in np.unique(gt[:, CLASS]):
        in_class = detections[:, CLASS] == class_index
        detection_frames = detections[in_class, IMAGE].astype(int)
        gt_frames = gt[gt[:, CLASS] == class_index, IMAGE].astype(int)
        class_aps.append(_compute_class_ap(detection_frames, outcomes[:, in_class], gt_frames, weights))
    means = np.ma.masked_invalid(class_aps).mean(axis=0).filled(np.nan)
    return np.column_stack([means[:, 0], means.mean(axis=1)])


def _sample_seed_mean(runs: Sequence[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return each resample's mean over the seeds, plus a sample of that mean's error.

    The error has Student's t distribution, because resampling two or three seeds would understate it.
    """
    scores = np.array(runs)
    seed_count, resample_count = scores.shape[:2]
    standard_error = np.nanmean(scores, axis=1).std(axis=0, ddof=1) / np.sqrt(seed_count)
    return scores.mean(axis=0) + standard_error * rng.standard_t(seed_count - 1, (resample_count, 1))


def compute_difference_interval(runs: Sequence[np.ndarray], baseline_runs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the 95% interval as a row of lower and a row of upper bounds.

    Each model needs at least two runs. The resampled frames are the same for both; their seeds are independent.
    """
    rng = np.random.default_rng(0)
    differences = _sample_seed_mean(runs, rng) - _sample_seed_mean(baseline_runs, rng)
    return np.nanpercentile(differences, [2.5, 97.5], axis=0)
