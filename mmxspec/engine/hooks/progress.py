import math
import time
from collections import defaultdict
from datetime import timedelta
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from mmyolo.models.detectors import YOLODetector
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from torch import Tensor

from mmxspec.capabilities import cuda_graph_safe, weight_neutral
from mmxspec.engine.logging import log_message
from mmxspec.engine.machine import get_device_name
from mmxspec_core.evaluation.coco import AP, AP50
from mmxspec_core.utils.console import console
from mmxspec_core.utils.text import format_count


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def _abbreviate_loss_name(loss: str) -> str:
    return "_".join(word[:4] for word in loss.split("_")[1:])


@HOOKS.register_module()
@cuda_graph_safe
@weight_neutral
class ProgressHook(Hook):
    """A live bar on a terminal, and a permanent line for each epoch and each validation.

    Losses are means for each image. They are kept, with the AP, as `history` in the message hub.
    """

    def __init__(self) -> None:
        columns = (
            TextColumn("{task.description}"),
            BarColumn(12),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}"),
        )
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("", note="")

    def _start_bar(self, title: str, total: int) -> None:
        self._bar.reset(self._task, description=title, total=total, note="")
        self._bar.start()

    def close(self) -> None:
        """Stop the progress bar; an interrupted run must call this itself."""
        if not self._bar.disable:
            self._bar.stop()

    @master_only
    def before_train(self, runner: Runner) -> None:
        wrapper, loader = runner.optim_wrapper, runner.train_dataloader
        device_name = get_device_name(next(runner.model.parameters()).device)
        log_message(
            f"Training on {format_count(len(loader.dataset), 'pair')} of {', '.join(runner.cfg.classes)}: "
            f"{format_count(runner.max_epochs, 'epoch')}, {runner.cfg.get('img_size')} px, "
            f"batch {loader.batch_sampler.batch_size}, {type(wrapper.optimizer).__name__}, seed {runner.seed}\n"
            f"{device_name}, {str(getattr(wrapper, 'dtype', torch.float32)).removeprefix('torch.')}, "
            f"{format_count(torch.get_num_threads(), 'thread')}, {format_count(loader.num_workers, 'loader worker')}; "
            f"saving to {runner.work_dir}"
        )
        self._start_time, self._start_iter = time.monotonic(), runner.iter
        self._history = runner.message_hub.get_info("history") or []
        runner.message_hub.update_info("history", self._history)

    @master_only
    def before_train_epoch(self, runner: Runner) -> None:
        self._epoch_time, self._pair_count = time.monotonic(), 0
        self._loss_sums: dict[str, float] = defaultdict(float)
        self._title = f"epoch {runner.epoch + 1:>{len(str(runner.max_epochs))}}/{runner.max_epochs}"
        self._start_bar(self._title, len(runner.train_dataloader))

    @master_only
    def after_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Tensor]) -> None:
        self._pair_count += len(data_batch["inputs"]) * runner.world_size
        # A YOLO detector's losses are sums over the batch, and those of other detectors are means.
        factor = 1 if isinstance(runner.detector, YOLODetector) else len(data_batch["inputs"]) * runner.world_size
        for name in outputs:
            value = runner.message_hub.get_scalar(f"train/{name}").current()  # already a number there
            if name.startswith("loss_"):
                self._loss_sums[name] += value * factor if math.isfinite(value) else 0
        self._bar.update(self._task, advance=1, note=self._format_status(runner, runner.iter + 1))

    def _format_status(self, runner: Runner, finished_iters: int) -> str:
        remaining_seconds = (
            (time.monotonic() - self._start_time)
            / (finished_iters - self._start_iter)
            * (runner.max_iters - finished_iters)
        )
        losses = " ".join(
            f"{_abbreviate_loss_name(name)} {total / self._pair_count:.2f}" for name, total in self._loss_sums.items()
        )
        return f"{losses}  {_format_duration(remaining_seconds)} left"

    @master_only
    def after_train_epoch(self, runner: Runner) -> None:
        self.close()
        rate = self._pair_count / (time.monotonic() - self._epoch_time)
        means = {name: total / self._pair_count for name, total in self._loss_sums.items()}
        self._history.append({"epoch": runner.epoch + 1, "pairs_per_second": rate, **means})
        log_message(f"{self._title}  {rate:.1f} pairs/s  {self._format_status(runner, runner.iter)}")

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        self._start_bar("validating", len(runner.val_dataloader))

    @master_only
    def before_test_epoch(self, runner: Runner) -> None:
        self._start_bar("testing", len(runner.test_dataloader))

    def after_val_iter(self, runner: Runner, **_: Any) -> None:
        self._bar.advance(self._task)

    after_test_iter = after_val_iter

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        self.close()
        if AP in metrics:
            if history := runner.message_hub.get_info("history"):
                history[-1].update({AP50: metrics[AP50], AP: metrics[AP]})
            miss_rate = f"  miss rate {metrics['miss_rate/all']:.2f}%" if "miss_rate/all" in metrics else ""
            log_message(f"  validation: AP50 {100 * metrics[AP50]:.1f}  AP {100 * metrics[AP]:.1f}{miss_rate}")

    def after_test_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        self.close()
