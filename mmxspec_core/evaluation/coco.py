"""COCO average precision, with precision and recall at one score threshold."""

from collections import Counter

import numpy as np

from mmxspec_core.evaluation.coco_tables import (
    AREA_RANGES,
    CLASS,
    DEFAULT_MAX_DETS,
    IMAGE,
    IOU_THRESHOLDS,
    RECALL_THRESHOLDS,
    SCORE,
    CocoTables,
)
from mmxspec_core.evaluation.matching import IGNORED, TRUE_POSITIVE
from mmxspec_core.evaluation.scoring_set import ScoringSet
from mmxspec_core.formats.coco import Entry, is_ignored
from mmxspec_core.utils.text import format_count

AP, AP50 = "coco/bbox_mAP", "coco/bbox_mAP_50"
MIN_SCORE = 0.25
"""Precision and recall are computed at IoU 0.5 from the detections with at least this score."""
_AREA_INDICES = {"s": 1, "m": 2, "l": 3}


def _average_defined(values: np.ndarray) -> float:
    """COCO uses -1 for a value that has no ground truth. Skip those, and return -1 if no others remain."""
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else -1.0


def _interpolate_precision(labels: np.ndarray, outcomes: np.ndarray, gt_counts: np.ndarray) -> np.ndarray:
    """Return the highest precision at or above each recall threshold, with shape (thresholds, classes).

    The detections are sorted by class and descending score. Precision has its maxima at the true positives.
    """
    counted_rows = np.flatnonzero(outcomes != IGNORED)
    rows = np.flatnonzero(outcomes == TRUE_POSITIVE)
    row_labels = labels[rows]
    class_starts = np.searchsorted(labels, np.arange(len(gt_counts)))
    true_positives = np.arange(1, len(rows) + 1) - np.searchsorted(rows, class_starts)[row_labels]
    positives = np.searchsorted(counted_rows, rows) + 1 - np.searchsorted(counted_rows, class_starts)[row_labels]
    recall_indices = np.searchsorted(RECALL_THRESHOLDS, true_positives / gt_counts[row_labels], side="right") - 1
    precision = np.zeros((len(RECALL_THRESHOLDS), len(gt_counts)))
    np.maximum.at(precision, (recall_indices, row_labels), true_positives / positives)
    return np.where(gt_counts > 0, np.maximum.accumulate(precision[::-1])[::-1], -1)


