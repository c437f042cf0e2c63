"""Provide a replacement for `mmcv._ext`, without which `mmdet.models` cannot be imported.

mmcv-lite has no compiled ops. The few that common detectors call come from torchvision, behind mmcv's calling
convention of writing into a tensor that the caller allocated.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torchvision import ops

from mmxspec_core.inference.nms import SoftNmsMethod, apply_soft_nms

_MODULE_NAME = "mmcv._ext"
_SOFT_NMS_METHODS: tuple[SoftNmsMethod, ...] = ("naive", "linear", "gaussian")  # by mmcv's number


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return ops.nms(boxes.float(), scores.float(), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    corners = (boxes + boxes.new_tensor([0, 0, offset, offset])).float().numpy()
    labels = np.zeros(len(corners), np.int64)  # mmcv has moved each class's boxes apart.
    kept, kept_scores = apply_soft_nms(
        corners,
        scores.float().numpy(),
        labels,
        iou_threshold,
        len(corners),
        _SOFT_NMS_METHODS[method],
        sigma,
        min_score,
    )
    indices = torch.from_numpy(kept)
    dets[: len(indices)] = torch.column_stack([boxes[indices], torch.from_numpy(kept_scores)])
    return indices


def _roi_align(features: Tensor, rois: Tensor, options: dict[str, Any]) -> Tensor:
    if options["pool_mode"] != 1:
        _raise_unavailable("roi_align with max pooling")
    size = options["aligned_height"], options["aligned_width"]
    return ops.roi_align(features, rois, size, options["spatial_scale"], options["sampling_ratio"], options["aligned"])


def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    output.copy_(_roi_align(features, rois, options))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _argmax_y: Tensor, _argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    # The op is linear in its input, so its gradient at zero is its gradient everywhere.
    with torch.enable_grad():
        zeros = torch.zeros_like(grad_input, requires_grad=True)
        grad_input.copy_(torch.autograd.grad(_roi_align(zeros, rois, options), zeros, grad_output)[0])


def _focal_loss(logits: Tensor, labels: Tensor, class_weights: Tensor, gamma: float, alpha: float) -> Tensor:
    one_hot = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    loss = ops.sigmoid_focal_loss(logits, one_hot.to(logits.dtype), alpha, gamma)
    return loss * class_weights[labels, None] if class_weights.numel() else loss


def sigmoid_focal_loss_forward(logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: Any) -> None:
    output.copy_(_focal_loss(logits, labels, weight, **options))


def sigmoid_focal_loss_backward(logits: Tensor, labels: Tensor, weight: Tensor, grad: Tensor, **options: Any) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        grad.copy_(torch.autograd.grad(_focal_loss(logits, labels, weight, **options).sum(), logits)[0])


def _raise_unavailable(op: str) -> NoReturn:
    raise NotImplementedError(f"the op {op} needs compiled mmcv: install mmcv 2.0.1 in place of mmcv-lite")


def _get_missing_op(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _raise_unavailable(name)


def supply_mmcv_ops() -> None:
    if find_spec(_MODULE_NAME) is not None:
        return
    module = ModuleType(_MODULE_NAME)
    module.__spec__ = ModuleSpec(_MODULE_NAME, loader=None)
    supplied = (
        nms,
        softnms,
        roi_align_forward,
        roi_align_backward,
        sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward,
    )
    vars(module).update({op.__name__: op for op in supplied}, __getattr__=_get_missing_op)
    sys.modules[_MODULE_NAME] = module
