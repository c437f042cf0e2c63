from typing import NamedTuple

import torch
from mmengine.registry import TASK_UTILS
from mmyolo.models.losses import bbox_overlaps
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.task_modules.masking import apply_masked

_EPS = 1e-9
_CHUNK_SIZE = 512
"""The boxes per image in one (batch, boxes, points) tensor. It is above the box count of any CUDA graph."""


def _mask_points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """Return a (batch, boxes, points) mask of the (points, 2) that lie strictly inside the (batch, boxes, 4)."""
    x, y = points.T.contiguous()
    left, top, right, bottom = boxes[..., None].unbind(dim=2)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


def mask_covered_points(points: Tensor, boxes: Tensor) -> Tensor:
    """Return a (batch, points) mask of the (points, 2) that lie strictly inside any of the (batch, boxes, 4)."""
    first_chunk, *other_chunks = boxes.split(_CHUNK_SIZE, dim=1)
    is_covered = _mask_points_in_boxes(points, first_chunk).any(dim=1)
    for chunk in other_chunks:
        rows = chunk.flatten(1).any(dim=1)  # The other images have only padding here.
        is_covered[rows] |= _mask_points_in_boxes(points, chunk[rows]).any(dim=1)
    return is_covered


class _Matches(NamedTuple):
    """Each point's box, and the CIoU and alignment metric of its prediction with that box; each (batch, points)."""

    gt_indices: Tensor
    overlaps: Tensor
    alignment: Tensor


def _gather_matches(gt_indices: Tensor, overlaps: Tensor, alignment: Tensor) -> _Matches:
    indices = gt_indices[:, None]
    return _Matches(gt_indices, overlaps.gather(1, indices)[:, 0], alignment.gather(1, indices)[:, 0])


def _update_matches(matches: _Matches, rows: Tensor, mask: Tensor, updates: _Matches) -> None:
    for values, new_values in zip(matches, updates, strict=True):
        values[rows] = torch.where(mask, new_values, values[rows])


def _compute_max_per_box(values: Tensor, gt_indices: Tensor, box_count: int) -> Tensor:
    """Replace each of the (batch, points) values with the maximum over the points that share its box."""
    return values.new_zeros(len(values), box_count).scatter_reduce_(1, gt_indices, values, "amax").gather(1, gt_indices)


