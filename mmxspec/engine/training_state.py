"""Collecting a runner's state into a checkpoint, and restoring it."""

import platform
import time
from importlib.metadata import version
from typing import Any

import torch
from mmengine.runner import Runner

from mmxspec.checkpoint.format import Checkpoint
from mmxspec.datasets.wrappers import get_dataset_fingerprint
from mmxspec.engine.machine import get_device_name
from mmxspec.engine.scheduler import YOLO11Scheduler
from mmxspec_core.utils.errors import InputError

_STORED_RUNTIME_INFO = ("best", "history")
_RECORDED_PACKAGES = ("mmxspec", "torch", "torchvision", "mmengine", "mmdet", "mmyolo", "numpy")


def collect_provenance(runner: Runner) -> dict[str, Any]:
    """Return what it takes, with the config, to reproduce the run."""
    return dict(
        seed=runner.seed,
        data=get_dataset_fingerprint(runner.train_dataloader.dataset),
        versions={"python": platform.python_version(), **{name: version(name) for name in _RECORDED_PACKAGES}},
        device=get_device_name(runner.device),
        processes=runner.world_size,
        threads=torch.get_num_threads(),
    )


def collect_checkpoint(runner: Runner, save_optimizer: bool) -> Checkpoint:
    runtime_info = runner.message_hub.runtime_info
    checkpoint: Checkpoint = dict(
        classes=list(runner.cfg.classes),
        config=runner.cfg.to_dict(),
        meta=dict(
            epoch=runner.epoch,
            iter=runner.iter,
            time=time.strftime("%Y%m%d_%H%M%S"),
            dataset_meta=runner.train_dataloader.dataset.metainfo,
            **collect_provenance(runner),
        ),
        state_dict=runner.detector.state_dict(),
        runtime_info={key: runtime_info[key] for key in _STORED_RUNTIME_INFO if key in runtime_info},
    )
    if save_optimizer:
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
        checkpoint["optimizer_type"] = type(runner.optim_wrapper.optimizer).__name__
        checkpoint["param_schedulers"] = [
            {key: value for key, value in scheduler.state_dict().items() if not callable(value)}
            for scheduler in runner.param_schedulers or []
        ]
    return checkpoint


def _check_epoch_length(runner: Runner, meta: dict[str, Any], path: str) -> None:
    """The batch size and the number of GPUs may change, unless the learning rate depends on them."""
    stored_length, epoch_length = meta["iter"] // max(meta["epoch"], 1), len(runner.train_dataloader)
    schedulers = [
        scheduler for scheduler in runner.param_schedulers or [] if not isinstance(scheduler, YOLO11Scheduler)
    ]
    if (runner.auto_scale_lr or {}).get("enable"):
        dependent_key = "auto_scale_lr"
    elif not all(scheduler.by_epoch for scheduler in schedulers):
        dependent_key = "param_scheduler"
    else:
        return
    if stored_length != epoch_length:
        raise InputError(
            f"was trained with {stored_length} iterations an epoch, but this run has {epoch_length}; {dependent_key} "
            "depends on that, so resume with the same batch size and number of GPUs",
            path,
        )


def restore_training_state(runner: Runner, checkpoint: Checkpoint, path: str) -> None:
    """Restore everything but the weights."""
    stored_optimizer, optimizer = checkpoint.get("optimizer_type"), type(runner.optim_wrapper.optimizer).__name__
    if stored_optimizer != optimizer:
        raise InputError(
            f"holds the state of {stored_optimizer or 'no optimizer'}, but this run uses {optimizer}", path
        )
    meta = checkpoint["meta"]
    _check_epoch_length(runner, meta, path)
    runner.train_loop._epoch = meta["epoch"]
    runner.train_loop._iter = meta["epoch"] * len(runner.train_dataloader)
    runner.set_randomness(**{**runner._randomness_cfg, "seed": meta["seed"]})
    runner.train_dataloader.sampler.seed = meta["seed"]
    runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
    for scheduler, state in zip(runner.param_schedulers or [], checkpoint["param_schedulers"], strict=True):
        scheduler.load_state_dict({key: value for key, value in state.items() if key in scheduler.state_dict()})
    runtime_info = checkpoint["runtime_info"]
    runner.message_hub.update_info_dict({key: runtime_info[key] for key in _STORED_RUNTIME_INFO if key in runtime_info})
