"""Ground truth and detections as arrays, matched by COCO's rules."""

from collections.abc import Iterable
from itertools import chain
from operator import itemgetter

import numpy as np
from numpy.typing import ArrayLike

from mmxspec_core.evaluation.matching import FALSE_POSITIVE, IGNORED, GroupedBoxes, classify_detections
from mmxspec_core.evaluation.scoring_set import ScoringSet, sort_image_ids
from mmxspec_core.formats.coco import Entry, is_ignored
from mmxspec_core.utils.errors import ConfigError

# The columns of a table. Images and classes are indices, in the order of their ids.
IMAGE, BOX, SCORE, CLASS = 0, slice(1, 5), 5, 6
_AREA = SCORE  # The ground truth has its area in this column.

DEFAULT_MAX_DETS = 100
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AREA_RANGES = np.array([[0, 1e5], [0, 32], [32, 96], [96, 1e5]]) ** 2  # all, small, medium and large


def check_max_dets(max_dets: int) -> None:
    if type(max_dets) is not int or max_dets < 1:
        raise ConfigError(f"max_dets={max_dets!r}: expected an integer >= 1")


def _sort_by_group_and_score(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the stable order by group and descending score. One sort of complex keys is faster than `lexsort`."""
    return np.argsort(groups - 1j * scores, kind="stable")


def _mask_outside_ranges(areas: np.ndarray, area_ranges: np.ndarray) -> np.ndarray:
    return (areas < area_ranges[:, :1]) | (areas > area_ranges[:, 1:])


class CocoTables:
    """The tables `gt` and `detections`, each of shape (N, 7), and the mask `gt_ignored` of the ignore regions.

    Both are sorted by image and class, and the detections then by descending score. Ties keep the order of the file.

    Attributes:
        is_top_detection: The mask of the detections that AP counts: the best `max_dets` of each class in each image.
    """

    def __init__(self, scored: ScoringSet, max_dets: int = DEFAULT_MAX_DETS) -> None:
        check_max_dets(max_dets)
        self.categories = sorted(scored.annotations["categories"], key=itemgetter("id"))
        image_ids = sort_image_ids(scored.annotations["images"])
        self._image_indices = {image_id: index for index, image_id in enumerate(image_ids)}
        self._class_indices = {category["id"]: index for index, category in enumerate(self.categories)}

        annotations = scored.annotations["annotations"]
        areas = (item.get("area", item["bbox"][2] * item["bbox"][3]) for item in annotations)
        gt = self._build_table(annotations, areas)
        gt_order = np.argsort(self.compute_groups(gt), kind="stable")
        self.gt = gt[gt_order]
        self.gt_ignored = np.array([is_ignored(annotation) for annotation in annotations], bool)[gt_order]

        detections = self._build_table(scored.detections, map(itemgetter("score"), scored.detections))
        groups = self.compute_groups(detections)
        order = _sort_by_group_and_score(groups, detections[:, SCORE])
        self.detections, groups = detections.take(order, axis=0), groups[order]
        self.is_top_detection = np.ones(len(groups), bool)
        self.is_top_detection[max_dets:] = groups[max_dets:] != groups[:-max_dets]

    def _build_table(self, entries: list[Entry], scores: Iterable[float]) -> np.ndarray:
        # `map` keeps the loops in C; a result file has hundreds of thousands of entries.
        images = np.fromiter(map(self._image_indices.get, map(itemgetter("image_id"), entries)), np.float64)
        boxes = np.fromiter(chain.from_iterable(map(itemgetter("bbox"), entries)), np.float64)
        classes = np.fromiter(map(self._class_indices.get, map(itemgetter("category_id"), entries)), np.float64)
        return np.column_stack([images, boxes.reshape(-1, 4), np.fromiter(scores, np.float64), classes])

    def compute_groups(self, table: np.ndarray) -> np.ndarray:
        """Return an integer for each row that identifies its image and class."""
        return (table[:, IMAGE] * len(self.categories) + table[:, CLASS]).astype(np.int64)

    def get_image_indices(self, images: Iterable[Entry]) -> list[int]:
        return [self._image_indices[image["id"]] for image in images]

    def mask_ignored_boxes(self, area_ranges: np.ndarray) -> np.ndarray:
        """Return a (ranges, boxes) mask of the ignore regions and the boxes whose `area` is outside each range."""
        return self.gt_ignored | _mask_outside_ranges(self.gt[:, _AREA], area_ranges)

    def classify_detections(
        self, detections: np.ndarray, iou_thresholds: ArrayLike, area_ranges: np.ndarray = AREA_RANGES[:1]
    ) -> np.ndarray:
        """Return the outcomes of some rows of `self.detections`, with shape (ranges, IoU thresholds, detections)."""
        pred, gt = (GroupedBoxes(self.compute_groups(table), table[:, BOX]) for table in (detections, self.gt))
        outcomes = classify_detections(pred, gt, self.gt_ignored, self.mask_ignored_boxes(area_ranges), iou_thresholds)
        outside_masks = _mask_outside_ranges(pred.bboxes[:, 2] * pred.bboxes[:, 3], area_ranges)
        for range_outcomes, is_outside in zip(outcomes, outside_masks, strict=True):
            is_unmatched_outside = (range_outcomes == FALSE_POSITIVE) & is_outside
            range_outcomes += is_unmatched_outside * np.int8(IGNORED - FALSE_POSITIVE)  # faster than indexing
        return outcomes

    def classify_top_detections(self, area_ranges: np.ndarray = AREA_RANGES[:1]) -> tuple[np.ndarray, np.ndarray]:
        """Return the detections that AP counts, by class and descending score, and their outcomes at each IoU."""
        detections = self.detections.compress(self.is_top_detection, axis=0)
        outcomes = self.classify_detections(detections, IOU_THRESHOLDS, area_ranges)
        order = _sort_by_group_and_score(detections[:, CLASS], detections[:, SCORE])
        return detections.take(order, axis=0), outcomes.take(order, axis=-1)
