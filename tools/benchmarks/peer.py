"""Training, exporting and running Ultralytics' YOLO11n as the baseline, offline and on all cores."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmxspec.deploy.converting import find_upstream_nodes
from mmxspec_core.utils.extras import import_optional
from mmxspec_core.utils.files import write_json
from mmxspec_core.utils.limits import count_usable_cores

_NOMINAL_BATCH_SIZE = 64


class _FinishedError(Exception):
    """Raised after the last epoch, to skip Ultralytics' final validation."""


def _import_ultralytics(directory: Path) -> Any:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(directory))
    ultralytics = import_optional("ultralytics", "peer")
    ultralytics.settings.update(sync=False)
    return ultralytics


def _load_timed_model(directory: Path, source: str | Path, on_epoch: Callable[[Any, float], None]) -> Any:
    """Load a model whose training calls `on_epoch` with the trainer and each epoch's duration in seconds."""
    model = _import_ultralytics(directory).YOLO(source)
    # Its check downloads a model, to find GPUs on which mixed precision fails.
    import_optional("ultralytics.engine.trainer", "peer").check_amp = lambda _: torch.cuda.is_available()
    start_times = []

    def start_epoch(trainer: Any) -> None:
        torch.set_num_threads(count_usable_cores())
        start_times.append(time.monotonic())

    model.add_callback("on_train_epoch_start", start_epoch)
    model.add_callback("on_train_epoch_end", lambda trainer: on_epoch(trainer, time.monotonic() - start_times[-1]))
    return model


def _build_train_arguments(img_size: int, batch_size: int, epochs: int) -> dict[str, Any]:
    """Return the arguments for Ultralytics' default recipe from scratch, with its fastest settings."""
    sizes = dict(epochs=epochs, imgsz=img_size, batch=batch_size, workers=count_usable_cores())
    return dict(sizes, pretrained=False, val=False, plots=False, cache="ram", deterministic=False)


def measure_training_rates(directory: Path, img_size: int, batch_size: int, epochs: int, compile: bool) -> list[float]:
    """Return the throughput of each epoch, in pairs per second."""
    rates = []

    def end_epoch(trainer: Any, seconds: float) -> None:
        rates.append(len(trainer.train_loader.dataset) / seconds)
        if len(rates) == epochs:
            raise _FinishedError

    settings = _build_train_arguments(img_size, batch_size, epochs)
    settings |= dict(save=False, project=str(directory / "runs"), close_mosaic=0)
    if torch.cuda.is_available():
        settings["warmup_epochs"] = 0  # It would step more often than in the rest of a long run.
    # Its CUDA graphs are faster, but fail with gradient accumulation.
    mode = "reduce-overhead" if round(_NOMINAL_BATCH_SIZE / batch_size) <= 1 else "default"
    with suppress(_FinishedError):
        model = _load_timed_model(directory, "yolo11n.yaml", end_epoch)
        model.train(data=str(directory / "peer/data.yaml"), compile=mode if compile else False, **settings)
    return rates


def train_and_detect(
    data: Path, work_dir: Path, seed: int, on_epoch: Callable[[int, float], None], **sizes: int
) -> tuple[list[dict[str, Any]], dict[str, float]]:
    """Train or resume in `work_dir`. Return the last epoch's detections on val, and Ultralytics' scores for them."""
    ultralytics, checkpoint = _import_ultralytics(data.parent), work_dir / "weights/last.pt"
    path_arguments = dict(data=str(data), project=str(work_dir.parent), name=work_dir.name, exist_ok=True)
    # It sets the epoch to -1 when it has finished.
    if not checkpoint.exists() or 0 <= ultralytics.YOLO(checkpoint).ckpt["epoch"] < sizes["epochs"] - 1:
        source = checkpoint if checkpoint.exists() else "yolo11n.yaml"
        model = _load_timed_model(data.parent, source, lambda trainer, seconds: on_epoch(trainer.epoch, seconds))
        model.train(seed=seed, resume=checkpoint.exists(), **path_arguments, **_build_train_arguments(**sizes))
    model, detections = ultralytics.YOLO(checkpoint), []
    model.add_callback("on_val_end", lambda validator: detections.extend(validator.jdict))
    scores = model.val(imgsz=sizes["img_size"], save_json=True, plots=False, **path_arguments).box
    return detections, dict(AP50=100 * float(scores.map50), AP=100 * float(scores.map))


def write_model(directory: Path, pairs: list[np.ndarray], class_count: int) -> Path:
    """Write an untrained model with the BN statistics of real pairs, without which its activations would vanish."""
    _import_ultralytics(directory)
    network = import_optional("ultralytics.nn.tasks", "peer").DetectionModel(
        "yolo11n.yaml", ch=4, nc=class_count, verbose=False
    )
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        images = torch.from_numpy(np.stack([pair[:256, :256] for pair in pairs])).permute(0, 3, 1, 2) / 255
        network.train()(images)
    torch.save(dict(model=network.eval(), train_args=dict(task="detect")), directory / "peer.pt")
    return directory / "peer.pt"


def _quantize_network(network: Any, pairs: list[np.ndarray], shape: tuple[int, int]) -> Any:
    """As in Ultralytics' own INT8 export, every convolution is quantized but the DFL's, and the decoding is not."""
    nncf = import_optional("nncf", "openvino")
    letterbox = import_optional("ultralytics.data.augment", "peer").LetterBox(shape)
    inputs = [letterbox(image=pair).transpose(2, 0, 1)[None] / np.float32(255) for pair in pairs]
    dfl = [node for node in network.get_ops() if ".dfl" in node.get_friendly_name().replace("/", ".")]
    decoding = find_upstream_nodes([*network.get_results(), *dfl], stop_at="Convolution")
    excluded = nncf.Scope(names=sorted(decoding | {node.get_friendly_name() for node in dfl}), validate=False)
    preset = nncf.QuantizationPreset.MIXED
    return nncf.quantize(network, nncf.Dataset(inputs), preset=preset, subset_size=len(inputs), ignored_scope=excluded)


def export_openvino(model: Path, shape: tuple[int, int], precision: str, pairs: list[np.ndarray]) -> Path:
    """Convert Ultralytics' ONNX export to OpenVINO, since its own converter needs the removed `torch.jit.trace`.

    Its runtime runs an fp32 export in bf16 wherever the CPU has it. `pairs` calibrate INT8.
    """
    openvino = import_optional("openvino", "openvino")
    onnx_path = _import_ultralytics(model.parent).YOLO(model).export(format="onnx", imgsz=shape, simplify=False)
    network = openvino.convert_model(onnx_path)
    if precision == "int8":
        network = _quantize_network(network, pairs, shape)
    output_directory = model.with_name(f"peer_{precision}_openvino_model")
    openvino.save_model(network, output_directory / "peer.xml", compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in import_optional("onnx", "openvino").load(onnx_path).metadata_props}
    write_json(metadata, output_directory / "metadata.yaml")
    return output_directory


def build_predictor(
    model: Path, img_size: Any, warmup_pair: np.ndarray, **settings: Any
) -> Callable[[np.ndarray], Any]:
    yolo = _import_ultralytics(model.parent).YOLO(model, task="detect")

    def predict(pair: np.ndarray) -> Any:
        return yolo.predict(pair, imgsz=img_size, verbose=False, **settings)[0].boxes.data.tolist()

    predict(warmup_pair)
    torch.set_num_threads(count_usable_cores())  # Its first call leaves a core unused.
    return predict
