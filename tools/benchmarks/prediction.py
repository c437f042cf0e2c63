"""The latency from a pair in memory to boxes, at batch size 1. Every implementation gets the same pairs."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import peer
from benchmarks.data import read_labeled_pairs, write_datasets
from benchmarks.harness import Measurements, measure_seconds, run_in_subprocess
from benchmarks.training import train_ours
from mmxspec import apis
from mmxspec.apis.exporting import Precision
from mmxspec.checkpoint.format import read_checkpoint, write_checkpoint
from mmxspec.deploy.backends import PairDetectorBackend
from mmxspec_core.evaluation.coco import AP
from mmxspec_core.imaging.padding import compute_padded_shape
from mmxspec_core.inference.runtimes import choose_thread_count, has_native_bf16
from mmxspec_core.utils.run_paths import locate_checkpoint

_PAIR_COUNT = 32
_BLOCK_SIZE = 8
_MAX_AP_DROP = 0.5
type PredictFunction = Callable[[int], Any]
"""Predicts on the pair at an index."""


def write_resized_checkpoint(args: Namespace, directory: Path, img_size: int) -> Path:
    source = args.checkpoint or train_ours(directory, args.config, {}, epochs=1, img_size=160, batch_size=8)
    content = read_checkpoint(locate_checkpoint(source))
    content["config"]["img_size"] = img_size
    write_checkpoint(content, directory / "ours.pth")
    return directory / "ours.pth"


def _wrap_inferencer(inferencer: apis.PairInferencer, pairs: list[np.ndarray]) -> PredictFunction:
    images = [(pair[..., :3].copy(), pair[..., 3].copy()) for pair in pairs]
    return lambda index: inferencer(*images[index])


def _wrap_ultralytics(model: Path, size: Any, pairs: list[np.ndarray], **settings: Any) -> PredictFunction:
    predict = peer.build_predictor(model, size, pairs[0], **settings)
    return lambda index: predict(pairs[index])


def _wrap_network(inferencer: apis.PairInferencer, pair: np.ndarray) -> PredictFunction:
    backend = inferencer.backend
    assert isinstance(backend, PairDetectorBackend)
    inputs = backend.collate_pairs([pair])["inputs"].cuda()

    @torch.no_grad()
    def run_network(_: int) -> list[float]:
        bboxes = backend.run_network(inputs)[0]
        return bboxes[0, 0].tolist()  # Reading a box synchronizes with the GPU.

    return run_network


def _measure_latencies(functions: dict[str, PredictFunction], pair_count: int, measurements: Measurements) -> None:
    """Alternate in short blocks, each after a warm-up call, as one runtime's idle threads slow the next one down."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for predict in functions.values():
        for index in range(min(pair_count, 4)):
            predict(index)
    for start in list(range(0, pair_count, _BLOCK_SIZE)) * 2:
        for name, predict in functions.items():
            predict(start)
            times[name] += [
                1000 * measure_seconds(predict, index) for index in range(start, min(start + _BLOCK_SIZE, pair_count))
            ]
    for name, values in times.items():
        measurements.add(f"predict {name}", values, "ms")


def _measure_prediction(args: Namespace, directory: Path) -> Measurements:
    measurements, img_size, on_gpu = Measurements(), args.img_size or 640, torch.cuda.is_available()
    labeled_pairs, classes = read_labeled_pairs(args.data, _PAIR_COUNT)
    pairs = [pair for pair, _ in labeled_pairs if pair.shape == labeled_pairs[0][0].shape]
    frame_size = pairs[0].shape[1], pairs[0].shape[0]
    write_datasets(args.data, directory, train=_PAIR_COUNT)
    checkpoint = write_resized_checkpoint(args, directory, img_size)
    # Otherwise importing Ultralytics would set it to 1, which our runtimes obey and its own do not.
    os.environ.setdefault("OMP_NUM_THREADS", str(choose_thread_count()))
    peer_model = peer.write_model(directory, pairs, len(classes))

    models = {"pytorch, square": checkpoint, "pytorch": checkpoint}
    precisions: list[Precision] = []
    if not on_gpu and find_spec("openvino") is not None:
        precisions = ["bf16" if has_native_bf16() else "fp32", "int8"]
    for precision in precisions:
        settings: dict[str, Any] = dict(data=args.data, frame_size=frame_size)
        models[f"openvino {precision}"] = apis.export(
            checkpoint, directory / precision, "openvino", precision, **settings
        )[0]
    frame_sizes = {name: None if name.endswith("square") else frame_size for name in models}
    config = partial(apis.load_config, args.config, data=args.data)
    scores = {
        name: 100 * apis.test(config(frame_size=frame_sizes[name]), models[name])[AP]
        for name in models
        if args.checkpoint
    }
    inferencers = {name: apis.PairInferencer(model, frame_size=frame_sizes[name]) for name, model in models.items()}
    if args.compile:
        inferencers["pytorch compiled"] = apis.PairInferencer(checkpoint, frame_size=frame_size, compile=True)

    functions = {f"ours {name}": _wrap_inferencer(inferencer, pairs) for name, inferencer in inferencers.items()}
    modes: dict[str, dict[str, Any]] = {"pytorch": {}}
    if on_gpu:
        modes["pytorch fp16"] = dict(quantize=16)
    if args.compile:
        modes["pytorch compiled"] = dict(compile="reduce-overhead", quantize=16 if on_gpu else None)
    functions |= {
        f"peer {name}": _wrap_ultralytics(peer_model, img_size, pairs, **mode) for name, mode in modes.items()
    }
    shape = compute_padded_shape(img_size, frame_size)
    for precision in precisions:
        functions[f"peer openvino {precision}"] = _wrap_ultralytics(
            peer.export_openvino(peer_model, shape, precision, pairs), shape, pairs
        )
    if on_gpu:
        functions |= {f"ours {name}, network alone": _wrap_network(inferencers[name], pairs[0]) for name in inferencers}
    _measure_latencies(functions, len(pairs), measurements)

    eligible = [name for name in inferencers if "int8" not in name]  # int8 is eligible only if its AP is measured.
    if scores:
        for name, score in scores.items():
            measurements.rows[f"predict ours {name}"]["ap"] = score
        min_score = scores["pytorch, square"] - _MAX_AP_DROP
        eligible = [name for name in inferencers if scores.get(name, scores["pytorch"]) >= min_score]
    fastest = min(eligible, key=lambda name: measurements.get_median(f"predict ours {name}"))
    latency = measurements.get_median(f"predict ours {fastest}")
    measurements.rows[f"predict ours {fastest}"]["counted"] = True
    measurements.speedup["predict_full"] = (
        min(measurements.get_median(f"predict peer {mode}") for mode in modes) / latency
    )
    measurements.speedup["predict_full_same_runtime"] = (
        measurements.get_median(f"predict peer {fastest.split(',')[0]}") / latency
    )
    return measurements


def run_benchmark(args: Namespace, temporary_directory: Path, measurements: Measurements) -> None:
    results = run_in_subprocess(_measure_prediction, args, temporary_directory / "prediction")
    measurements.rows |= results.rows
    measurements.speedup |= results.speedup
