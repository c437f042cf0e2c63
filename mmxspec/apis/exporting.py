"""Exporting a checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmxspec.apis.inferencer import PairInferencer
from mmxspec.deploy.backends import PairDetectorBackend
from mmxspec.deploy.converting import convert_to_onnx, write_openvino
from mmxspec.deploy.network import InferenceNetwork
from mmxspec.deploy.verifying import TOLERANCE, Deviation, measure_deviation
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.splits import sample_indices_evenly
from mmxspec_core.imaging.synthetic import generate_night_scene
from mmxspec_core.inference.export_format import SUFFIXES, ExportMetadata
from mmxspec_core.inference.preprocessing import preprocess_pair
from mmxspec_core.inference.runtimes import Runtime
from mmxspec_core.utils.console import console
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.extras import import_optional
from mmxspec_core.utils.files import check_output_path, stage_outputs

type Precision = Literal["fp32", "bf16", "int8"]

_CALIBRATION_PAIR_COUNT = 128
_VERIFICATION_PAIR_COUNT = 4


def _check_options(format: str, precision: str, data: str | Path | None) -> None:
    if format not in SUFFIXES:
        raise ConfigError(f"format={format!r}: expected one of {', '.join(SUFFIXES)}")
    if precision not in TOLERANCE:
        raise ConfigError(f"precision={precision!r}: expected one of {', '.join(TOLERANCE)}")
    if precision != "fp32" and format != "openvino":
        raise ConfigError(f"--precision {precision} needs --format openvino; ONNX is exported in fp32")
    if precision == "int8" and data is None:
        raise ConfigError("--precision int8 is calibrated on real pairs; pass a dataset with --data")
    import_optional("onnxruntime" if format == "onnx" else "openvino", format)


def _check_exportable(inferencer: PairInferencer) -> None:
    if not isinstance(inferencer.get_torch_backend(), PairDetectorBackend):
        reason = f"has a {type(inferencer.model).__name__}; only a PairDetector with a YOLO11Head can be exported"
        raise InputError(reason, inferencer.path)
    if not inferencer.get_torch_backend().has_standard_pipeline():
        reason = "has a custom test pipeline; an export applies only LoadPair, a centered PairLetterbox and PackPair"
        raise InputError(reason, inferencer.path)


def _resolve_output_path(out: str | Path | None, checkpoint: Path, suffix: str) -> Path:
    if out is None:
        return checkpoint.with_suffix(suffix)
    path = Path(out).expanduser()
    if path.suffix.lower() == suffix:
        return path
    if path.is_file() or path.suffix.lower() in SUFFIXES.values():
        raise InputError(f"--out must be a directory, or end in {suffix}", path)
    return path / f"model{suffix}"


def _sample_inputs(inferencer: PairInferencer, data: str | Path | None, count: int, **splits: Any) -> list[np.ndarray]:
    """Return `count` network inputs, sampled evenly from the train split, or synthetic ones if `data` is None."""
    spec = inferencer.spec
    if data is None:
        pairs = (generate_night_scene(np.random.default_rng(seed), spec.img_size)[0] for seed in range(count))
    else:
        dataset = read_dataset(data, **splits)
        dataset.raise_split_errors(dataset.resolve_split("train"))
        records = dataset.splits["train"]
        sampled_records = [records[index] for index in sample_indices_evenly(len(records), count)]
        pairs = (inferencer.reader(record.visible, record.infrared) for record in sampled_records)
    return [preprocess_pair(pair, spec.img_size, spec.frame_size)[0] for pair in pairs]


def _select_verification_inputs(inputs: list[np.ndarray], img_size: int) -> np.ndarray:
    pairs = np.stack([inputs[index] for index in sample_indices_evenly(len(inputs), _VERIFICATION_PAIR_COUNT)])
    # Shift one infrared image, so that a model's realignment is verified too.
    pairs[-1, ..., 3] = np.roll(pairs[-1, ..., 3], img_size // 64, axis=(0, 1))
    return pairs


def export(
    checkpoint: str | Path,
    out: str | Path | None = None,
    format: str = "onnx",
    precision: Precision = "fp32",
    dynamic_batch: bool = False,
    data: str | Path | None = None,
    config: str | Path | None = None,
    frame_size: Sequence[int] | None = None,
    overwrite: bool = False,
    **splits: Any,
) -> tuple[Path, Deviation]:
    """Write an export if it agrees with PyTorch, and return its path and its deviation.

    Args:
        out: A `.onnx` or `.xml` file, or a directory for `model.onnx` or `model.xml`. By default beside the checkpoint.
        precision: fp32, or for OpenVINO bf16 or int8.
        data, splits: A dataset whose train pairs calibrate int8 and verify the export, and its `holdout` or lists.
        config: Replaces the stored model; the keys that it changes are printed.
        frame_size: The camera's width and height, for an input of that aspect ratio instead of a square.
        overwrite: Replace an existing file that has other content. By default it raises `InputError`.
    """
    _check_options(format, precision, data)
    inferencer = PairInferencer(checkpoint, config, device="cpu", frame_size=frame_size)
    for message in inferencer.config_messages:
        console.print(message)
    _check_exportable(inferencer)
    path = _resolve_output_path(out, inferencer.path, SUFFIXES[format])
    output_files = [path.with_suffix(".bin"), path] if format == "openvino" else [path]
    for file in output_files:
        check_output_path(file, inferencer.path)

    input_count = _CALIBRATION_PAIR_COUNT if precision == "int8" else _VERIFICATION_PAIR_COUNT
    inputs = _sample_inputs(inferencer, data, input_count, **splits)
    network = InferenceNetwork(inferencer.model).eval()
    metadata = ExportMetadata.from_spec(inferencer.spec, precision=precision, dynamic_batch=dynamic_batch)
    with stage_outputs(path.parent, overwrite) as staging_directory:
        staged_path = staging_directory / (path.stem + SUFFIXES[format])
        if format == "onnx":
            staged_path.write_bytes(convert_to_onnx(network, metadata, "onnx"))
        else:
            write_openvino(network, metadata, inputs, staged_path)
        verification_inputs = _select_verification_inputs(inputs, metadata.img_size)
        deviation = measure_deviation(network, Runtime(staged_path), verification_inputs)
        tolerance = TOLERANCE[precision]
        if not (deviation.score <= tolerance.score and deviation.box <= tolerance.box):  # NaN fails too.
            raise InputError(
                f"was not written, as it differs from PyTorch by {deviation.score:.2g} in scores and "
                f"{deviation.box:.1%} in boxes; the limits are {tolerance.score:g} and {tolerance.box:.1%}",
                path,
            )
        staged_path.rename(staged_path.with_name(path.name))  # OpenVINO writes only a lowercase suffix.
    return path, deviation
