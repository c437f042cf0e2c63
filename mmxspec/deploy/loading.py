"""Building a checkpoint's model for inference, without executing or importing anything that the file names."""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import msgspec
from mmengine.config import Config, ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import MODELS, DefaultScope

from mmxspec.checkpoint.format import read_checkpoint, select_model_weights
from mmxspec.checkpoint.model_spec import get_model_spec, merge_model_spec
from mmxspec.config.errors import wrap_config_errors
from mmxspec.deploy.sanitizing import SAFE_SCOPES, sanitize_config
from mmxspec.models.layers.conv import fuse_conv_and_bn
from mmxspec_core.inference.model_spec import ModelSpec


class LoadedModel(NamedTuple):
    model: BaseModel  # on the CPU, in eval mode, with conv and BN fused
    spec: ModelSpec
    config_messages: list[str]  # one for each setting in which the config differs from the checkpoint


def _sanitize_spec(spec: ModelSpec, path: Path) -> ModelSpec:
    return msgspec.structs.replace(
        spec,
        model=sanitize_config(spec.model, path),
        pipeline=sanitize_config(spec.pipeline, path),
        default_scope=spec.default_scope if spec.default_scope in SAFE_SCOPES else "mmyolo",
    )


def load_model(path: Path, cfg: Config | None = None) -> LoadedModel:
    """Build the model of a checkpoint file. `cfg` replaces its stored model, and may name any component."""
    checkpoint = read_checkpoint(path)
    spec = get_model_spec(checkpoint, path)
    config_messages: list[str] = []
    if cfg is None:
        spec = _sanitize_spec(spec, path)
    else:
        spec, config_messages = merge_model_spec(spec, cfg)
    with wrap_config_errors(path), DefaultScope.overwrite_default_scope(spec.default_scope):
        model = MODELS.build(ConfigDict(deepcopy(spec.model)))
    model.load_state_dict(select_model_weights(model, checkpoint, path))
    return LoadedModel(fuse_conv_and_bn(model).requires_grad_(False), spec, config_messages)
