"""Querying the class that a config names, and the outputs of a module."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import nn

PROBE_SIZE = 256
"""The input size of the forward passes that measure channel counts and strides."""


def find_model_class(cfg: Any, scope: str | None = None) -> Any:
    """Return the class that `MODELS.build(cfg)` would call in `scope` (default: the current one), or None."""
    if not isinstance(cfg, Mapping):
        return None
    if not isinstance(cfg.get("type"), str):
        return cfg.get("type")
    with MODELS.switch_scope_and_registry(cfg.get("_scope_", scope)) as registry:
        return registry.get(cfg["type"])


def is_subclass(cls: Any, base: type) -> bool:
    """`issubclass` for a registry entry, which may also be a function or None."""
    return isinstance(cls, type) and issubclass(cls, base)


def has_parameter(cls: Any, name: str) -> bool:
    return callable(cls) and name in signature(cls).parameters


def set_default_arch(cfg: Any, arch: str | None) -> None:
    """Set `arch` in place if the class declares `accepts_yolo11_arch`. Upstream classes give it other meanings."""
    if arch is not None and getattr(find_model_class(cfg), "accepts_yolo11_arch", False):
        cfg.setdefault("arch", arch)


@torch.no_grad()
def run_in_eval_mode(module: nn.Module, *inputs: Any) -> Any:
    """Call `module` without updating its BN statistics or drawing random numbers."""
    was_training = module.training
    module.eval()
    outputs = module(*inputs)
    module.train(was_training)
    return outputs
