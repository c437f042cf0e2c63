"""Adapting a config to an MMDetection or MMYOLO detector, or to a third-party backbone."""

from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import FUNCTIONS, TRANSFORMS
from mmyolo.models.dense_heads import YOLOv5Head

from mmxspec.datasets import PairLetterbox, pair_collate
from mmxspec.models import PairDataPreprocessor, PairDetector, TimmBackbone, TwoStreamBackbone
from mmxspec.models.backbones.timm_backbone import resolve_timm_config
from mmxspec.models.introspection import find_model_class, is_subclass
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.nested import iter_nested_dicts

_NORMALIZATION_KEYS = ("mean", "std", "bgr_to_rgb")
_IMAGENET_NORMALIZATION = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)


def _find_class(cfg: Config, module_cfg: Any) -> Any:
    return find_model_class(module_cfg, cfg.model.get("_scope_", cfg.get("default_scope")))


def _load_upstream_model(name: str, pretrained: bool) -> dict[str, Any]:
    path, scope = Config._get_cfg_path(name, "")
    model = Config.fromfile(path, import_custom_modules=False).to_dict()["model"]
    if scope:
        model["_scope_"] = scope
    preprocessor = model.get("data_preprocessor", {})
    normalization = {key: preprocessor[key] for key in _NORMALIZATION_KEYS if key in preprocessor}
    model["data_preprocessor"] = dict(type="PairDataPreprocessor", **normalization)
    if pretrained:
        return model
    for module in iter_nested_dicts(model):
        if isinstance(module.get("init_cfg"), dict) and module["init_cfg"].get("type") == "Pretrained":
            module["init_cfg"] = None
            # Randomly initialized layers must not be frozen.
            if "frozen_stages" in module:
                module["frozen_stages"] = -1
            if "norm_eval" in module:
                module["norm_eval"] = False
    return model


def _expand_stock_model(cfg: Config) -> None:
    """Load the model that `stock_model` names, give it two streams, and merge the config's own `model` into it."""
    name = cfg.pop("stock_model", None)
    if not name:
        return
    model = _load_upstream_model(name, cfg.pop("stock_pretrained", False))
    model["backbone"] = dict(type="TwoStreamBackbone", backbone=model["backbone"])
    merged = ConfigDict(Config._merge_a_into_b(cfg.get("model", {}), ConfigDict(model)))
    merged.backbone.setdefault("fusion", dict(type="SumFusion"))
    cfg.model = merged


def _enable_fusion_losses(cfg: Config) -> None:
    """Upstream detectors compute only the losses of their heads."""
    model = cfg.model
    if "detector_type" in model or is_subclass(_find_class(cfg, model), PairDetector):
        return
    if not is_subclass(_find_class(cfg, model.get("backbone")), TwoStreamBackbone):
        return
    fusion = model.backbone.get("fusion")
    fusion_cfgs = fusion if isinstance(fusion, list | tuple) else [fusion]
    if any(hasattr(_find_class(cfg, fusion_cfg), "loss") for fusion_cfg in fusion_cfgs):
        model.detector_type = model.type
        model.type = "FusionLossDetector"


def _set_pretrained_normalization(cfg: Config) -> None:
    """Give the preprocessor the normalization that the backbone's pretrained weights expect, unless it has one."""
    backbone = cfg.model.get("backbone")
    if is_subclass(_find_class(cfg, backbone), TwoStreamBackbone):
        backbone = backbone.get("backbone")
    backbone_class = _find_class(cfg, backbone)
    if backbone_class is None:
        return
    expected = getattr(backbone_class, "pretrained_normalization", None)
    inits = [init for init in iter_nested_dicts(backbone.get("init_cfg")) if init.get("type") == "Pretrained"]
    checkpoint = inits[0].get("checkpoint") if inits else backbone.get("pretrained")
    if is_subclass(backbone_class, TimmBackbone):
        if "architecture" in backbone:  # It is already resolved, and may come from a checkpoint.
            return
        expected = resolve_timm_config(backbone)
    elif str(checkpoint).startswith("torchvision://"):
        expected = _IMAGENET_NORMALIZATION

    preprocessor = cfg.model.get("data_preprocessor")
    if not checkpoint or not is_subclass(_find_class(cfg, preprocessor), PairDataPreprocessor):
        return
    if any(key in preprocessor for key in _NORMALIZATION_KEYS):
        return
    if expected is None:
        imagenet = ", ".join(f"{key}={value}" for key, value in _IMAGENET_NORMALIZATION.items())
        raise ConfigError(
            f"the backbone loads {checkpoint}, but model.data_preprocessor does not set the normalization that those "
            f"weights expect; set {imagenet} for most ImageNet weights, or bgr_to_rgb=False for BGR from 0 to 1"
        )
    preprocessor.update(expected)


def _fit_pipelines_to_detector(cfg: Config) -> None:
    """Choose the target format and the padding from what the detector class or its head class declares.

    Upstream heads take data samples rather than padded `Targets`, and MMDetection's do not subtract the top and left
    padding from their boxes.
    """
    head_class = _find_class(cfg, cfg.model.get("bbox_head"))
    classes = _find_class(cfg, cfg.model), head_class
    accepts_padded_targets = any(getattr(cls, "accepts_padded_targets", False) for cls in classes)
    accepts_centered_padding = any(getattr(cls, "accepts_centered_padding", False) for cls in classes)
    if not any(classes):  # Building the model reports the unknown type.
        return
    for split in "train", "val", "test":
        loader_key = f"{split}_dataloader"
        for part in iter_nested_dicts(cfg.get(loader_key)):
            name = part.get("type")
            if not isinstance(name, str):
                continue
            if FUNCTIONS.module_dict.get(name) is pair_collate:
                if not accepts_padded_targets and part.setdefault("training", False):
                    raise ConfigError(
                        f"{loader_key}.collate_fn.training=True, but {cfg.model.type} does not declare "
                        "accepts_padded_targets; remove the setting"
                    )
                if split == "train":
                    part.setdefault("training", True)
            elif is_subclass(TRANSFORMS.module_dict.get(name), PairLetterbox) and not accepts_centered_padding:
                is_centered = part.setdefault("centred", False)
                if is_centered and split != "train" and not is_subclass(head_class, YOLOv5Head):
                    raise ConfigError(
                        f"{loader_key}: {name} has centred=True, but {cfg.model.type} does not declare "
                        "accepts_centered_padding, so its boxes would be shifted; remove the setting"
                    )


def adapt_upstream_model(cfg: Config) -> None:
    """Adapt `cfg` in place. A second call changes nothing."""
    _expand_stock_model(cfg)
    if not isinstance(cfg.get("model"), dict):
        return
    _enable_fusion_losses(cfg)
    _set_pretrained_normalization(cfg)
    _fit_pipelines_to_detector(cfg)
