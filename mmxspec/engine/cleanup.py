"""Releasing a runner's resources however its run ends, and explaining the failures that a user can fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.hooks import LoggerHook
from mmengine.runner import BaseLoop, Runner

from mmxspec.config.errors import wrap_disk_errors
from mmxspec.engine.hooks.progress import ProgressHook
from mmxspec_core.utils.errors import InputError

# PyTorch raises a plain RuntimeError for these, so only its text identifies them.
_WORKER_DIED = re.compile("DataLoader worker .*(killed|exited)|allocate shared memory")
_CPU_OUT_OF_MEMORY = "can't allocate memory"


def _close_runner(runner: Runner, is_finished: bool) -> None:
    for hook in runner.hooks:
        if isinstance(hook, ProgressHook):
            hook.close()
    for loop in runner._train_loop, runner._val_loop, runner._test_loop:
        if isinstance(loop, BaseLoop) and hasattr(loop.dataloader._iterator, "_shutdown_workers"):
            loop.dataloader._iterator._shutdown_workers()  # Persistent workers would live as long as the process.
    # LoggerHook closes the visualizer at the end of a finished run.
    if not (is_finished and any(isinstance(hook, LoggerHook) for hook in runner.hooks)):
        runner.visualizer.close()


@contextmanager
def close_runner_on_exit(runner: Runner, batch_size: int) -> Iterator[None]:
    is_finished = False
    try:
        with wrap_disk_errors(runner.work_dir):
            yield
        is_finished = True
    except (RuntimeError, MemoryError) as error:
        if _WORKER_DIED.search(str(error)):
            raise InputError(
                "a data loader worker died, most likely out of memory or shared memory; raise Docker's --shm-size, "
                "or lower train_dataloader.num_workers"
            ) from error
        if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or _CPU_OUT_OF_MEMORY in str(error)):
            raise
        advice = f"--batch-size {batch_size // 2}" if batch_size > 1 else "a smaller --img-size"
        raise InputError(f"out of memory at a batch size of {batch_size}; try {advice}") from error
    finally:
        _close_runner(runner, is_finished)
