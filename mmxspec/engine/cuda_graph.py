"""CUDA graphs. A model this small leaves a GPU waiting for Python to launch each kernel; a graph launches them all."""

from collections.abc import Callable, Iterable, Sequence
from threading import Lock, local
from typing import NamedTuple

import torch
from mmcv.cnn import ConvModule
from mmdet.models.losses import CrossEntropyLoss, DistributionFocalLoss
from mmengine import hooks
from mmyolo.models import IoULoss, SPPFBottleneck
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe, is_cuda_graph_safe

_MAX_GRAPH_COUNT = 16

for _upstream_class in (
    *(ConvModule, SPPFBottleneck, CrossEntropyLoss, DistributionFocalLoss, IoULoss),
    *(getattr(nn.modules, name) for name in nn.modules.__all__),
    *(getattr(hooks, name) for name in hooks.__all__),
):
    cuda_graph_safe(_upstream_class)


def find_graph_unsafe_class(components: Iterable[object]) -> str | None:
    """Return the name of the first class that is not declared `cuda_graph_safe`.

    A graph repeats kernels, not Python, so it would freeze any choice that such a class makes at each step.
    """
    return next((type(item).__name__ for item in components if not is_cuda_graph_safe(type(item))), None)


class _CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]


class _ThreadState(local):
    def __init__(self) -> None:
        self.warmed_up_shapes: set[tuple[torch.Size, ...]] = set()


class CUDAGraphRunner:
    """Calls `function` on a GPU: eagerly the first time that it gets certain shapes, and then as a CUDA graph.

    It must not synchronize with the GPU, and any other tensor that it uses must only be changed in place.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._device = function, device
        self._graphs: dict[tuple[torch.Size, ...], _CapturedGraph | None] = {}
        # The graphs can share a memory pool, as each one's outputs are copied before another runs.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self._lock, self._thread_state = Lock(), _ThreadState()

    def _capture(self, tensors: Sequence[Tensor]) -> _CapturedGraph:
        graph, inputs = torch.cuda.CUDAGraph(), [tensor.to(self._device, copy=True) for tensor in tensors]
        # Thread-local, because a data loader's thread pins memory during the capture.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return _CapturedGraph(graph, inputs, list(self._function(*inputs)))

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        shapes = tuple(tensor.shape for tensor in tensors)
        with self._lock, torch.cuda.device(self._device):
            # cuDNN and cuBLAS create handles and select kernels once per thread, which fails during a capture.
            if self._graphs.get(shapes) is None and shapes not in self._thread_state.warmed_up_shapes:
                outputs = list(self._function(*(tensor.to(self._device, non_blocking=True) for tensor in tensors)))
                if shapes in self._graphs:  # Capture now, because this thread may never call again.
                    self._graphs[shapes] = self._capture(tensors)
                elif len(self._graphs) < _MAX_GRAPH_COUNT:
                    self._graphs[shapes] = None
                    self._thread_state.warmed_up_shapes.add(shapes)
                return outputs
            captured = self._graphs[shapes] = self._graphs[shapes] or self._capture(tensors)
            for static_input, tensor in zip(captured.inputs, tensors, strict=True):
                static_input.copy_(tensor, non_blocking=True)
            captured.graph.replay()
            return [output.clone() for output in captured.outputs]
