"""The `ModelSpec` of a checkpoint."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config

from mmxspec.checkpoint.format import Checkpoint
from mmxspec.checkpoint.local_paths import REMOVED_PATH
from mmxspec.config.comparison import find_differences
from mmxspec.config.loading import OVERRIDES_KEY, list_shipped_configs, read_config_file
from mmxspec.config.resolution import get_class_channels, set_class_channels, set_num_classes
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.config.validation import SHARED_KEYS, SPLIT_KEYS
from mmxspec.models.detectors.pair_detector import TRAINING_ONLY
from mmxspec_core.imaging.padding import check_img_size
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.errors import ConfigError, InputError, summarize_error
from mmxspec_core.utils.nested import iter_nested_dicts

SIGNATURES_KEY = "train_signatures"
"""The optional key of a checkpoint that holds `ModelSpec.train_signatures`, as uint8 tensors."""


def _find_standalone_modalities(config: dict[str, Any]) -> list[str]:
    modality = config["model"].get("data_preprocessor", {}).get("modality")
    if modality in ("rgb", "ir"):
        return ["visible" if modality == "rgb" else "infrared"]
    corruptions = set()
    for transform in iter_nested_dicts(config.get("train_dataloader")):
        if isinstance(transform.get("faults"), dict):
            corruptions |= {name for name, prob in transform["faults"].items() if prob}
    required_corruptions = {"visible": "infrared_black", "infrared": "visible_black"}
    return [modality for modality, corruption in required_corruptions.items() if corruption in corruptions]


def _find_test_pipeline(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the first pipeline of the test or val dataset, which may be inside a dataset wrapper."""
    for dataset in iter_nested_dicts([config.get("test_dataloader"), config.get("val_dataloader")]):
        if "pipeline" in dataset:
            return dataset["pipeline"]
    return [dict(type=name) for name in ("LoadPair", "PairLetterbox", "PackPair")]


def get_model_spec(checkpoint: Checkpoint, path: object) -> ModelSpec:
    """Describe a checkpoint from `read_checkpoint`. The spec's configs are untrusted, like the file."""
    config = checkpoint["config"]
    try:
        fields = dict(
            classes=checkpoint["classes"],
            img_size=config["img_size"],
            frame_size=config.get("frame_size"),
            thermal_range=config.get("thermal_range") or "auto",
            homography=config.get("homography"),
            standalone_modalities=_find_standalone_modalities(config),
            test_cfg=config["model"].get("test_cfg") or {},
            model={key: value for key, value in config["model"].items() if key not in TRAINING_ONLY},
            pipeline=_find_test_pipeline(config),
            default_scope=config.get("default_scope"),
            training_data={
                key: config.get(key) for key in ("data_root", *SPLIT_KEYS) if config.get(key) != REMOVED_PATH
            }
            | dict(fingerprint=checkpoint["meta"].get("data")),
            train_signatures=[tensor.numpy().tobytes() for tensor in checkpoint.get(SIGNATURES_KEY, ())],
        )
        check_img_size(fields["img_size"])
        return msgspec.convert(fields, ModelSpec)
    except (AttributeError, KeyError, TypeError, RuntimeError, ConfigError, msgspec.ValidationError) as error:
        raise InputError(f"has an invalid config ({summarize_error(error)})", path) from error


def _is_inert(key: str, value: Any) -> bool:
    """Whether a value from an untrusted file can be passed to a trusted class: it is no path, URL or class name."""
    if isinstance(value, str):
        return value.isidentifier() and (".test_cfg." in key or not key.endswith((".type", "._scope_", ".pretrained")))
    if isinstance(value, list | tuple):
        return all(_is_inert(key, item) for item in value)
    return value is None or isinstance(value, int | float)


def _restore_stored_values(node: Any, stored: Any, shipped: Any, key: str, overridden_keys: list[str]) -> None:
    """In `node`, replace each value that is only a shipped config's default with the stored one."""
    if not all(isinstance(item, dict) for item in (node, stored, shipped)):
        return
    if node.get("type") != stored.get("type") and ".test_cfg" not in key:
        return
    for name, stored_value in stored.items():
        child_key = f"{key}.{name}"
        if child_key in overridden_keys:
            continue
        if isinstance(stored_value, dict):
            _restore_stored_values(node.get(name), stored_value, shipped.get(name), child_key, overridden_keys)
        elif node.get(name) == shipped.get(name) and _is_inert(child_key, stored_value):
            node[name] = stored_value


def _get_model_config(cfg: Config, spec: ModelSpec) -> dict[str, Any]:
    """Return the model of `cfg`, with what training took from the data and from a pretrained file."""
    cfg = deepcopy(cfg)
    adapt_upstream_model(cfg)
    model = {key: value for key, value in cfg.to_dict()["model"].items() if key not in TRAINING_ONLY}
    set_num_classes(model, spec.classes)
    set_class_channels(model, get_class_channels(spec.model))
    return model


def _describe_model_changes(stored: dict[str, Any], model: dict[str, Any]) -> list[str]:
    training_names = ("train_cfg", "init_cfg", "loss_cls", "loss_bbox", "loss_dfl")
    return [difference.describe() for difference in find_differences("model", stored, model, training_names)]


def merge_model_spec(spec: ModelSpec, cfg: Config) -> tuple[ModelSpec, list[str]]:
    """Return `spec` with the model and test pipeline of `cfg`, and a message for each setting in which they differ.

    What the user wrote, in a config file or an override, is obeyed. The defaults of a shipped config give way to the
    values that the model was trained with.
    """
    stored = spec.model or dict(test_cfg=spec.test_cfg)
    model = _get_model_config(cfg, spec)
    if spec.model is None:  # An export's network is fixed.
        model = dict(test_cfg=model.get("test_cfg") or {})
    conflicts = _describe_model_changes(stored, model)
    path = Path(cfg.filename or "")
    if conflicts and path.resolve() in map(Path.resolve, list_shipped_configs().values()):
        shipped = _get_model_config(read_config_file(path), spec)
        _restore_stored_values(model, stored, shipped, "model", cfg.get(OVERRIDES_KEY, []))
    changes = _describe_model_changes(stored, model)
    messages = [
        f"{conflict} in the config; using the trained value" for conflict in conflicts if conflict not in changes
    ]
    messages += [f"{change} in the config; using the config's value" for change in changes]

    test_cfg = model.get("test_cfg") or {}
    if spec.model is None:
        return msgspec.structs.replace(spec, test_cfg=test_cfg), messages
    pipeline = _find_test_pipeline(cfg.to_dict())
    for difference in find_differences("test_dataloader.dataset.pipeline", spec.pipeline, pipeline, SHARED_KEYS):
        messages.append(f"{difference.describe()} in the config; using the config's value")
    fields = dict(model=model, test_cfg=test_cfg, pipeline=pipeline, default_scope=cfg.get("default_scope"))
    return msgspec.structs.replace(spec, **fields), messages
