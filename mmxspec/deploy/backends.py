"""The PyTorch backends of a `Predictor`."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from torch import Tensor

from mmxspec.config.resolution import get_shared_arguments
from mmxspec.datasets import LoadPair, PackPair, PairLetterbox, pair_collate
from mmxspec.datasets.pipeline import PairPipeline
from mmxspec.deploy.network import InferenceNetwork
from mmxspec.engine.cuda_graph import CUDAGraphRunner, find_graph_unsafe_class
from mmxspec.models import PairDetector, YOLO11Head
from mmxspec.models.task_modules.selection import convert_to_instances, select_detections
from mmxspec_core.inference.detections import Instances
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.inference.postprocessing import parse_test_cfg
from mmxspec_core.inference.predictor import replace_score_thr
from mmxspec_core.utils.errors import ConfigError


def _build_pipeline(spec: ModelSpec) -> PairPipeline:
    """Build the test pipeline with the spec's sizes in place of any that its transforms store."""
    sizes = dict(img_size=spec.img_size, frame_size=spec.frame_size)
    transforms = []
    for transform in spec.pipeline:
        transforms.append(transform | {key: sizes[key] for key in get_shared_arguments(transform) if key in sizes})
    with DefaultScope.overwrite_default_scope(spec.default_scope):
        return PairPipeline(transforms, test_mode=True)


class TorchBackend:
    """Run any MMDetection model through its `test_step`, which applies the model's own `test_cfg.score_thr`."""

    def __init__(self, model: BaseModel, spec: ModelSpec, device: torch.device) -> None:
        self.model = model.to(device)
        self._pipeline = _build_pipeline(spec)
        # A forward pass may keep state in its modules, as MMYOLO's heads do with their priors and fusions for a loss.
        self._forward_lock = Lock()

    def has_standard_pipeline(self) -> bool:
        """Return whether the test pipeline is equivalent to `preprocess_pair`, which exports use."""
        transforms = self._pipeline.transforms
        if [type(transform) for transform in transforms] != [LoadPair, PairLetterbox, PackPair]:
            return False
        return all(transform.centered for transform in transforms if isinstance(transform, PairLetterbox))

    def collate_pairs(self, pairs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Resize, pad and collate (height, width, 4) pairs as the test dataloader does."""
        return pair_collate([self._pipeline({"pair": pair}) for pair in pairs])

    @torch.no_grad()
    def __call__(self, pairs: Sequence[np.ndarray], score_thr: float) -> list[Instances]:
        batch = self.collate_pairs(pairs)
        with self._forward_lock:
            samples = self.model.test_step(batch)
        return [convert_to_instances(sample.pred_instances) for sample in samples]


class PairDetectorBackend(TorchBackend):
    """Run a `PairDetector`, optionally compiled, and as a CUDA graph if the device and its modules allow it.

    Attributes:
        run_network: Maps (batch, 4, height, width) uint8 pairs on any device to the outputs of `InferenceNetwork`.
    """

    def __init__(self, model: PairDetector, spec: ModelSpec, device: torch.device, compile: bool) -> None:
        super().__init__(model, spec, device)
        self._config = parse_test_cfg(spec.test_cfg)
        decode_pairs = InferenceNetwork(model).eval().decode_pairs
        forward = torch.compile(decode_pairs, dynamic=False) if compile else decode_pairs
        self.run_network: Callable[[Tensor], Sequence[Tensor]]
        if device.type == "cuda" and find_graph_unsafe_class(model.modules()) is None:
            self.run_network = CUDAGraphRunner(forward, device)
        else:
            self.run_network = lambda pairs: forward(pairs.to(device))

    @torch.no_grad()
    def __call__(self, pairs: Sequence[np.ndarray], score_thr: float) -> list[Instances]:
        config, batch = replace_score_thr(self._config, score_thr), self.collate_pairs(pairs)
        with self._forward_lock:
            outputs = self.run_network(batch["inputs"])
        return [
            convert_to_instances(select_detections(bboxes, scores, config, sample.metainfo))
            for sample, bboxes, scores in zip(batch["data_samples"], *outputs, strict=True)
        ]


def build_backend(model: BaseModel, spec: ModelSpec, device: torch.device, compile: bool) -> TorchBackend:
    if isinstance(model, PairDetector) and isinstance(model.bbox_head, YOLO11Head):
        return PairDetectorBackend(model, spec, device, compile)
    if compile:
        raise ConfigError(f"--compile needs a PairDetector with a YOLO11Head, but the model is {type(model).__name__}")
    return TorchBackend(model, spec, device)
