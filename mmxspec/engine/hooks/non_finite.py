import math
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe, weight_neutral
from mmxspec.engine.logging import log_message
from mmxspec_core.utils.errors import InputError


@HOOKS.register_module()
@cuda_graph_safe
@weight_neutral
class NonFiniteHook(Hook):
    """Restores the BN statistics after a batch with a non-finite loss, and stops a run that keeps having them.

    `YOLO11OptimWrapper` skips the step itself.

    Args:
        patience: The number of consecutive such batches, or steps with non-finite gradients, that stops the run.
    """

    priority = "HIGH"  # after the losses are logged, before the weights are averaged

    def __init__(self, patience: int = 3) -> None:
        self.max_consecutive_count = patience
        self._consecutive_count = 0

    def before_train(self, runner: Runner) -> None:
        self._buffers = [buffer for buffer in runner.model.buffers() if buffer.is_floating_point()]
        self._backup = [buffer.clone() for buffer in self._buffers]

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._buffers:
            torch._foreach_copy_(self._backup, self._buffers)

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Any]) -> None:
        values = {name: runner.message_hub.get_scalar(f"train/{name}").current() for name in outputs if name != "loss"}
        non_finite_names = ", ".join(name for name, value in values.items() if not math.isfinite(value))
        self._consecutive_count = self._consecutive_count + 1 if non_finite_names else 0
        if non_finite_names and self._buffers:
            torch._foreach_copy_(self._buffers, self._backup)
        position = f"epoch {runner.epoch + 1}, batch {batch_idx + 1}"
        skip_count = getattr(runner.optim_wrapper, "consecutive_skip_count", 0)
        if max(self._consecutive_count, skip_count) >= self.max_consecutive_count:
            raise InputError(
                f"{non_finite_names or 'the gradient'} stayed non-finite, {self.max_consecutive_count} times in a row, "
                f"at {position}. The saved checkpoints are valid; try a lower learning rate or "
                f"optim_wrapper.precision=fp32. The batch: {', '.join(data_batch.get('files', ['unknown']))}"
            )
        if non_finite_names:
            log_message(f"Skipped {position}: {non_finite_names} not finite")
