"""Timing the training pipeline on one core with a filled cache, and the start-up of the command."""

import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import cv2
import torch
from mmengine.registry import DATASETS

from benchmarks.data import write_datasets
from benchmarks.harness import Measurements, measure_seconds, run_in_subprocess
from mmxspec import apis
from mmxspec.config.resolution import resolve_config
from mmxspec.datasets import pair_collate
from mmxspec.datasets.batching import SampleKey
from mmxspec_core.utils.allocator import keep_freed_memory

_PAIR_COUNT = 256
_BATCH_SIZE = 16


def _measure_mosaic_rates(data: str, directory: Path) -> dict[str, list[float]]:
    cfg = apis.load_config("yolov11_tard_sscf_flir", data=write_datasets(data, directory, _PAIR_COUNT) / "ours")
    resolve_config(cfg)
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    keep_freed_memory()
    dataset = DATASETS.build(cfg.train_dataloader.dataset)

    def load_epoch(epoch: int) -> None:
        for index in range(_PAIR_COUNT):
            dataset[SampleKey(index, 0, epoch, True)]

    def load_batches(epoch: int) -> None:
        for start in range(0, _PAIR_COUNT, _BATCH_SIZE):
            samples = [dataset[SampleKey(index, 0, epoch, True)] for index in range(start, start + _BATCH_SIZE)]
            pair_collate(samples, training=True)

    load_epoch(0)  # It fills the cache.
    functions = {"mosaic": load_epoch, "mosaic and batching": load_batches}
    return {
        name: [_PAIR_COUNT / measure_seconds(load, epoch) for epoch in range(1, 6)] for name, load in functions.items()
    }


def run_benchmark(args: Namespace, temporary_directory: Path, measurements: Measurements) -> None:
    for name, rates in run_in_subprocess(_measure_mosaic_rates, args.data, temporary_directory / "loading").items():
        measurements.add(f"{name}, 640 px, one core", rates, "pairs/s")
    command = [sys.executable, "-c", "from mmxspec_core.cli import main; main(['--help'])"]
    measurements.add("mmxspec --help", [measure_seconds(subprocess.check_output, command) for _ in range(5)], "s")
