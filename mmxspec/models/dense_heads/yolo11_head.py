from collections.abc import Sequence
from typing import Any

import torch
from mmdet.utils import ConfigType, InstanceList
from mmengine.dist import all_reduce, get_world_size
from mmengine.registry import MODELS, TASK_UTILS
from mmyolo.models.dense_heads import YOLOv8Head
from torch import Tensor

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.arch import STRIDES
from mmxspec.models.task_modules.assigner import mask_covered_points
from mmxspec.models.task_modules.masking import apply_masked
from mmxspec.models.task_modules.selection import select_detections
from mmxspec.structures import BatchTargets, Targets, to_padded_targets
from mmxspec_core.inference.postprocessing import parse_test_cfg


def scale_by_batch_size(losses: dict[str, Tensor], batch_size: int) -> dict[str, Tensor]:
    """YOLO's learning rates are for losses summed over the images of all ranks, so every term takes this factor."""
    return {name: loss * (batch_size * get_world_size()) for name, loss in losses.items()}


def _flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate levels of (batch, channels, height, width) into one (batch, points, channels) tensor in fp32."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1).float()


def _decode_distances(logits: Tensor) -> Tensor:
    """Convert (..., 4 * bins) logits to (..., 4) expected distances, in strides."""
    bins = logits.unflatten(-1, (4, -1))
    # Not a matrix product, which runtimes would compute in reduced precision.
    return (bins.softmax(dim=-1) * torch.arange(bins.shape[-1], dtype=bins.dtype, device=bins.device)).sum(dim=-1)


