"""Detecting in pairs from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.model import BaseModel

from mmxspec.checkpoint.model_spec import merge_model_spec
from mmxspec.config.errors import wrap_config_errors
from mmxspec.config.loading import load_config
from mmxspec.deploy.backends import TorchBackend, build_backend
from mmxspec.deploy.loading import load_model
from mmxspec.engine.machine import select_device
from mmxspec_core.inference.export_format import locate_export
from mmxspec_core.inference.predictor import Backend, ExportBackend, Predictor, override_input_settings
from mmxspec_core.inference.runtimes import Runtime
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.run_paths import locate_checkpoint


class PairInferencer(Predictor):
    """A `Predictor` for a checkpoint or an export. Threads can share it.

    Args:
        model: A checkpoint, a finished run's work directory or an export. It provides the classes and input settings.
        config: Replaces a checkpoint's model and test pipeline, or an export's `test_cfg`. A checkpoint with
            third-party components needs it.
        device: By default a CUDA GPU if there is one. An export's runtime chooses its own.
        thermal_range, homography: Replace the stored values; `homography` is a file, or `none`.
        frame_size: The camera's width and height. Pairs are then padded to that aspect ratio instead of a square.
        compile: Run a checkpoint through `torch.compile`. The first batch of each size then takes about a minute.

    Attributes:
        config_messages: One for each setting in which `config` differs from the stored model.
    """

    def __init__(
        self,
        model: str | Path,
        config: str | Path | None = None,
        device: str | None = None,
        thermal_range: str | Sequence[float] | None = None,
        homography: str | Path | None = None,
        frame_size: Sequence[int] | None = None,
        compile: bool = False,
    ) -> None:
        torch_device = select_device(device or None)
        cfg = None if config is None else load_config(config)
        self.config_messages: list[str] = []
        backend: Backend
        if path := locate_export(model):
            if compile:
                raise InputError("is an export, but --compile applies only to a checkpoint", path)
            runtime = Runtime(path)
            spec = runtime.metadata.to_spec()
            if cfg is not None:
                spec, self.config_messages = merge_model_spec(spec, cfg)
            spec = override_input_settings(spec, thermal_range, homography, frame_size)
            backend = ExportBackend(runtime, spec)
        else:
            path = locate_checkpoint(model)
            detector, spec, self.config_messages = load_model(path, cfg)
            spec = override_input_settings(spec, thermal_range, homography, frame_size)
            with wrap_config_errors(path):
                backend = build_backend(detector, spec, torch_device, compile)
        super().__init__(path, spec, backend)

    def get_torch_backend(self) -> TorchBackend:
        if not isinstance(self.backend, TorchBackend):
            raise InputError("is an export; expected a checkpoint", self.path)
        return self.backend

    @property
    def model(self) -> BaseModel:
        """The detector of a checkpoint, with conv and BN fused."""
        return self.get_torch_backend().model

    def collate_pairs(self, pairs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return the batch that a checkpoint's detector gets for (height, width, 4) pairs from `reader`."""
        return self.get_torch_backend().collate_pairs(pairs)