@TASK_UTILS.register_module()
@checkpoint_safe
@cuda_graph_safe
class YOLO11Assigner(nn.Module):
    """Task-aligned assignment with YOLO11's rule for small boxes, called as MMYOLO's `BatchTaskAlignedAssigner` is.

    MMYOLO's computes every pair of a box and a point; this one computes only the candidates.

    Args:
        num_classes: The class count.
        topk: The number of points assigned to each box.
        alpha, beta: The exponents of the score and of the CIoU in the alignment metric.
        min_side: Shorter box sides count as this long when candidates are selected. Otherwise a box that falls
            between the points of the finest grid would never be learned.

    Shape:
        `pred_bboxes` (batch, points, 4), `pred_scores` (batch, points, num_classes), `priors` (points, 2 or more),
        `gt_labels` and `pad_bbox_flag` (batch, boxes, 1) and `gt_bboxes` (batch, boxes, 4) to one target per point.
    """

    def __init__(
        self, num_classes: int, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, min_side: float = 16.0
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.topk = topk
        self.alpha = alpha
        self.beta = beta
        self.min_side = min_side

    def _select_candidates(self, points: Tensor, boxes: Tensor, pad_bbox_flag: Tensor) -> Tensor:
        top_left, bottom_right = boxes.chunk(2, dim=-1)
        margin = (self.min_side - (bottom_right - top_left)).clamp(min=0) / 2
        expanded_boxes = torch.cat([top_left - margin, bottom_right + margin], dim=-1)
        return _mask_points_in_boxes(points, expanded_boxes * pad_bbox_flag)

    def _compute_metrics(self, pred_bboxes: Tensor, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CIoU and the alignment metric of predictions and boxes."""
        ciou = bbox_overlaps(pred_bboxes, boxes, "ciou", "xyxy").clamp(min=0)
        return ciou, scores**self.alpha * ciou**self.beta

    def _compare_boxes(
        self, points: Tensor, pred_bboxes: Tensor, pred_scores: Tensor, labels: Tensor, boxes: Tensor, flags: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Select the `topk` points of each box.

        Returns:
            The (batch, boxes, points) CIoU and alignment metric; and for each of (batch, points), how many boxes
            selected it and, if that is one, the index of that box.
        """
        image_indices = torch.arange(labels.shape[0], device=labels.device)[:, None]
        gt_indices = torch.arange(labels.shape[1], device=labels.device)[:, None]
        candidates = self._select_candidates(points, boxes, flags)
        overlaps, alignment = apply_masked(
            candidates,
            self._compute_metrics,
            pred_bboxes[:, None],
            boxes[:, :, None],
            pred_scores.mT[image_indices, labels],
        )
        topk_indices = alignment.topk(min(self.topk, len(points))).indices
        topk_mask = candidates.gather(-1, topk_indices).long()
        zeros = torch.zeros_like(pred_scores[..., 0], dtype=torch.long)
        match_counts = zeros.scatter_add(1, topk_indices.flatten(1), topk_mask.flatten(1))
        single_match = zeros.scatter_add(1, topk_indices.flatten(1), (topk_mask * gt_indices).flatten(1))
        return overlaps, alignment, match_counts, single_match

    def _match_points(
        self, points: Tensor, pred_bboxes: Tensor, pred_scores: Tensor, labels: Tensor, boxes: Tensor, flags: Tensor
    ) -> tuple[Tensor, _Matches]:
        """Return which points are assigned, and their matches."""
        overlaps, alignment, match_counts, single_match = self._compare_boxes(
            points, pred_bboxes, pred_scores, labels, boxes, flags
        )
        # A point that matches several boxes is assigned to the one that its prediction overlaps most.
        (max_overlap_match,) = apply_masked(match_counts > 1, lambda ious: [ious.argmax(dim=-1)], overlaps.mT)
        gt_indices = torch.where(match_counts > 1, max_overlap_match, single_match)
        return match_counts > 0, _gather_matches(gt_indices, overlaps, alignment)

    def _match_points_in_chunks(
        self, points: Tensor, pred_bboxes: Tensor, pred_scores: Tensor, labels: Tensor, boxes: Tensor, flags: Tensor
    ) -> tuple[Tensor, _Matches]:
        """Return the same as `_match_points`, in memory that does not grow with the box count."""
        zeros = torch.zeros_like(pred_scores[..., 0])
        match_counts = zeros.long()
        single = _Matches(zeros.long(), zeros.clone(), zeros.clone())
        best = _Matches(zeros.long(), zeros - 1, zeros.clone())  # the box with the highest CIoU so far
        for start in range(0, boxes.shape[1], _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            rows = flags[:, chunk].flatten(1).any(dim=1).nonzero()[:, 0]  # The other images have only padding here.
            overlaps, alignment, chunk_counts, single_match = self._compare_boxes(
                points,
                pred_bboxes[rows],
                pred_scores[rows],
                labels[rows, chunk],
                boxes[rows, chunk],
                flags[rows, chunk],
            )
            match_counts[rows] += chunk_counts
            chunk_single = _gather_matches(single_match * (chunk_counts == 1), overlaps, alignment)
            chunk_best = _gather_matches(overlaps.max(dim=1).indices, overlaps, alignment)
            chunk_single.gt_indices.add_(start)
            chunk_best.gt_indices.add_(start)
            _update_matches(single, rows, chunk_counts == 1, chunk_single)
            _update_matches(best, rows, chunk_best.overlaps > best.overlaps[rows], chunk_best)
        matches = [torch.where(match_counts > 1, *values) for values in zip(best, single, strict=True)]
        return match_counts > 0, _Matches(*matches)

    @torch.no_grad()
    def forward(
        self,
        pred_bboxes: Tensor,
        pred_scores: Tensor,
        priors: Tensor,
        gt_labels: Tensor,
        gt_bboxes: Tensor,
        pad_bbox_flag: Tensor,
    ) -> dict[str, Tensor]:
        scores = torch.zeros_like(pred_scores)
        if gt_bboxes.shape[1] == 0:
            assigned = torch.zeros_like(pred_scores[..., 0], dtype=torch.bool)
            boxes = torch.zeros_like(pred_bboxes)
            return dict(assigned_scores=scores, assigned_bboxes=boxes, fg_mask_pre_prior=assigned)
        labels = gt_labels[..., 0].long()
        image_indices = torch.arange(labels.shape[0], device=labels.device)[:, None]
        match_points = self._match_points if labels.shape[1] <= _CHUNK_SIZE else self._match_points_in_chunks
        assigned, matches = match_points(priors[:, :2], pred_bboxes, pred_scores, labels, gt_bboxes, pad_bbox_flag)
        assigned_gt_indices = matches.gt_indices
        point_alignment = matches.alignment * assigned
        point_overlap = matches.overlaps * assigned
        max_alignment = _compute_max_per_box(point_alignment, assigned_gt_indices, labels.shape[1])
        max_overlap = _compute_max_per_box(point_overlap, assigned_gt_indices, labels.shape[1])
        target_scores = point_alignment * max_overlap / (max_alignment + _EPS)
        scores.scatter_(2, labels.gather(1, assigned_gt_indices)[..., None], target_scores[..., None])
        boxes = (gt_bboxes[image_indices, assigned_gt_indices] * assigned[..., None]).to(pred_bboxes.dtype)
        return dict(assigned_scores=scores, assigned_bboxes=boxes, fg_mask_pre_prior=assigned)
