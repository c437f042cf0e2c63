import math
from typing import Any

import torch
from mmengine.hooks import EMAHook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


@HOOKS.register_module()
@cuda_graph_safe
class YOLO11EMAHook(EMAHook):
    """Averages weights and BN statistics after each optimizer step, in one fused call.

    Args:
        decay: The limit of the decay, which rises as `decay * (1 - exp(-steps / ramp_steps))`.
        ramp_steps: Limited to a quarter of the run, since a short run would otherwise end before averaging began.
    """

    priority = "ABOVE_NORMAL"

    def __init__(self, decay: float = 0.9999, ramp_steps: int = 2000) -> None:
        super().__init__(update_buffers=True)
        self.decay = decay
        self.ramp_steps = ramp_steps

    def before_run(self, runner: Runner) -> None:
        if not hasattr(self, "ema_model"):  # MMEngine would discard the average when `test` follows `train`.
            super().before_run(runner)

    def before_train(self, runner: Runner) -> None:
        self._averages, self._sources = _list_float_tensors(self.ema_model.module), _list_float_tensors(self.src_model)
        self._step_count = int(self.ema_model.steps)
        total_steps = runner.max_iters / runner.optim_wrapper._accumulative_counts
        self._ramp_steps = min(self.ramp_steps, total_steps / 4)
        if self._step_count == 0:  # The average was copied before the weights were initialized.
            self.ema_model.module.load_state_dict(self.src_model.state_dict())

    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        if getattr(runner.optim_wrapper, "pending_batch_count", 0):
            return
        self._step_count += 1
        self.ema_model.steps.fill_(self._step_count)
        decay = self.decay * (1 - math.exp(-self._step_count / self._ramp_steps))
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        super().before_save_checkpoint(runner, checkpoint)
        if "optimizer" not in checkpoint:  # After the swap these are the raw weights, which only resuming needs.
            del checkpoint["ema_state_dict"]
