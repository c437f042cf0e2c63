from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from mmdet.utils import ConfigType, OptConfigType
from mmengine.registry import MODELS
from mmyolo.models.detectors import YOLODetector
from torch import Tensor

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.arch import STRIDES, get_arch
from mmxspec.models.backbones.builder import build_backbone
from mmxspec.models.data_preprocessors.tard import TARDDataPreprocessor
from mmxspec.models.dense_heads.yolo11_head import scale_by_batch_size
from mmxspec.models.detectors.fusion_losses import add_fusion_losses, compute_fusion_losses
from mmxspec.models.introspection import (
    PROBE_SIZE,
    find_model_class,
    has_parameter,
    run_in_eval_mode,
    set_default_arch,
)
from mmxspec.models.necks.sscf import SSCF, Fusion
from mmxspec.structures import BatchTargets, to_padded_targets
from mmxspec_core.utils.errors import ConfigError

TRAINING_ONLY = ("loss_mi", "loss_consistency")
"""The arguments, and submodules, that a model built for inference omits."""


def _get_neck_channels(neck: Any, backbone: Any) -> tuple[int, ...]:
    """Return the channel count of each level. An upstream neck's `out_channels` may omit its `widen_factor`."""
    if hasattr(neck, "out_channels") and hasattr(neck, "out_strides"):
        return neck.out_channels
    feats = [
        torch.zeros(1, channels, PROBE_SIZE // stride, PROBE_SIZE // stride)
        for channels, stride in zip(backbone.out_channels, backbone.out_strides, strict=True)
    ]
    return tuple(feat.shape[1] for feat in run_in_eval_mode(neck, feats))


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class PairDetector(YOLODetector):
    """A YOLO detector for image pairs, with the paper's two extra losses (Eq. 16).

    Each module takes its input channels from the one before it: the backbone from the preprocessor's modality, the
    neck from the backbone, and the head from the neck. A fusion module of a `TwoStreamBackbone` may add loss terms
    through a method `loss(targets, input_shape)`.

    Args:
        data_preprocessor: `PairDataPreprocessor` or a subclass.
        backbone: Any registered backbone. Its levels at strides 8, 16 and 32 are used, unless `neck.in_channels` lists
            another number of levels.
        neck: Any registered neck that outputs those three strides.
        bbox_head: `YOLO11Head` or a subclass.
        arch: The size of a YOLO11 backbone and neck: n, s, m, l or x. An `arch` of their own takes precedence.
        loss_mi: Requires TARD and SSCF.
        loss_consistency: Requires SSCF if it compares features.
        use_syncbn: Synchronize the BN statistics across processes.
        kwargs: `train_cfg`, `test_cfg` and `init_cfg`, as in MMDetection.

    Shape:
        (batch, channels, height, width) preprocessed images, with sides that are multiples of 32.
    """

    def __init__(
        self,
        data_preprocessor: ConfigType,
        backbone: ConfigType,
        neck: ConfigType,
        bbox_head: ConfigType,
        arch: str | None = None,
        loss_mi: OptConfigType = None,
        loss_consistency: OptConfigType = None,
        use_syncbn: bool = False,
        **kwargs: Any,
    ) -> None:
        if arch is not None:
            get_arch(arch)
        preprocessor = MODELS.build(data_preprocessor)
        neck, bbox_head = deepcopy((neck, bbox_head))
        neck_takes_channels = has_parameter(find_model_class(neck), "in_channels")
        neck_takes_p3_to_p5 = neck_takes_channels and len(neck.get("in_channels") or STRIDES) == len(STRIDES)
        strides = STRIDES if neck_takes_p3_to_p5 else None
        backbone_module = build_backbone(backbone, preprocessor.out_channels, strides, arch)

        set_default_arch(neck, arch)
        if neck_takes_channels:
            neck.setdefault("in_channels", list(backbone_module.out_channels))
        neck_module = MODELS.build(neck)
        if has_parameter(find_model_class(bbox_head["head_module"]), "in_channels"):
            bbox_head["head_module"].setdefault("in_channels", _get_neck_channels(neck_module, backbone_module))

        # The base class accepts only configs, whose `type` may be any callable.
        built_modules = dict(backbone=dict(type=lambda: backbone_module), neck=dict(type=lambda: neck_module))
        super().__init__(
            **built_modules, bbox_head=bbox_head, data_preprocessor=preprocessor, use_syncbn=use_syncbn, **kwargs
        )

        self.loss_mi = None
        if loss_mi is not None:
            if not (isinstance(preprocessor, TARDDataPreprocessor) and isinstance(self.neck, SSCF)):
                raise ConfigError(
                    "model.loss_mi requires data_preprocessor.type=TARDDataPreprocessor and neck.type=SSCF, "
                    f"got {type(preprocessor).__name__} and {type(self.neck).__name__}"
                )
            preprocessor.passes_features = True
            channels = dict(tard_channels=preprocessor.feature_channels, fused_channels=self.neck.fused_channels)
            self.loss_mi = MODELS.build({**channels, **loss_mi})
        self.loss_consistency = None if loss_consistency is None else MODELS.build(loss_consistency)
        if self.loss_consistency and self.loss_consistency.on_features and not isinstance(self.neck, SSCF):
            raise ConfigError(
                f"model.loss_consistency.on=features requires neck.type=SSCF, got {type(self.neck).__name__}"
            )
        self.to(memory_format=torch.channels_last)

    def forward(
        self,
        inputs: Tensor,
        data_samples: Any = None,
        mode: str = "tensor",
        tard_features: Tensor | None = None,
        forward_fn: Callable[..., Any] | None = None,
    ) -> Any:
        """As in MMDetection, `inputs` are already preprocessed. `forward_pairs` includes the preprocessor."""
        if mode == "loss":
            return self.loss(inputs, data_samples, tard_features, forward_fn)
        return super().forward(inputs, data_samples, mode)

    def forward_pairs(self, pairs: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Map (batch, 4, height, width) values from 0 to 255 to `cls_scores` and `bbox_dist_preds`, through TARD."""
        return self._forward(self.data_preprocessor.prepare(pairs)["inputs"])

    def forward_train(self, inputs: Tensor) -> tuple[list[Tensor], list[Tensor], Fusion | None]:
        """Run the part of a training step whose tensor shapes do not depend on the targets."""
        feats = self.backbone(inputs)
        fusion = self.neck.fuse(feats) if isinstance(self.neck, SSCF) else None
        cls_scores, bbox_dist_preds = self.bbox_head(fusion.outputs if fusion else self.neck(feats))
        return cls_scores, bbox_dist_preds, fusion

    def loss(
        self,
        inputs: Tensor,
        data_samples: BatchTargets,
        tard_features: Tensor | None = None,
        forward_fn: Callable[..., Any] | None = None,
    ) -> dict[str, Tensor]:
        """`forward_fn` replaces `forward_train`; the training loop passes a compiled one."""
        cls_scores, bbox_dist_preds, fusion = (forward_fn or self.forward_train)(inputs)
        targets = to_padded_targets(data_samples)
        losses, avg_factor = self.bbox_head.loss_terms(cls_scores, bbox_dist_preds, targets)
        add_fusion_losses(losses, compute_fusion_losses(self.backbone, targets, inputs))
        with torch.autocast(inputs.device.type, enabled=False):
            if self.loss_mi and fusion:
                losses["loss_mi"] = self.loss_mi(tard_features, fusion.fused)
            if self.loss_consistency:
                if fusion and self.loss_consistency.on_features:
                    maps = fusion.aligned
                else:
                    maps = [cls_score.float().sigmoid() for cls_score in cls_scores]
                losses["loss_consistency"] = self.loss_consistency(maps, avg_factor)
        return scale_by_batch_size(losses, len(inputs))
