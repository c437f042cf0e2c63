"""The config that evaluates a trained model."""

from copy import deepcopy
from pathlib import Path

from mmengine.config import Config

from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.checkpoint.model_spec import get_model_spec, merge_model_spec
from mmxspec.config.inheritance import inherit_data_settings, is_overridden
from mmxspec.config.loading import OVERRIDES_KEY
from mmxspec.config.resolution import set_shared
from mmxspec_core.inference.export_format import locate_export
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.inference.runtimes import Runtime, read_export_spec
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.run_paths import locate_checkpoint

_TRAINING_KEYS = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")


def read_model_spec(model: str | Path) -> tuple[Path, ModelSpec]:
    """Return the file and the spec of a checkpoint, a work directory or an export."""
    if path := locate_export(model):
        return path, read_export_spec(path)
    path = locate_checkpoint(model)
    return path, get_model_spec(read_checkpoint(path), path)


def _inherit_model_settings(cfg: Config, spec: ModelSpec, path: Path) -> None:
    if cfg.get("classes") and list(cfg.classes) != spec.classes and "classes" in cfg.get(OVERRIDES_KEY, ()):
        raise ConfigError(f"classes={cfg.classes}, but {path} has classes={spec.classes}, which cannot change")
    set_shared(cfg, "classes", spec.classes)
    set_shared(cfg, "img_size", cfg.img_size if is_overridden(cfg, "img_size") else spec.img_size)
    inherit_data_settings(cfg, spec, path)


def build_test_config(cfg: Config, model: str | Path) -> tuple[Config, Path, list[str]]:
    """Return the config that evaluates `model`, the model's file, and the differences between the two as messages."""
    cfg = deepcopy(cfg)
    path, spec = read_model_spec(model)
    spec, messages = merge_model_spec(spec, cfg)
    if cfg.get("classes") and list(cfg.classes) != spec.classes:
        messages.append(f"classes was {spec.classes}, is {cfg.classes} in the config; using the trained value")
    _inherit_model_settings(cfg, spec, path)
    if spec.model is None:
        for key in cfg.get(OVERRIDES_KEY, ()):
            if key.startswith("model.") and not key.startswith("model.test_cfg"):
                raise ConfigError(f"{key} cannot be changed in an export; only model.test_cfg can")
        Runtime(path).require_sizes(cfg.img_size, cfg.frame_size)
        cfg.model, cfg.load_from = dict(type="ExportedDetector", path=str(path), test_cfg=spec.test_cfg), None
    else:
        cfg.model, cfg.load_from = spec.model, str(path)
    for key in "val_dataloader", "test_dataloader":
        if cfg.get(key) and cfg.get("train_dataloader"):
            cfg[key].setdefault("batch_size", cfg.train_dataloader.batch_size)
    cfg.update(dict.fromkeys(_TRAINING_KEYS), resume=False)
    return cfg, path, messages
