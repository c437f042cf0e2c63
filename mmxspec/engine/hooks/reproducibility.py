from typing import Any

import numpy as np
import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe


@HOOKS.register_module()
@cuda_graph_safe
class RepeatableEpochHook(Hook):
    """Reseeds PyTorch and synchronizes buffers, so that each epoch depends only on the last checkpoint."""

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx == 0:  # Not earlier: starting a loader draws from the generator, but only the first time.
            torch.manual_seed(
                int(np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0])
            )

    def after_train_epoch(self, runner: Runner) -> None:
        """DDP leaves each rank its own BN statistics, and only the first rank's are saved."""
        if runner.distributed:
            averages = [hook.ema_model for hook in runner.hooks if hasattr(hook, "ema_model")]
            for model in runner.detector, *averages:
                for buffer in model.buffers():
                    broadcast(buffer)
