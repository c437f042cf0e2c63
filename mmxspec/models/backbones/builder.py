"""Building any registered backbone for a given input channel count and given output strides."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from mmdet.utils import ConfigType
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from mmyolo.models.backbones import BaseBackbone
from torch import Tensor

from mmxspec.models.backbones.stem import register_stem_adaptation, replace_pointwise_stride, resize_stem
from mmxspec.models.introspection import (
    PROBE_SIZE,
    find_model_class,
    has_parameter,
    is_subclass,
    run_in_eval_mode,
    set_default_arch,
)
from mmxspec_core.utils.errors import ConfigError

_CHANNEL_PARAMETERS = ("input_channels", "in_channels")


def _build_with_input_channels(cfg: ConfigType, input_channels: int) -> Any:
    cfg = deepcopy(cfg)
    for name in _CHANNEL_PARAMETERS:
        configured = cfg.pop(name, input_channels)
        if configured != input_channels:
            raise ConfigError(
                f"{cfg['type']}: {name}={configured}, but its input has {input_channels} channels; remove {name}"
            )
    cls = find_model_class(cfg)
    if not is_subclass(cls, BaseBackbone):  # Several of MMYOLO's backbones ignore their `input_channels`.
        for name in _CHANNEL_PARAMETERS:
            if has_parameter(cls, name):
                return MODELS.build(cfg, default_args={name: input_channels})
    backbone = MODELS.build(cfg)
    if input_channels != 3:
        resize_stem(backbone, input_channels)
    return backbone


def _build_and_measure(cfg: ConfigType, input_channels: int) -> Any:
    backbone = _build_with_input_channels(cfg, input_channels)
    if not (hasattr(backbone, "out_channels") and hasattr(backbone, "out_strides")):
        feats = run_in_eval_mode(backbone, torch.zeros(1, input_channels, PROBE_SIZE, PROBE_SIZE))
        backbone.out_channels = tuple(feat.shape[1] for feat in feats)
        backbone.out_strides = tuple(2 ** round(math.log2(PROBE_SIZE / feat.shape[2])) for feat in feats)
    return backbone


def _find_level_indices(cfg: ConfigType, actual_strides: Sequence[int], strides: Sequence[int]) -> list[int]:
    last_index = {stride: index for index, stride in enumerate(actual_strides)}
    if not set(strides) <= last_index.keys():
        raise ConfigError(
            f"{cfg['type']} outputs the strides {tuple(actual_strides)}, but the neck needs {tuple(strides)}; "
            "set its out_indices, or use another backbone"
        )
    return [last_index[stride] for stride in strides]


def _select_levels(indices: Sequence[int], _backbone: Any, _inputs: Any, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(feats[index] for index in indices)


def build_backbone(
    cfg: ConfigType,
    input_channels: int,
    strides: Sequence[int] | None = None,
    arch: str | None = None,
    is_infrared_stream: bool = False,
) -> Any:
    """Build a backbone that has the attributes `out_channels` and `out_strides`, with one entry for each level.

    If its class does not declare both, they are measured with one forward pass.

    Args:
        input_channels: 1, 3 or 4. Pretrained stem weights for another of these counts are adapted.
        strides: The levels to output. Default: all.
        arch: The YOLO11 size, for a class that accepts one.
        is_infrared_stream: The input is the infrared channel, repeated three times.
    """
    cfg = ConfigDict(deepcopy(cfg))
    set_default_arch(cfg, arch)
    if strides is not None and has_parameter(find_model_class(cfg), "out_strides"):
        cfg.setdefault("out_strides", strides)
    backbone = _build_and_measure(cfg, input_channels)

    if strides is not None and tuple(backbone.out_strides) != tuple(strides):
        indices = _find_level_indices(cfg, backbone.out_strides, strides)
        if len(getattr(backbone, "out_indices", ())) == len(backbone.out_strides):
            # Rebuilding drops the layers of unused levels, such as Swin's norms, which would fail under DDP.
            out_indices = sorted(backbone.out_indices)
            cfg.out_indices = tuple(out_indices[index] for index in indices)
            backbone = _build_and_measure(cfg, input_channels)
        else:
            backbone.register_forward_hook(partial(_select_levels, indices))
            backbone.out_channels = tuple(backbone.out_channels[index] for index in indices)
            backbone.out_strides = tuple(strides)

    replace_pointwise_stride(backbone, input_channels)
    if cfg.get("init_cfg") or cfg.get("pretrained"):
        register_stem_adaptation(backbone, input_channels, is_infrared_stream)
    return backbone
