from collections.abc import Sequence
from typing import Any

import torch
from mmdet.utils import ConfigType, OptMultiConfig
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.backbones.builder import build_backbone
from mmxspec.models.introspection import PROBE_SIZE, run_in_eval_mode
from mmxspec_core.utils.errors import ConfigError


def _run_stages(backbone: nn.Module, stage_names: Sequence[str], x: Tensor) -> Tensor:
    for name in stage_names:
        x = getattr(backbone, name)(x)
    return x


def _get_fused_channels(fusion: Any, channels: int, stride: int) -> int:
    """Return the module's `out_channels`, or measure it with one forward pass."""
    if hasattr(fusion, "out_channels"):
        return fusion.out_channels
    feat = torch.zeros(1, channels, PROBE_SIZE // stride, PROBE_SIZE // stride)
    return run_in_eval_mode(fusion, feat, feat.clone()).shape[1]


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class TwoStreamBackbone(BaseModule):
    """One copy of a backbone for each modality, and a fusion module for each output level.

    The infrared is repeated to three channels, so any backbone works, with its pretrained weights. Two kinds of fusion
    need a backbone that declares `level_stages`, as `YOLO11Backbone` does: a module with an `exchange` method, whose
    two outputs replace the streams' features; and fewer modules than levels, after which one stream continues.

    Args:
        backbone: Any registered backbone. Its `init_cfg`, `frozen_stages` and `norm_eval` apply to both streams.
        fusion: One module's config for all levels, or a list of them, finest first. Each is passed `channels`.
        arch: The size of a YOLO11 backbone.
        input_channels: Must be 4.
        out_strides: The strides of the levels to fuse and output. Default: all levels of `backbone`.

    Shape:
        (batch, 4, height, width) to one (batch, channels, height / stride, width / stride) tensor for each entry of
        `out_channels` and `out_strides`.
    """

    accepts_yolo11_arch = True

    def __init__(
        self,
        backbone: ConfigType,
        fusion: ConfigType | Sequence[ConfigType],
        arch: str | None = None,
        input_channels: int = 4,
        init_cfg: OptMultiConfig = None,
        out_strides: Sequence[int] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if input_channels != 4:
            raise ConfigError(
                f"TwoStreamBackbone: input_channels={input_channels}, expected 4; "
                "set model.data_preprocessor.modality=rgbt"
            )
        self.visible = build_backbone(backbone, 3, out_strides, arch)
        self.infrared = build_backbone(backbone, 3, out_strides, arch, is_infrared_stream=True)
        self.out_strides = tuple(self.visible.out_strides)
        level_count = len(self.out_strides)
        fusion_cfgs = [fusion] * level_count if isinstance(fusion, dict) else fusion
        if not 0 < len(fusion_cfgs) <= level_count:
            raise ConfigError(f"fusion has {len(fusion_cfgs)} modules, but the backbone outputs {level_count} levels")

        self.fusions = nn.ModuleList()
        channels = list(self.visible.out_channels)
        for level, fusion_cfg in enumerate(fusion_cfgs):
            module = MODELS.build({"channels": channels[level], **fusion_cfg})
            self.fusions.append(module)
            channels[level] = _get_fused_channels(module, channels[level], self.out_strides[level])
        self.out_channels = tuple(channels)

        self._level_stages: Sequence[Sequence[str]] = getattr(self.visible, "level_stages", ())
        has_exchange = any(hasattr(module, "exchange") for module in self.fusions)
        if not self._level_stages and (has_exchange or len(self.fusions) < level_count):
            raise ConfigError(
                f"{backbone['type']} has no level_stages, so fusion needs one module for each of its {level_count} "
                f"levels (got {len(self.fusions)}), and none may have an exchange method"
            )
        for stage_names in self._level_stages[len(self.fusions) :]:
            for name in stage_names:
                delattr(self.infrared, name)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        visible = images[:, :3].contiguous(memory_format=torch.channels_last)
        infrared = images[:, 3:].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
        if not self._level_stages:
            levels = zip(self.fusions, self.visible(visible), self.infrared(infrared), strict=True)
            return tuple(fusion(visible_feat, infrared_feat) for fusion, visible_feat, infrared_feat in levels)
        feats: list[Tensor] = []
        for stage_names, fusion in zip(self._level_stages, self.fusions, strict=False):
            visible = _run_stages(self.visible, stage_names, visible)
            infrared = _run_stages(self.infrared, stage_names, infrared)
            if hasattr(fusion, "exchange"):
                visible, infrared = fusion.exchange(visible, infrared)  # type: ignore[operator]
            feats.append(fusion(visible, infrared))
        for stage_names in self._level_stages[len(feats) :]:
            feats.append(_run_stages(self.visible, stage_names, feats[-1]))
        return tuple(feats)
