"""Rejecting mistyped keys, and standard settings that mmxspec cannot obey."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

from mmengine.config import Config
from torch.utils.data import DataLoader

from mmxspec.config.components import accepts_any_keyword, find_component, get_parameters
from mmxspec.config.errors import OWN_PACKAGES
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.text import format_suggestion

LOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")
SPLIT_KEYS = ("holdout", "train_list", "test_list", "exclude_list")
SHARED_KEYS = ("data_root", *SPLIT_KEYS, "classes", "img_size", "frame_size", "thermal_range", "homography")
"""Top-level keys that are passed to every dataset and transform with such a parameter and no value of its own."""

UNSUPPORTED_KEYS = {
    "activation_checkpointing": "set with_cp=True on an MMDetection backbone instead",
    "efficient_conv_bn_eval": "remove it; norm_eval and frozen_stages work without it",
    "data_preprocessor": "set model.data_preprocessor instead",
}
TOP_LEVEL_KEYS = (
    *LOADER_KEYS,
    *SHARED_KEYS,
    *UNSUPPORTED_KEYS,
    # MMEngine's
    *("model", "train_cfg", "val_cfg", "test_cfg", "val_evaluator", "test_evaluator"),
    *("optim_wrapper", "param_scheduler", "auto_scale_lr", "default_hooks", "custom_hooks", "custom_imports"),
    *("work_dir", "load_from", "resume", "launcher", "env_cfg", "randomness", "runner_type", "default_scope"),
    *("log_level", "log_processor", "visualizer", "experiment_name"),
    *("compile", "find_unused_parameters", "sync_bn", "model_wrapper_cfg"),
    # mmxspec's
    *("short_run", "pretrained_lr_factor", "cuda_graphs", "device", "stock_model", "stock_pretrained"),
)

_DATALOADER_KEYS = (*get_parameters(DataLoader), "num_batch_per_epoch", "disable_subprocess_warning")
_SECTION_KEYS: dict[str, Collection[str]] = {
    **dict.fromkeys(LOADER_KEYS, _DATALOADER_KEYS),
    "auto_scale_lr": ("enable", "base_batch_size"),
    "custom_imports": ("imports", "allow_failed_imports"),
    "env_cfg": ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"),
    "env_cfg.mp_cfg": ("mp_start_method", "opencv_num_threads"),
    "randomness": ("seed", "diff_rank_seed", "deterministic"),
    "short_run": ("max_steps", "replaces", "optimizer"),
    "optim_wrapper.paramwise_cfg": (
        *("custom_keys", "bypass_duplicate", "bias_lr_mult", "dcn_offset_lr_mult"),
        *("bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult", "flat_decay_mult"),
        *("decay_rate", "decay_type", "num_layers"),  # for MMDetection's layer decay constructor
    ),
}
# Keys that the runner removes before it builds the component.
_RUNNER_KEYS = ("constructor", "paramwise_cfg", "nominal_batch_size", "priority", "convert_to_iter_based", "by_epoch")
# Each upstream head reads its own keys from a model's train_cfg and test_cfg, so only typos of these can be found.
_HEAD_KEYS = (
    *("score_thr", "nms", "nms_pre", "max_per_img", "min_bbox_size", "multi_label", "mask_thr_binary"),
    *("assigner", "sampler", "allowed_border", "pos_weight", "rpn", "rpn_proposal", "rcnn"),
)
_TYPO_SIMILARITY = 0.8


def _raise_unknown_key(prefix: str, key: str, valid_keys: Iterable[str]) -> None:
    suggestion = format_suggestion(key, valid_keys).replace("mean ", f"mean {prefix}")
    raise ConfigError(f"unknown key {prefix}{key}{suggestion}")


def _check_keys(node: dict[str, Any], prefix: str, valid_keys: Collection[str]) -> None:
    for key in map(str, node):
        if key not in valid_keys:
            _raise_unknown_key(prefix, key, valid_keys)


def _check_typos(node: dict[str, Any], prefix: str, valid_keys: Collection[str]) -> None:
    """Reject a key that is nearly a valid one. A key like no other is left to the code that reads it."""
    for key in map(str, node):
        if key not in valid_keys and get_close_matches(key, valid_keys, cutoff=_TYPO_SIMILARITY):
            _raise_unknown_key(prefix, key, valid_keys)


def _check_arguments(node: dict[str, Any], path: str, component: Any) -> None:
    parameters = get_parameters(component)
    valid_keys = ["type", "_scope_", *parameters, *_RUNNER_KEYS]
    # A third-party class may pass its `**kwargs` to something other than its base class.
    if component.__module__.partition(".")[0] in OWN_PACKAGES and not accepts_any_keyword(component):
        _check_keys(node, f"{path}.", valid_keys)
    else:
        _check_typos(node, f"{path}.", valid_keys)
    for name, value in node.items():
        expected_type = parameters[name].annotation if name in parameters else None
        if isinstance(value, str) and expected_type in (bool, int, float):
            raise ConfigError(f"{path}.{name}={value!r}: expected a value of type {expected_type.__name__}")


def _check_node(node: Any, path: str) -> None:
    if isinstance(node, list | tuple):
        for index, item in enumerate(node):
            _check_node(item, f"{path}.{index}")
    if not isinstance(node, dict):
        return
    section = path.partition(".")[0]
    if path in _SECTION_KEYS:
        _check_keys(node, f"{path}.", _SECTION_KEYS[path])
    elif path.startswith("optim_wrapper.paramwise_cfg.custom_keys."):  # Other keys go to the parameter group.
        _check_typos(node, f"{path}.", ("lr_mult", "decay_mult"))
    elif section in LOADER_KEYS and path.endswith(".filter_cfg"):
        _check_keys(node, f"{path}.", ("filter_empty_gt", "min_size"))
    elif component := find_component(node, section):
        _check_arguments(node, path, component)
    elif "type" not in node and path.startswith(("model.train_cfg", "model.test_cfg")):
        _check_typos(node, f"{path}.", _HEAD_KEYS)
    for key, value in node.items():
        _check_node(value, f"{path}.{key}")


def _check_default_hooks(hooks: dict[str, Any]) -> None:
    typed_names = [name for name, hook in hooks.items() if not isinstance(hook, dict) or "type" in hook]
    for name in hooks.keys() - typed_names:
        raise ConfigError(f"default_hooks.{name} has no type{format_suggestion(name, typed_names)}")


def check_option_keys(cfg: Config, options: Iterable[str]) -> None:
    """Reject an override whose top-level key is neither a standard one nor a variable of the config."""
    valid_keys = [*TOP_LEVEL_KEYS, *cfg.keys()]
    for option in options:
        key, dot, rest = option.partition(".")
        if key not in valid_keys:
            suggestion = format_suggestion(key, valid_keys).replace("?", f"{dot}{rest}?")
            raise ConfigError(f"unknown key {option}{suggestion}")


def validate_config(cfg: Config) -> None:
    for key, advice in UNSUPPORTED_KEYS.items():
        if cfg.get(key):
            raise ConfigError(f"the top-level key {key} is not supported; {advice}")
    # A config may define variables of its own, such as val_dataloader_night or my_classes.
    variables = {key for key in cfg if any(f"{name}_" in key or f"_{name}" in key for name in TOP_LEVEL_KEYS)}
    for key in set(cfg) - variables - set(TOP_LEVEL_KEYS):
        if not key[-1].isdigit() and get_close_matches(key, TOP_LEVEL_KEYS, cutoff=0.87):
            _raise_unknown_key("", key, TOP_LEVEL_KEYS)
    _check_default_hooks(cfg.get("default_hooks") or {})
    for key in TOP_LEVEL_KEYS:
        _check_node(cfg.get(key), key)
