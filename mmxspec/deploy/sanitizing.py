"""Checking the configs in a checkpoint, so that building from them executes, imports and downloads nothing."""

import pkgutil
from collections.abc import Iterator
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mmcv.cnn.bricks import Swish
from mmdet import models as mmdet_models
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder, MlvlPointGenerator
from mmengine.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmyolo import models as mmyolo_models
from mmyolo.models.task_modules.coders import DistancePointBBoxCoder
from torch import nn

from mmxspec.capabilities import checkpoint_safe, is_checkpoint_safe
from mmxspec_core.inference.postprocessing import NMS_TYPES
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.nested import iter_nested_dicts

SAFE_SCOPES = ("mmdet", "mmyolo")
"""MMEngine imports the package that a scope names. These two are imported already."""

# Being registered is not enough: some of MMDetection's models execute or download what their arguments name.
# These only build other configs, which are checked too, and load weights only in `init_weights`, which is not called.
_SAFE_UPSTREAM_CLASSES = (
    nn.BatchNorm2d,
    nn.SyncBatchNorm,
    nn.GroupNorm,
    nn.LayerNorm,
    nn.Conv2d,
    nn.ReLU,
    nn.ReLU6,
    nn.LeakyReLU,
    nn.GELU,
    nn.SiLU,
    Swish,
    mmdet_models.ResNet,
    mmdet_models.ResNetV1d,
    mmdet_models.ResNeXt,
    mmdet_models.SwinTransformer,
    mmdet_models.CSPDarknet,
    mmdet_models.CSPNeXt,
    mmdet_models.FPN,
    mmdet_models.ChannelMapper,
    mmdet_models.FasterRCNN,
    mmdet_models.RPNHead,
    mmdet_models.StandardRoIHead,
    mmdet_models.SingleRoIExtractor,
    mmdet_models.Shared2FCBBoxHead,
    mmdet_models.CrossEntropyLoss,
    mmdet_models.DistributionFocalLoss,
    mmdet_models.L1Loss,
    mmdet_models.SmoothL1Loss,
    mmyolo_models.YOLOv5CSPDarknet,
    mmyolo_models.YOLOv8CSPDarknet,
    mmyolo_models.CSPNeXt,
    mmyolo_models.IoULoss,
    AnchorGenerator,
    MlvlPointGenerator,
    DeltaXYWHBBoxCoder,
    DistancePointBBoxCoder,
)
for _upstream_class in _SAFE_UPSTREAM_CLASSES:
    checkpoint_safe(_upstream_class)

# The `type` under these keys bypasses the registries: MMCV passes it to `eval`, or MMDetection to `getattr(mmcv.ops)`.
_OP_TYPES = {"nms": tuple(NMS_TYPES), "roi_layer": ("RoIAlign",)}


def _import_shipped_projects() -> None:
    """Import every module of `mmxspec_projects`, whatever a checkpoint names. Configs are not in packages."""
    package = import_module("mmxspec_projects")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)


def _find_registered_classes(type_name: str) -> list[type]:
    """Return every class that `type_name` could refer to. `Registry.get` would import a name that it does not find."""
    scope, _, name = type_name.rpartition(".")
    if scope and scope not in SAFE_SCOPES:
        return []
    registries = []
    for root in MODELS, TASK_UTILS, TRANSFORMS:
        if scope:
            registries.append(root.children[scope])
        else:
            registries += [root, *(root.children[child] for child in SAFE_SCOPES)]
    return [registry.module_dict[name] for registry in registries if name in registry.module_dict]


def _is_safe_type(type_name: Any) -> bool:
    if not isinstance(type_name, str):
        return False
    if not _find_registered_classes(type_name):
        _import_shipped_projects()
    classes = _find_registered_classes(type_name)
    if not classes or not all(is_checkpoint_safe(cls) for cls in classes):
        return False
    # A registry that lacks the name, such as a transform's in place of a model's, imports a module of that name.
    module_spec = None if "." in type_name else find_spec(type_name)
    return module_spec is None or module_spec.origin is None


def _find_unsafe_values(node: Any, parent_key: Any = None) -> Iterator[str]:
    """Yield a description of each value in a config that could run or import code."""
    if isinstance(node, dict):
        if "_scope_" in node and node["_scope_"] not in SAFE_SCOPES:
            yield f"the scope {node['_scope_']}"
        if "type" in node:
            op_types = _OP_TYPES.get(parent_key)
            is_safe = node["type"] in op_types if op_types else _is_safe_type(node["type"])
            if not is_safe:
                yield str(node["type"])
        for key, value in node.items():
            yield from _find_unsafe_values(value, key)
    elif isinstance(node, list | tuple):
        if len(node) == 2 and node[0] in ("type", "_scope_"):  # `dict()` would turn such pairs into a config.
            yield str(node[1])
        for item in node:
            yield from _find_unsafe_values(item, parent_key)


def sanitize_config(config: Any, path: object) -> Any:
    """Return a copy of a stored config without its weight initialization, or raise if it names an unsafe type."""
    config = deepcopy(config)
    for node in iter_nested_dicts(config):
        node.pop("init_cfg", None)
        if "train_cfg" in node:  # Inference builds no assigner or sampler.
            node["train_cfg"] = None
        if node.get("pretrained"):
            node["pretrained"] = False if node["pretrained"] is True else None
        if "model_name" in node:  # An unresolved timm name would be looked up on the hub or in a directory.
            node.setdefault("architecture", node["model_name"])
    unsafe_value = next(_find_unsafe_values(config), None)
    if unsafe_value is not None:
        reason = f"names {unsafe_value[:80]}, which is not declared safe to build from a checkpoint"
        raise InputError(f"{reason}; if you trust the model, pass its --config", path)
    return config
