"""Greedy matching of detections to ground truth, as both COCO and KAIST do it.

Only overlapping pairs are computed, so the time grows with their count and not with detections times boxes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmxspec_core.formats.boxes import MIN_OVERLAP, find_overlapping_pairs

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
_MAX_CHUNK_PAIRS = 2**21  # It bounds the memory when all boxes of an image overlap.


class GroupedBoxes(NamedTuple):
    """Boxes that are sorted by group. A detection can match only a box of its group, such as its image and class."""

    groups: np.ndarray  # (N,) integers
    bboxes: np.ndarray  # (N, 4) x, y, width, height


def _iter_overlaps(
    pred: GroupedBoxes, gt: GroupedBoxes, is_crowd: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the detection index, box index and IoU of the overlapping pairs, for consecutive chunks of detections."""
    chunks = [(0, len(pred.groups))] if len(pred.groups) else []
    while chunks:
        start, stop = chunks.pop()
        gt_rows = slice(*np.searchsorted(gt.groups, [pred.groups[start], pred.groups[stop - 1] + 1]))
        max_pairs = _MAX_CHUNK_PAIRS if stop - start > 1 else np.inf
        pairs = find_overlapping_pairs(
            pred.bboxes[start:stop],
            pred.groups[start:stop],
            gt.bboxes[gt_rows],
            gt.groups[gt_rows],
            is_crowd[gt_rows],
            max_pairs,
        )
        if pairs is None:
            middle = (start + stop) // 2
            chunks += [(middle, stop), (start, middle)]
        else:
            pred_indices, gt_indices, ious = pairs
            yield pred_indices + start, gt_indices + gt_rows.start, ious


def _select_greedy_pairs(pred_indices: np.ndarray, gt_indices: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """Return the indices of the pairs that result if each detection in turn takes its first box that is still free.

    The pairs are sorted by detection and then by its preference. A crowd box is always free. This is the Gale-Shapley
    algorithm, which gives the same result as a loop over the detections, but handles all of them in each iteration.
    """
    pair_count = len(pred_indices)
    if pair_count == 0:
        return np.zeros(0, int)
    slots = gt_indices - gt_indices.min()
    slots[is_crowd] = slots.max() + 1 + np.arange(is_crowd.sum())
    is_first = np.diff(pred_indices, prepend=-1, append=-1) != 0
    accepted = np.full(slots.max() + 1, pair_count)  # the pair that holds each slot; pair_count if it is free
    proposals = np.flatnonzero(is_first[:-1])
    while proposals.size:
        proposed_slots = slots[proposals]
        previous = accepted[proposed_slots]
        np.minimum.at(accepted, proposed_slots, proposals)
        is_accepted = accepted[proposed_slots] == proposals
        displaced = previous[is_accepted & (previous < pair_count)]
        next_pairs = np.concatenate([proposals[~is_accepted], displaced]) + 1
        proposals = next_pairs[~is_first[next_pairs]]
    return accepted[accepted < pair_count]


def _iter_matches(
    pred: GroupedBoxes, gt: GroupedBoxes, is_crowd: np.ndarray, ignore_masks: np.ndarray, iou_thresholds: ArrayLike
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield the index of an ignore mask and of an IoU threshold, with the indices of matched detections and boxes."""
    thresholds = np.asarray(iou_thresholds)
    is_free = np.ones((len(ignore_masks), len(thresholds), len(gt.groups)), bool)
    for pred_indices, gt_indices, ious in _iter_overlaps(pred, gt, is_crowd):
        iou_order = np.lexsort((-gt_indices, -ious))
        for mask_index, is_ignored in enumerate(ignore_masks):
            sort_keys = 2 * pred_indices[iou_order] + is_ignored[gt_indices[iou_order]]
            order = iou_order[np.argsort(sort_keys, kind="stable")]
            sorted_pred, sorted_gt, sorted_ious = pred_indices[order], gt_indices[order], ious[order]
            for threshold_index, threshold in enumerate(thresholds):
                is_box_free = is_free[mask_index, threshold_index]
                pairs = np.flatnonzero((sorted_ious >= threshold) & is_box_free[sorted_gt])
                boxes = sorted_gt[pairs]
                pairs = pairs[_select_greedy_pairs(sorted_pred[pairs], boxes, is_crowd[boxes])]
                matched_boxes = sorted_gt[pairs]
                is_box_free[matched_boxes] = is_crowd[matched_boxes]
                yield mask_index, threshold_index, sorted_pred[pairs], matched_boxes


def classify_detections(
    pred: GroupedBoxes,
    gt: GroupedBoxes,
    is_crowd: np.ndarray,
    ignore_masks: np.ndarray,
    iou_thresholds: ArrayLike = (MIN_OVERLAP,),
) -> np.ndarray:
    """Return `TRUE_POSITIVE`, `FALSE_POSITIVE` or `IGNORED`, with shape (ignore masks, IoU thresholds, detections).

    A detection prefers a box that is not ignored, then the highest IoU, and then the later box, as in pycocotools.

    Args:
        pred: The detections, by descending score within each group.
        is_crowd: (boxes,) Whether a box is an ignore region, which matches any number of detections.
        ignore_masks: (masks, boxes) Whether a match with the box is `IGNORED`. Each mask is matched separately.
        iou_thresholds: Each at least `MIN_OVERLAP`.
    """
    outcomes = np.full((len(ignore_masks), np.size(iou_thresholds), len(pred.groups)), FALSE_POSITIVE, np.int8)
    matches = _iter_matches(pred, gt, is_crowd, ignore_masks, iou_thresholds)
    for mask_index, threshold_index, pred_indices, gt_indices in matches:
        is_ignored = ignore_masks[mask_index, gt_indices]
        outcomes[mask_index, threshold_index, pred_indices] = np.where(is_ignored, IGNORED, TRUE_POSITIVE)
    return outcomes


type Boxes = Sequence[Sequence[float]] | np.ndarray  # rows of x, y, width, height


def _build_single_group(*parts: Boxes) -> GroupedBoxes:
    bboxes = np.concatenate([np.reshape(part, (-1, 4)) for part in parts], dtype=np.float64)
    return GroupedBoxes(np.zeros(len(bboxes), int), bboxes)


def assign_detections(pred_bboxes: Boxes, gt_bboxes: Boxes, ignore_bboxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """Assign one image's detections, which are sorted by descending score, to its boxes at IoU 0.5.

    Returns:
        For each detection, the index of its ground-truth box or -1, and whether it matches an ignore region instead.
    """
    pred, gt = _build_single_group(pred_bboxes), _build_single_group(gt_bboxes, ignore_bboxes)
    is_crowd = np.arange(len(gt.groups)) >= len(gt_bboxes)
    assigned_indices = np.full(len(pred.groups), -1)
    for _, _, pred_indices, gt_indices in _iter_matches(pred, gt, is_crowd, is_crowd[None], [MIN_OVERLAP]):
        assigned_indices[pred_indices] = gt_indices
    is_covered = assigned_indices >= len(gt_bboxes)
    return np.where(is_covered, -1, assigned_indices), is_covered
