"""Upgrading a resolved config: the one in a checkpoint or in `run.json`, or the file saved in a work directory."""

from typing import Any

from mmxspec_core.inference.postprocessing import drop_unsupported_keys
from mmxspec_core.utils.nested import iter_nested_dicts


def _pin_default_normalization(model: dict[str, Any]) -> None:
    """Format 1 scaled BGR to 0..1 even for a pretrained backbone, whose normalization is now the default."""
    preprocessor = model.get("data_preprocessor") or {}
    modules = iter_nested_dicts(model.get("backbone"))
    is_pretrained = any(module.get("type") == "Pretrained" or module.get("pretrained") for module in modules)
    if is_pretrained and preprocessor.keys().isdisjoint(["mean", "std"]):
        preprocessor.setdefault("bgr_to_rgb", False)


def _upgrade_from_format_1(config: dict[str, Any]) -> None:
    hooks = config.get("default_hooks") or {}
    if (hooks.get("compile") or {}).get("type") == "CompileHook":
        del hooks["compile"]
        config["compile"] = True

    # A saved file has no version number; this hook identifies format 1.
    if (hooks.get("param_scheduler") or {}).get("type") != "YOLO11ScheduleHook":
        return
    schedule = hooks.pop("param_scheduler")
    model = config.get("model") or {}
    _pin_default_normalization(model)
    if model.get("type") == "PairDetector" and model.get("test_cfg"):
        model["test_cfg"] = drop_unsupported_keys(model["test_cfg"])
    optim_wrapper = config.get("optim_wrapper")
    if not optim_wrapper:
        return
    # The hook overwrote any param_scheduler, so the run was trained with the hook's schedule.
    config["param_scheduler"] = {**schedule, "type": "YOLO11Scheduler"}
    if optim_wrapper.get("type") == "YOLO11OptimWrapper" and schedule.get("warmup_epochs", 3) != 3:
        optim_wrapper["accumulation_warmup_epochs"] = schedule["warmup_epochs"]

    sampler = config["train_dataloader"].get("sampler") or {}
    if sampler.get("type") == "DefaultSampler":
        sampler["type"] = "PairSampler"

    # SGD with exactly the values of short_run.replaces was replaced in a short run.
    replaced = (config.get("short_run") or {}).get("replaces") or {}
    if replaced.get("type") == "SGD":
        if optim_wrapper.get("optimizer") == replaced:
            optim_wrapper["optimizer"]["type"] = "AutoSGD"
        replaced["type"] = "AutoSGD"


def upgrade_config(config: dict[str, Any]) -> None:
    """Upgrade `config` in place. A current one is unchanged."""
    _upgrade_from_format_1(config)
