"""Whole epochs, loading and loss included. The first epoch of each run is the warm-up."""

import resource
import tempfile
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks import peer
from benchmarks.data import write_datasets
from benchmarks.harness import Measurements, run_in_subprocess
from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.engine.machine import choose_precision


class Workload(NamedTuple):
    img_size: int
    batch_size: int
    batch_count: int  # per epoch


_CPU_WORKLOADS = Workload(320, 16, 6), Workload(640, 16, 2)
_GPU_WORKLOADS = Workload(640, 10, 100), Workload(640, 64, 40)
_VARIANTS = {"train_baseline": "rgbt", "train_full": "tard_sscf", "train_plus": "plus"}


def train_ours(directory: Path, config: str, options: dict[str, Any], **sizes: Any) -> Path:
    no_validation = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    options = {**no_validation, "default_hooks.mosaic.last_epochs": 0, **options}
    options["default_hooks.checkpoint.interval"] = sizes["epochs"]  # Ultralytics saves only the last too.
    cfg = apis.load_config(config, data=directory / "ours", options=options, **sizes)
    return apis.train(cfg, tempfile.mkdtemp(dir=directory))


def _measure_trainer(
    trainer: str, workload: Workload, epochs: int, directory: Path
) -> tuple[list[float], dict[str, float]]:
    """Return the pairs/s of each timed epoch, and the peak memory."""
    variant, _, mode = trainer.partition(" ")
    if variant == "peer":
        rates = peer.measure_training_rates(
            directory, workload.img_size, workload.batch_size, epochs + 1, compile=mode == "compiled"
        )
    else:
        modes: dict[str, dict[str, Any]] = {
            "fp32": {"optim_wrapper.precision": "fp32"},
            "compiled": {"compile": True},
        }
        # Runs on a GPU are long, so they accumulate gradients as Ultralytics does.
        options = modes.get(mode, {}) | ({"short_run": None} if torch.cuda.is_available() else {})
        sizes = dict(epochs=epochs + 1, img_size=workload.img_size, batch_size=workload.batch_size)
        last = train_ours(directory, f"yolov11_{variant}_flir", options, **sizes)
        history = read_checkpoint(last)["runtime_info"]["history"]
        rates = [epoch["pairs_per_second"] for epoch in history]
    memory = dict(peak_gib=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
    if torch.cuda.is_available():
        memory["gpu_gib"] = torch.cuda.memory_reserved() / 2**30
    return rates[1:], memory


def _measure_workload(
    args: Namespace, workload: Workload, trainers: list[str], temporary_directory: Path, measurements: Measurements
) -> dict[str, float]:
    batches = args.batches or workload.batch_count
    if any(trainer.endswith("compiled") for trainer in trainers):
        batches = max(batches, 40)  # The warm-up must reach the compilation.
    directory = write_datasets(
        args.data, Path(tempfile.mkdtemp(dir=temporary_directory)), batches * workload.batch_size
    )
    rates: dict[str, list[float]] = defaultdict(list)
    titles = {trainer: f"train {trainer}, {workload.img_size} px, batch {workload.batch_size}" for trainer in trainers}
    for round_index in range(args.rounds):
        for trainer, title in titles.items():
            epoch_rates, memory = run_in_subprocess(_measure_trainer, trainer, workload, args.epochs, directory)
            rates[trainer] += epoch_rates
            if round_index == args.rounds - 1:
                measurements.add(title, rates[trainer], "pairs/s", **memory)
    return {trainer: measurements.get_median(title) for trainer, title in titles.items()}


def _get_best_rate(rates: dict[str, float], variant: str) -> float:
    return max(rates[variant], rates.get(f"{variant} compiled", 0))


def _select_workloads(args: Namespace, defaults: tuple[Workload, ...]) -> list[Workload]:
    """Apply --img-size and --batch-size. A size that matches a default keeps that default's batch count."""
    workloads: dict[tuple[int, int], Workload] = {}
    for default in defaults:
        sizes = args.img_size or default.img_size, args.batch_size or default.batch_size
        if sizes not in workloads or sizes == default[:2]:
            workloads[sizes] = Workload(*sizes, default.batch_count)
    return list(workloads.values())


def run_benchmark(args: Namespace, temporary_directory: Path, measurements: Measurements) -> None:
    on_gpu = torch.cuda.is_available()
    variants = {"train_full": "tard_sscf"} if on_gpu else _VARIANTS
    trainers = ["peer", *variants.values()]
    if args.compile:
        trainers += [f"{trainer} compiled" for trainer in trainers]
    if not on_gpu and choose_precision("auto", torch.device("cpu")) != torch.float32:
        trainers.append("rgbt fp32")
    workloads = _select_workloads(args, _GPU_WORKLOADS if on_gpu else _CPU_WORKLOADS)
    measured = [
        _measure_workload(args, workload, args.trainers or trainers, temporary_directory, measurements)
        for workload in workloads
    ]
    if args.trainers:
        return

    for key, variant in variants.items():
        ratios = [_get_best_rate(rates, variant) / _get_best_rate(rates, "peer") for rates in measured]
        if on_gpu:
            for workload, ratio in zip(workloads, ratios, strict=True):
                suffix = "" if workload.batch_size == _GPU_WORKLOADS[0].batch_size else f"_batch_{workload.batch_size}"
                measurements.speedup[key + suffix] = ratio
        else:
            measurements.speedup[key] = min(ratios)
    if not on_gpu:
        measurements.speedup["train_baseline_fp32"] = min(r.get("rgbt fp32", r["rgbt"]) / r["peer"] for r in measured)