class CocoReport:
    """The COCO metrics of a `ScoringSet`.

    Args:
        max_dets: How many detections of each class in each image AP counts, as `maxDets` in pycocotools.

    Attributes:
        metrics: Values from 0 to 1, under MMDetection's names where it has them.
        precision: Indexed by IoU threshold, recall threshold, class and area range.
        warnings: Messages for the user about what the metrics cover.
    """

    def __init__(self, scored: ScoringSet, max_dets: int = DEFAULT_MAX_DETS) -> None:
        self.scored = scored
        self.max_dets = max_dets
        self.tables = CocoTables(scored, max_dets)
        self.categories = self.tables.categories
        annotations = scored.annotations["annotations"]
        self.box_counts = Counter(item["category_id"] for item in annotations if not is_ignored(item))
        self.subsets = scored.get_subsets()
        detections, outcomes = self.tables.classify_top_detections(AREA_RANGES)
        subset_curves = {
            name: self._compute_curves(images, detections, outcomes) for name, images in self.subsets.items()
        }
        self.precision = subset_curves.pop("all")

        curves = self.precision[..., 0]  # of all areas
        precisions, recalls = self._compute_precision_recall()
        self.metrics = {
            AP: _average_defined(curves),
            AP50: _average_defined(curves[0]),
            f"{AP}_75": _average_defined(curves[5]),
        }
        for area, index in _AREA_INDICES.items():
            self.metrics[f"{AP}_{area}"] = _average_defined(self.precision[..., index])
        self.metrics["coco/precision"] = _average_defined(precisions)
        self.metrics["coco/recall"] = _average_defined(recalls)
        for subset, precision in subset_curves.items():
            self.metrics[f"coco/{subset}/bbox_mAP"] = _average_defined(precision[..., 0])
            self.metrics[f"coco/{subset}/bbox_mAP_50"] = _average_defined(precision[0, ..., 0])
        for index, category in enumerate(self.categories):
            prefix = f"coco/{category['name']}"
            self.metrics[f"{prefix}_AP"] = _average_defined(curves[:, :, index])
            self.metrics[f"{prefix}_AP_50"] = _average_defined(curves[0, :, index])
            self.metrics[f"{prefix}_precision"] = float(precisions[index])
            self.metrics[f"{prefix}_recall"] = float(recalls[index])
        self.warnings = self._describe_max_dets() + self._describe_detector_limit()

    def _compute_curves(self, images: list[Entry], detections: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Return the precision on `images`, given the result of `CocoTables.classify_top_detections`."""
        image_indices = self.tables.get_image_indices(images)
        is_selected = np.isin(detections[:, IMAGE], image_indices)
        labels, outcomes = detections[is_selected, CLASS].astype(int), outcomes.compress(is_selected, axis=-1)
        gt = self.tables.gt
        counted_masks = np.isin(gt[:, IMAGE], image_indices) & ~self.tables.mask_ignored_boxes(AREA_RANGES)
        curves = np.empty((len(IOU_THRESHOLDS), len(RECALL_THRESHOLDS), len(self.categories), len(AREA_RANGES)))
        for area_index, is_counted in enumerate(counted_masks):
            gt_counts = np.bincount(gt[is_counted, CLASS].astype(int), minlength=len(self.categories))
            for iou_index, iou_outcomes in enumerate(outcomes[area_index]):
                curves[iou_index, ..., area_index] = _interpolate_precision(labels, iou_outcomes, gt_counts)
        return curves

    def _describe_max_dets(self) -> list[str]:
        dropped = self.tables.detections[~self.tables.is_top_detection]
        if len(dropped) == 0:
            return []
        warning = (
            f"AP counts at most {self.max_dets:,} detections of each class in an image, which left out "
            f"{len(dropped):,} with scores up to {dropped[:, SCORE].max():.3g} in "
            f"{format_count(len(np.unique(dropped[:, IMAGE])), 'image')}"
        )
        groups = self.tables.compute_groups(self.tables.gt[~self.tables.gt_ignored])
        max_box_count = np.unique_counts(groups).counts.max(initial=0)
        if max_box_count > self.max_dets:
            warning += f"; one image has {max_box_count:,} boxes of one class, so no detector can reach 100 AP"
        return [f"{warning}; raise the limit with --max-dets"]

    def _describe_detector_limit(self) -> list[str]:
        """Warn if the detector's own limit seems to be below the box count of an image."""
        max_detection_count = np.bincount(self.tables.detections[:, IMAGE].astype(int)).max(initial=0)
        max_box_count = np.bincount(self.tables.gt[~self.tables.gt_ignored, IMAGE].astype(int)).max(initial=0)
        if not DEFAULT_MAX_DETS <= max_detection_count < max_box_count:
            return []
        return [
            f"no image has more than {max_detection_count:,} detections, but one has {max_box_count:,} boxes; "
            "raise the detector's limit, which is model.test_cfg.max_per_img in mmxspec"
        ]

    def _compute_precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the precision and the recall of each class, or -1 if it has no ground truth."""
        detections = self.tables.detections[self.tables.detections[:, SCORE] >= MIN_SCORE]
        outcomes = self.tables.classify_detections(detections, IOU_THRESHOLDS[:1])[0, 0]
        labels = detections[:, CLASS].astype(int)
        true_positives = np.bincount(labels[outcomes == TRUE_POSITIVE], minlength=len(self.categories))
        detection_counts = np.bincount(labels[outcomes != IGNORED], minlength=len(self.categories))
        gt_counts = np.array([self.box_counts[category["id"]] for category in self.categories])
        precisions = np.where(gt_counts > 0, true_positives / np.maximum(detection_counts, 1), -1)
        recalls = np.where(gt_counts > 0, true_positives / np.maximum(gt_counts, 1), -1)
        return precisions, recalls
