"""Timing whole commands, including start-up, on 30 and 300 pairs of 1280 x 1024."""

import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import cv2

from benchmarks.data import write_datasets
from benchmarks.harness import Measurements, measure_seconds, run_in_subprocess
from benchmarks.prediction import write_resized_checkpoint

_FRAME_SIZE = (1280, 1024)
_PAIR_COUNTS = (30, 300)


def _write_video(frame_directory: Path, path: Path) -> Path:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, _FRAME_SIZE)
    for frame in sorted(frame_directory.glob("*.jpg")):
        writer.write(cv2.imread(str(frame)))  # type: ignore[arg-type]
    writer.release()
    return path


def run_benchmark(args: Namespace, temporary_directory: Path, measurements: Measurements) -> None:
    for count in _PAIR_COUNTS:
        directory = write_datasets(
            args.data, temporary_directory / f"commands_{count}", train=count, val=count, size=_FRAME_SIZE
        )
        model = run_in_subprocess(write_resized_checkpoint, args, directory, args.img_size or 640)
        data = directory / "ours"
        frame_directories = [data / modality / "val" for modality in ("visible", "infrared")]
        videos = [_write_video(path, directory / f"{path.parent.name}.mp4") for path in frame_directories]
        commands: dict[str, list[object]] = {
            "data check, train and val": ["data", "check", data],
            "test": ["test", model, "--data", data],
            "predict on directories": ["predict", model, *frame_directories],
            "predict on videos": ["predict", model, *videos],
            "export to onnx": ["export", model, "--data", data, "--out", "model.onnx"],
            "export to int8": ["export", model, "--data", data, "--out", "model.xml", "--precision", "int8"],
            "predict on directories, int8": ["predict", "model.xml", *frame_directories],
        }
        run = partial(subprocess.run, check=True, cwd=directory, stdout=sys.stderr)
        for name, arguments in commands.items():
            command = [sys.executable, "-m", "mmxspec_core", *map(str, arguments)]
            measurements.add(f"{name}, {count} pairs", [measure_seconds(run, command)], "s")
