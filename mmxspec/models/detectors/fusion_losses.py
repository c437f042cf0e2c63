"""Training the losses that the fusion modules of a `TwoStreamBackbone` define, on any detector."""

from functools import cache
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.models.introspection import find_model_class
from mmxspec.structures import BatchTargets, to_padded_targets
from mmxspec_core.utils.errors import ConfigError


def compute_fusion_losses(backbone: nn.Module, targets: BatchTargets, inputs: Tensor) -> dict[str, Tensor]:
    """Call `loss(targets, input_shape)` of each fusion module that has one, in fp32, and sum the terms by name."""
    targets = to_padded_targets(targets)
    losses: dict[str, Tensor] = {}
    with torch.autocast(inputs.device.type, enabled=False):
        for fusion in getattr(backbone, "fusions", ()):
            if hasattr(fusion, "loss"):
                for name, loss in fusion.loss(targets, inputs.shape[2:]).items():
                    losses[name] = losses.get(name, 0) + loss
    return losses


def add_fusion_losses(losses: dict[str, Any], fusion_losses: dict[str, Tensor]) -> None:
    """Add the terms in place. One whose name the detector also uses gets the prefix `fusion_`."""
    for name, loss in fusion_losses.items():
        losses[f"fusion_{name}" if name in losses else name] = loss


@cache
def _derive_detector_class(base: Any) -> Any:
    class DetectorWithFusionLosses(base):
        def loss(self, batch_inputs: Tensor, batch_data_samples: BatchTargets) -> dict[str, Any]:
            losses = super().loss(batch_inputs, batch_data_samples)
            add_fusion_losses(losses, compute_fusion_losses(self.backbone, batch_data_samples, batch_inputs))
            return losses

    return DetectorWithFusionLosses


@MODELS.register_module("FusionLossDetector")
def build_detector_with_fusion_losses(detector_type: Any, **kwargs: Any) -> nn.Module:
    """Build an MMDetection or MMYOLO detector whose `loss` includes the fusion losses. Its `state_dict` is unchanged.

    `load_config` selects this type when a fusion module has a `loss` method.

    Args:
        detector_type: The detector's own `type`.
        kwargs: Its arguments.
    """
    base = find_model_class(dict(type=detector_type))
    if not isinstance(base, type):
        raise ConfigError(f"model.detector_type={detector_type!r}: expected a registered detector class")
    return _derive_detector_class(base)(**kwargs)