def _decode_bboxes(dist_logits: Tensor, priors: Tensor) -> Tensor:
    top_left, bottom_right = (_decode_distances(dist_logits) * priors[:, 2:3]).chunk(2, dim=-1)
    return torch.cat([priors[:, :2] - top_left, priors[:, :2] + bottom_right], dim=-1)


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class YOLO11Head(YOLOv8Head):
    """YOLO11's losses and decoding, always in fp32.

    It differs from MMYOLO's YOLOv8 head in that ignore regions are not trained as background, and gradients are
    tracked only through the boxes of assigned points.

    Args:
        head_module: The prediction layers, such as `YOLO11HeadModule`.
        kwargs: The losses, `train_cfg` and `test_cfg`, as in `YOLOv8Head`.

    Shape:
        For each level, (batch, channels, height, width) to `cls_scores` of (batch, num_classes, height, width) and
        `bbox_dist_preds` of (batch, 4 * reg_max, height, width).
    """

    accepts_padded_targets = True
    accepts_centered_padding = True

    def __init__(self, head_module: ConfigType, **kwargs: Any) -> None:
        defaults = dict(
            prior_generator=dict(type="mmdet.MlvlPointGenerator", offset=0.5, strides=STRIDES),
            bbox_coder=dict(type="mmyolo.DistancePointBBoxCoder"),
        )
        super().__init__(head_module, **(defaults | kwargs))
        if self.test_cfg is not None:
            parse_test_cfg(self.test_cfg)  # Reject an invalid key now, not at the first validation.

    def special_init(self) -> None:
        if self.train_cfg:
            self.assigner = TASK_UTILS.build({**self.train_cfg["assigner"], "num_classes": self.num_classes})

    def _make_priors(self, maps: Sequence[Tensor]) -> Tensor:
        """Return (points, 4): x, y, stride, stride."""
        sizes = [level.shape[2:] for level in maps]
        return torch.cat(self.prior_generator.grid_priors(sizes, device=maps[0].device, with_stride=True))

    def loss(self, x: Sequence[Tensor], batch_data_samples: BatchTargets) -> dict[str, Tensor]:
        cls_scores, bbox_dist_preds = self(x)
        return scale_by_batch_size(self.loss_terms(cls_scores, bbox_dist_preds, batch_data_samples)[0], len(x[0]))

    def loss_terms(
        self, cls_scores: Sequence[Tensor], bbox_dist_preds: Sequence[Tensor], batch_targets: BatchTargets
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the three terms of Eq. 11, and their divisor `avg_factor`: the sum of the target scores."""
        targets = to_padded_targets(batch_targets)
        with torch.autocast(cls_scores[0].device.type, enabled=False):
            cls_logits, dist_logits = _flatten_levels(cls_scores), _flatten_levels(bbox_dist_preds)
            priors = self._make_priors(cls_scores)
            scores, boxes, assigned = self._assign(cls_logits, dist_logits, priors, targets)
            avg_factor = scores.sum()
            all_reduce(avg_factor)  # The gradient then equals that of one process with the images of all ranks.
            avg_factor = avg_factor.clamp(min=1) / get_world_size()

            cls_mask = assigned | ~mask_covered_points(priors[:, :2], targets["ignored"])
            loss_cls = (self.loss_cls(cls_logits, scores) * cls_mask[..., None]).sum()
            per_point = dist_logits.flatten(0, 1), priors.repeat(len(boxes), 1), boxes.flatten(0, 1)
            iou_losses, dfl_losses = apply_masked(assigned.flatten(), self._compute_bbox_losses, *per_point)
            bbox_weights = scores.sum(dim=-1).flatten()
            loss_bbox = (iou_losses * bbox_weights).sum()
            loss_dfl = (dfl_losses * bbox_weights).sum()
        terms = dict(loss_cls=loss_cls, loss_bbox=loss_bbox, loss_dfl=loss_dfl)
        return {name: loss / avg_factor for name, loss in terms.items()}, avg_factor

    @torch.no_grad()
    def _assign(
        self, cls_logits: Tensor, dist_logits: Tensor, priors: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each point's target scores, its target box, and whether it is assigned."""
        pred_bboxes = _decode_bboxes(dist_logits, priors)
        boxes = targets["boxes"]
        pad_bbox_flag = boxes.any(dim=-1, keepdim=True).float()
        result = self.assigner(
            pred_bboxes, cls_logits.sigmoid(), priors, targets["labels"][..., None], boxes, pad_bbox_flag
        )
        return result["assigned_scores"], result["assigned_bboxes"], result["fg_mask_pre_prior"].bool()

    def _compute_bbox_losses(self, dist_logits: Tensor, priors: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each point's CIoU and distribution loss, with lengths in strides."""
        bins, strides = self.head_module.reg_max, priors[:, 2:3]
        centers, boxes = priors[:, :2] / strides, boxes / strides
        loss_bbox = self.loss_bbox(_decode_bboxes(dist_logits, priors) / strides, boxes, reduction_override="none")
        distances = self.bbox_coder.encode(centers, boxes, max_dis=bins - 1, eps=0.01)
        loss_dfl = self.loss_dfl(dist_logits.reshape(-1, bins), distances.flatten(), reduction_override="none")
        return loss_bbox, loss_dfl.view(-1, 4).sum(dim=1)

    def decode(self, cls_scores: Sequence[Tensor], bbox_dist_preds: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return (batch, points, 4) xyxy boxes in input pixels and (batch, points, num_classes) scores."""
        with torch.autocast(cls_scores[0].device.type, enabled=False):
            return _decode_bboxes(_flatten_levels(bbox_dist_preds), self._make_priors(cls_scores)), _flatten_levels(
                cls_scores
            ).sigmoid()

    def predict_by_feat(
        self,
        cls_scores: Sequence[Tensor],
        bbox_dist_preds: Sequence[Tensor],
        batch_img_metas: Sequence[dict[str, Any]],
        rescale: bool = True,
    ) -> InstanceList:
        config = parse_test_cfg(self.test_cfg)
        bboxes, scores = self.decode(cls_scores, bbox_dist_preds)
        return [
            select_detections(bboxes[index], scores[index], config, batch_img_metas[index] if rescale else None)
            for index in range(len(bboxes))
        ]
