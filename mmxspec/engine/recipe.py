"""Fitting the optimizer to the length and the batch size of a run."""

from copy import deepcopy
from typing import Any

from mmxspec.config.components import is_component_of
from mmxspec.engine.optim import YOLO11OptimWrapper

_ACCUMULATION_WARMUP_EPOCHS = 3


def fit_optimizer(
    optim_wrapper: dict[str, Any], short_run: dict[str, Any] | None, pair_count: int, epochs: int, batch_size: int
) -> tuple[dict[str, Any], str | None]:
    """Return the `optim_wrapper` config to build, and a message to log if it is the one for short runs.

    `batch_size` counts all ranks. `nominal_batch_size` becomes the number of batches to accumulate for each step.
    A `short_run` that names no optimizer keeps the config's, and only turns the accumulation off.
    """
    fitted = deepcopy(optim_wrapper)
    nominal_batch_size = fitted.pop("nominal_batch_size", None)
    optimizer = fitted["optimizer"]
    # An optimizer that differs from the one to replace is the user's own choice.
    if short_run and optimizer == short_run.get("replaces", optimizer):
        step_count = pair_count * epochs // max(nominal_batch_size or 0, batch_size)
        if step_count < short_run["max_steps"]:
            fitted["optimizer"] = replacement = deepcopy(short_run.get("optimizer", optimizer))
            subject = "it" if replacement == optimizer else f"{replacement['type']} (lr {replacement['lr']})"
            return fitted, (
                f"Short run: {optimizer['type']} would take {step_count:,} steps, fewer than "
                f"{short_run['max_steps']:,}, so {subject} steps on every batch. "
                "To keep the config's recipe: --cfg-options short_run=None"
            )
    if nominal_batch_size and "accumulative_counts" not in fitted:
        fitted["accumulative_counts"] = max(round(nominal_batch_size / batch_size), 1)
        if is_component_of(fitted, "optim_wrapper", YOLO11OptimWrapper):
            fitted.setdefault("accumulation_warmup_epochs", _ACCUMULATION_WARMUP_EPOCHS)
        if "weight_decay" in optimizer:
            optimizer["weight_decay"] *= batch_size * fitted["accumulative_counts"] / nominal_batch_size
    return fitted, None


def compute_lr_scale(
    optim_wrapper: dict[str, Any], fitted: dict[str, Any], batch_size: int, base_batch_size: int
) -> float:
    """Return the factor of the linear scaling rule: the pairs in a step, over those at `base_batch_size`.

    Accumulating to `nominal_batch_size` already keeps that number nearly constant.
    """
    if fitted.get("accumulative_counts") == optim_wrapper.get("accumulative_counts"):
        return batch_size / base_batch_size
    base_count = max(round(optim_wrapper["nominal_batch_size"] / base_batch_size), 1)
    return batch_size * fitted["accumulative_counts"] / (base_batch_size * base_count)
