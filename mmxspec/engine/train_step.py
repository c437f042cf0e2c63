"""One training iteration of a `PairDetector`, under `torch.compile`, as a CUDA graph, or both."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.runner import Runner
from torch import Tensor

from mmxspec.engine.cuda_graph import CUDAGraphRunner, find_graph_unsafe_class
from mmxspec.engine.optim import YOLO11OptimWrapper
from mmxspec.models import PairDetector
from mmxspec.structures import Targets

_PADDED_BOX_COUNTS = (32, 64, 128, 256)  # for each image; a batch with more boxes is trained without a graph
_FREE_MEMORY_FACTOR = 2  # times a step's memory. Graphs keep their own, beside that of validation and eager steps.


def pad_boxes(values: Tensor, box_count: int) -> Tensor:
    """Pad dimension 1 of a `Targets` tensor with zeros."""
    return F.pad(values, (0, 0) * (values.ndim - 2) + (0, box_count - values.shape[1]))


def find_cuda_graph_blocker(runner: Runner) -> str | None:
    """Return why the run's steps cannot be captured, or None if they can."""
    if runner.distributed:
        return "the run is distributed"
    if not (isinstance(runner.detector, PairDetector) and isinstance(runner.optim_wrapper, YOLO11OptimWrapper)):
        return "they need a PairDetector and YOLO11OptimWrapper"
    unsafe_class = find_graph_unsafe_class([*runner.detector.modules(), *runner.hooks, runner.optim_wrapper])
    if unsafe_class and runner.cfg.get("cuda_graphs") is not True:
        return f"{unsafe_class} is not declared cuda_graph_safe; set cuda_graphs=True if it is safe"
    return None


def has_memory_for_cuda_graphs() -> bool:
    return torch.cuda.mem_get_info()[0] >= _FREE_MEMORY_FACTOR * torch.cuda.memory_reserved()


class AcceleratedTrainStep:
    """Does what the model's `train_step` does. For a CUDA graph, the parameters must have gradients already.

    Args:
        compile_options: The arguments of `torch.compile`, or None. The loss and an epoch's last, smaller batch have
            varying shapes, and are not compiled.
    """

    def __init__(self, runner: Runner, compile_options: dict[str, Any] | None, use_cuda_graph: bool) -> None:
        self._model, self._detector, self._optim_wrapper = runner.model, runner.detector, runner.optim_wrapper
        self._compiled_batch_size = None
        if compile_options is not None:
            options = {"dynamic": False, **compile_options}
            self._compiled_prepare = torch.compile(self._detector.data_preprocessor.prepare, **options)
            self._compiled_forward = torch.compile(self._detector.forward_train, **options)
            self._compiled_batch_size = runner.train_dataloader.batch_sampler.batch_size
        self._graph_runner = None
        if use_cuda_graph:
            self._parameters = [parameter for parameter in self._detector.parameters() if parameter.grad is not None]
            self._graph_runner = CUDAGraphRunner(self._accumulate_gradients, self._optim_wrapper.device)

    def _compute_losses(self, batch: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        preprocessor = self._detector.data_preprocessor
        with self._optim_wrapper.optim_context(self._model):
            if isinstance(batch["inputs"], Tensor) and len(batch["inputs"]) == self._compiled_batch_size:
                batch = preprocessor.cast_data(batch)
                data = self._compiled_prepare(batch["inputs"]) | dict(data_samples=batch["data_samples"])
                losses = self._model(**data, mode="loss", forward_fn=self._compiled_forward)
            else:
                losses = self._model(**preprocessor(batch, True), mode="loss")
            return self._detector.parse_losses(losses)

    def _accumulate_gradients(self, pairs: Tensor, boxes: Tensor, labels: Tensor, ignored: Tensor) -> list[Tensor]:
        targets = Targets(boxes=boxes, labels=labels, ignored=ignored)
        loss, log_vars = self._compute_losses(dict(inputs=pairs, data_samples=targets))
        gradients = torch.autograd.grad(self._optim_wrapper.scale_loss(loss), self._parameters, materialize_grads=True)
        torch._foreach_add_([parameter.grad for parameter in self._parameters], gradients)
        self._log_names = list(log_vars)
        return [torch.stack(list(log_vars.values())).detach()]

    def __call__(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        targets = batch["data_samples"]
        if self._graph_runner and isinstance(targets, dict):
            tensors = targets["boxes"], targets["labels"], targets["ignored"]
            box_count = max(tensor.shape[1] for tensor in tensors)
            if padded_count := next((count for count in _PADDED_BOX_COUNTS if count >= box_count), None):
                (values,) = self._graph_runner(batch["inputs"], *(pad_boxes(item, padded_count) for item in tensors))
                self._optim_wrapper.update_from_gradients()
                return dict(zip(self._log_names, values.cpu(), strict=True))
        loss, log_vars = self._compute_losses(batch)
        self._optim_wrapper.update_params(loss)
        return log_vars
