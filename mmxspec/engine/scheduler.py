from typing import Any

from mmengine.optim import OptimWrapper
from mmengine.optim.scheduler import _ParamScheduler
from mmengine.registry import PARAM_SCHEDULERS


def interpolate(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def compute_warmup_progress(iteration: int, warmup_epochs: float, epoch_length: int, max_iters: int) -> float:
    """Return a value from 0 to 1. The warm-up takes at most a fifth of the run."""
    warmup_iters = min(warmup_epochs * epoch_length, max_iters / 5)
    return min((iteration + 1) / max(warmup_iters, 1), 1)


@PARAM_SCHEDULERS.register_module()
class YOLO11Scheduler(_ParamScheduler):
    """A linear decay of the learning rate by epoch, after a warm-up of the learning rate and momentum by iteration.

    Args:
        optimizer, epoch_length, end: Passed by the runner. `end` is the number of epochs.
        final_lr_factor: The value that the decay approaches, as a fraction of the learning rate.
        warmup_epochs: The length of the warm-up, limited to a fifth of the run.
        warmup_bias_lr, warmup_momentum: The initial values for an optimizer with `momentum`, such as SGD.
    """

    def __init__(
        self,
        optimizer: OptimWrapper,
        epoch_length: int,
        end: int,
        final_lr_factor: float = 0.01,
        warmup_epochs: float = 3,
        warmup_bias_lr: float = 0.1,
        warmup_momentum: float = 0.8,
    ) -> None:
        self.epoch_length = epoch_length
        self.max_epochs = end
        self.final_lr_factor = final_lr_factor
        self.warmup_epochs = warmup_epochs
        self.warmup_bias_lr = warmup_bias_lr
        self.warmup_momentum = warmup_momentum
        super().__init__(optimizer, "lr", by_epoch=False)

    @classmethod
    def build_iter_from_epoch(cls, **kwargs: Any) -> "YOLO11Scheduler":
        """MMEngine passes `epoch_length` only to this method."""
        return cls(**kwargs)

    def step(self) -> None:
        self.last_step += 1
        self._update_groups()

    def _update_groups(self) -> None:
        max_iters = self.max_epochs * self.epoch_length
        progress = compute_warmup_progress(self.last_step, self.warmup_epochs, self.epoch_length, max_iters)
        epoch = min(self.last_step // self.epoch_length, self.max_epochs)
        decay = interpolate(1, self.final_lr_factor, epoch / self.max_epochs)
        for group in self.optimizer.param_groups:
            start_lr = 0.0
            if "momentum" in group:
                momentum = group.setdefault("initial_momentum", group["momentum"])
                group["momentum"] = interpolate(min(self.warmup_momentum, momentum), momentum, progress)
                start_lr = self.warmup_bias_lr * group.get("lr_mult", 1) if group.get("is_bias") else 0.0
            group["lr"] = interpolate(start_lr, group["initial_lr"] * decay, progress)
        self._last_value = [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """Progress is stored in epochs, so that a run can resume with another batch size."""
        return dict(finished_epochs=self.last_step // self.epoch_length)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_step = state_dict["finished_epochs"] * self.epoch_length
        self._update_groups()
