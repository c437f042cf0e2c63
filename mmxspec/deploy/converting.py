"""Writing a network as ONNX or OpenVINO."""

import logging
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmxspec.deploy.network import InferenceNetwork
from mmxspec_core.inference.export_format import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, ExportMetadata
from mmxspec_core.utils.extras import get_openvino_core, import_optional

_OPSET = 18


def convert_to_onnx(network: InferenceNetwork, metadata: ExportMetadata, extra: str) -> bytes:
    """Return the serialized model. `extra` is the package extra to suggest if the exporter is not installed."""
    import_optional("onnxscript", extra)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch_size = 2 if metadata.dynamic_batch else 1  # The exporter would treat a dimension of 1 as static.
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
        (torch.zeros(batch_size, *metadata.input_shape, 4, dtype=torch.uint8),),
        input_names=[INPUT_NAME],
        output_names=OUTPUT_NAMES,
        opset_version=_OPSET,
        dynamic_shapes=({0: torch.export.Dim("batch")},) if metadata.dynamic_batch else None,
        verbose=False,
    )
    assert program is not None
    program.optimize()
    model = program.model_proto
    for node in model.graph.node:  # The exporter's stack traces would leak the user's paths.
        del node.metadata_props[:]
    model.metadata_props.add(key=METADATA_KEY, value=metadata.to_json())
    return model.SerializeToString()


def find_upstream_nodes(nodes: Iterable[Any], stop_at: str | None = None) -> set[str]:
    """Return the names of the OpenVINO nodes that feed `nodes`, without crossing a node of the type `stop_at`."""
    names, pending_nodes = set(), list(nodes)
    while pending_nodes:
        for source in pending_nodes.pop().input_values():
            node = source.get_node()
            if node.get_friendly_name() not in names and node.get_type_name() != stop_at:
                names.add(node.get_friendly_name())
                pending_nodes.append(node)
    return names


def _get_input_width(convolution: Any) -> int:
    shape = convolution.get_input_partial_shape(0)
    return shape[3].get_length() if len(shape) == 4 else 0


def _has_consumer_in(node: Any, names: set[str]) -> bool:
    return any(target.get_node().get_friendly_name() in names for target in node.output(0).get_target_inputs())


def _quantize(model: Any, calibration_pairs: list[np.ndarray]) -> Any:
    """Quantize to int8, except for the layers up to the stems, the class predictors and the decoding.

    8 bits cannot represent dark pixels times TARD's gain, or box coordinates. The class predictors take negligible
    time, but would cause a third of the error in the scores.
    """
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it, and it looks for CUDA.
    nncf = import_optional("nncf", "openvino")
    nncf.set_log_level(logging.ERROR)
    convolutions = [node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution"]
    max_width = max(map(_get_input_width, convolutions))
    stems = [node for node in convolutions if _get_input_width(node) == max_width]
    box_nodes, score_nodes = (find_upstream_nodes([result], stop_at="Convolution") for result in model.get_results())
    predictors = [node for node in convolutions if _has_consumer_in(node, score_nodes)]
    ignored_nodes = find_upstream_nodes(stems) | box_nodes | score_nodes
    ignored_nodes |= {node.get_friendly_name() for node in stems + predictors}
    return nncf.quantize(
        model,
        nncf.Dataset([pair[None] for pair in calibration_pairs]),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(calibration_pairs),
        ignored_scope=nncf.Scope(names=sorted(ignored_nodes), validate=False),
    )


def write_openvino(
    network: InferenceNetwork, metadata: ExportMetadata, calibration_pairs: list[np.ndarray], path: Path
) -> None:
    openvino = import_optional("openvino", "openvino")
    get_openvino_core()  # The shared core must exist before the converter creates its own.
    # Unlike `read_model`, this fuses each sigmoid and product into one SiLU, which int8 would otherwise round twice.
    onnx_model = convert_to_onnx(network, metadata, "openvino")
    model = openvino.convert_model(BytesIO(onnx_model))
    if metadata.precision == "int8":
        model = _quantize(model, calibration_pairs)
    model.set_rt_info(metadata.to_json(), METADATA_KEY)
    try:
        openvino.save_model(model, path, compress_to_fp16=False)
    except RuntimeError:
        # OpenVINO reports any failed write as "basic_ios::clear". A write of at least its size raises the OSError.
        path.write_bytes(bytes(2 * len(onnx_model)))
        raise
