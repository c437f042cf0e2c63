"""Checking that a config describes the same run as a stored one."""

from collections.abc import Sequence
from typing import Any

from mmengine import hooks

from mmxspec.capabilities import is_weight_neutral, weight_neutral
from mmxspec.checkpoint.format import Checkpoint, to_plain_data
from mmxspec.checkpoint.local_paths import restore_local_paths
from mmxspec.config.comparison import find_differences, get_nested
from mmxspec.config.components import find_component
from mmxspec_core.utils.errors import InputError

# The batch size, the workers, the precision and the location of the data may change with the machine.
_TRAINING_KEYS = (
    *("classes", "img_size", "holdout", "thermal_range", "homography", "model", "sync_bn"),
    *("train_cfg.max_epochs", "optim_wrapper", "param_scheduler", "auto_scale_lr", "short_run", "pretrained_lr_factor"),
    *("train_dataloader.dataset", "train_dataloader.sampler", "default_hooks", "custom_hooks"),
)
_MACHINE_SPECIFIC_NAMES = ("data_root", "train_list", "test_list", "exclude_list", "cache_gib", "precision")
_MAX_DIFFERENCES_SHOWN = 3

for _upstream_hook in (
    *(hooks.CheckpointHook, hooks.LoggerHook, hooks.IterTimerHook, hooks.RuntimeInfoHook, hooks.ProfilerHook),
    *(hooks.EmptyCacheHook, hooks.EarlyStoppingHook),
):
    weight_neutral(_upstream_hook)


def _drop_weight_neutral(node: Any, section: str) -> Any:
    """Remove the components that do not affect the trained weights, such as a logger."""

    def is_kept(item: Any) -> bool:
        return not is_weight_neutral(find_component(item, section))

    if isinstance(node, dict):
        return {key: _drop_weight_neutral(value, section) for key, value in node.items() if is_kept(value)}
    if isinstance(node, list | tuple):
        return [_drop_weight_neutral(item, section) for item in node if is_kept(item)]
    return node


def _normalize(config: dict[str, Any]) -> dict[str, Any]:
    """Give equivalent ways to write a recipe one form."""
    config = {key: _drop_weight_neutral(value, key) for key, value in to_plain_data(config).items()}
    config["default_hooks"] = {
        "param_scheduler": dict(type="ParamSchedulerHook"),
        "sampler_seed": dict(type="DistSamplerSeedHook"),
        **(config.get("default_hooks") or {}),
    }
    if "detector_type" in config["model"]:  # `FusionLossDetector` is chosen from the fusion, which is compared too.
        config["model"]["type"] = config["model"].pop("detector_type")
    config["custom_hooks"] = config.get("custom_hooks") or []
    if isinstance(config.get("param_scheduler"), list) and len(config["param_scheduler"]) == 1:
        config["param_scheduler"] = config["param_scheduler"][0]
    if not get_nested(config, "auto_scale_lr.enable"):
        config["auto_scale_lr"] = None
    optimizer = get_nested(config, "optim_wrapper.optimizer") or {}
    if optimizer.get("type") == "AutoSGD" and optimizer != get_nested(config, "short_run.replaces"):
        optimizer["type"] = "SGD"
    return config


def describe_changes(stored: dict[str, Any], current: dict[str, Any], extra_keys: Sequence[str] = ()) -> str:
    """Describe how two runs differ in what affects their weights, or return an empty string.

    Args:
        stored, current: Each has its resolved `config`, and the fingerprint of its train `data`.
        extra_keys: Further dotted config keys that must match.
    """
    differences = list(find_differences("train data", stored.get("data"), current["data"]))
    configs = _normalize(stored["config"]), _normalize(current["config"])
    for key in (*_TRAINING_KEYS, *extra_keys):
        stored_value, current_value = (get_nested(config, key) for config in configs)
        differences += find_differences(key, stored_value, current_value, _MACHINE_SPECIFIC_NAMES)
    descriptions = list(dict.fromkeys(difference.describe() for difference in differences))
    if len(descriptions) > _MAX_DIFFERENCES_SHOWN:
        descriptions[_MAX_DIFFERENCES_SHOWN:] = [f"and {len(descriptions) - _MAX_DIFFERENCES_SHOWN} more"]
    return "; ".join(descriptions)


def check_same_run(checkpoint: Checkpoint, config: dict[str, Any], fingerprint: Any, path: object) -> None:
    stored = dict(
        config=restore_local_paths(checkpoint["config"], to_plain_data(config)), data=checkpoint["meta"].get("data")
    )
    changes = describe_changes(stored, dict(config=config, data=fingerprint))
    stored_seed, seed = checkpoint["meta"].get("seed"), get_nested(config, "randomness.seed")
    if not changes and seed not in (None, stored_seed):
        changes = f"randomness.seed was {stored_seed}, is {seed}"
    if changes:
        raise InputError(f"belongs to another run, so it cannot be resumed: {changes}", path)
