"""Running an exported network with ONNX Runtime or OpenVINO."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import numpy as np
import psutil

from mmxspec_core.imaging.padding import compute_padded_shape
from mmxspec_core.inference.export_format import (
    INPUT_NAME,
    METADATA_KEY,
    OUTPUT_NAMES,
    SUFFIXES,
    ExportMetadata,
    locate_export,
    parse_export_metadata,
)
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.extras import get_openvino_core, import_optional
from mmxspec_core.utils.limits import count_usable_cores

type _RunFunction = Callable[[np.ndarray], Sequence[np.ndarray]]


def choose_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, which neither runtime reads, or else the number of usable physical cores."""
    outer_level = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outer_level.isdecimal() and int(outer_level) > 0:
        return int(outer_level)
    usable_cores = count_usable_cores()
    return min(usable_cores, psutil.cpu_count(logical=False) or usable_cores)


def has_native_bf16() -> bool:
    return "BF16" in get_openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@contextmanager
def _wrap_load_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise InputError("is damaged, or is not an export written by mmxspec", path) from error


def _load_onnx(path: Path) -> tuple[ExportMetadata, _RunFunction]:
    onnxruntime = import_optional("onnxruntime", "onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = choose_thread_count()
    options.log_severity_level = 3
    # Idle threads that spin would take cores from the decoding and drawing of other frames.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    available_providers = onnxruntime.get_available_providers()
    providers = [name for name in ("CUDAExecutionProvider", "CPUExecutionProvider") if name in available_providers]
    with _wrap_load_errors(path):
        session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=providers)
        text = session.get_modelmeta().custom_metadata_map[METADATA_KEY]
    return parse_export_metadata(text, path), lambda pairs: session.run(OUTPUT_NAMES, {INPUT_NAME: pairs})


def _load_openvino(path: Path) -> tuple[ExportMetadata, _RunFunction]:
    core = get_openvino_core()
    with _wrap_load_errors(path):
        model = core.read_model(path)
        text = model.get_rt_info(METADATA_KEY).astype(str)
    metadata = parse_export_metadata(text, path)
    # By default, OpenVINO would use bf16 on every CPU that supports it.
    use_bf16 = metadata.precision != "fp32" and has_native_bf16()
    settings = dict(INFERENCE_PRECISION_HINT="bf16" if use_bf16 else "f32", INFERENCE_NUM_THREADS=choose_thread_count())
    with _wrap_load_errors(path):
        request = core.compile_model(model, "CPU", settings).create_infer_request()
    lock = Lock()

    def run_request(pairs: np.ndarray) -> Sequence[np.ndarray]:
        with lock:  # A request has one set of input and output buffers; `infer` returns copies.
            return request.infer(pairs, share_inputs=True).to_tuple()

    return metadata, run_request


class Runtime:
    """An ONNX or OpenVINO export, loaded. Threads can share it."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError("no such export", path)
        load = _load_onnx if path.suffix.lower() == SUFFIXES["onnx"] else _load_openvino
        self.path = path
        self.metadata, self._run = load(path)

    def require_sizes(self, img_size: int | None = None, frame_size: Sequence[int] | None = None) -> None:
        """Raise unless the sizes give the input shape that is fixed in the graph. None means the stored value."""
        height, width = self.metadata.input_shape
        requested = compute_padded_shape(img_size or self.metadata.img_size, frame_size or self.metadata.frame_size)
        if requested != (height, width):
            raise InputError(
                f"was exported for inputs of {width} x {height} px, "
                f"but img_size and frame_size require {requested[1]} x {requested[0]} px",
                self.path,
            )

    def __call__(self, pairs: np.ndarray) -> Sequence[np.ndarray]:
        """Map (batch, height, width, 4) uint8 pairs to (batch, priors, 4) boxes and (batch, priors, classes) scores."""
        if self.metadata.dynamic_batch or len(pairs) == 1:
            return self._run(pairs)
        outputs = [self._run(pair[None]) for pair in pairs]
        return [np.concatenate(arrays) for arrays in zip(*outputs, strict=True)]


def read_export_spec(path: str | Path) -> ModelSpec:
    """Return the spec of an export, given its file or its directory."""
    return Runtime(locate_export(path) or Path(path)).metadata.to_spec()
