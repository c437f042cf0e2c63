"""An export as an MMEngine model, for the test loop."""

from pathlib import Path
from typing import Any

from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor

from mmxspec.models.task_modules.selection import convert_to_instance_data, get_input_geometry
from mmxspec_core.inference.postprocessing import parse_test_cfg, postprocess_candidates, select_candidates
from mmxspec_core.inference.runtimes import Runtime


@MODELS.register_module()
class ExportedDetector(BaseModel):
    """An ONNX or OpenVINO export. It takes (batch, 4, height, width) uint8 pairs on the CPU, and only predicts.

    Args:
        path: The `.onnx` or `.xml` file.
        test_cfg: The postprocessing settings. By default, those stored in the export.
    """

    accepts_padded_targets = True  # It never reads the targets.
    accepts_centered_padding = True

    def __init__(self, path: str, test_cfg: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.runtime = Runtime(Path(path))
        self.test_cfg = test_cfg or self.runtime.metadata.test_cfg
        self._config = parse_test_cfg(self.test_cfg)

    def test_step(self, data: dict[str, Any]) -> list[DetDataSample]:
        return self(data["inputs"], data["data_samples"])

    def forward(self, inputs: Tensor, data_samples: list[DetDataSample], mode: str = "predict") -> list[DetDataSample]:
        outputs = self.runtime(inputs.permute(0, 2, 3, 1).contiguous().numpy())
        for sample, bboxes, scores in zip(data_samples, *outputs, strict=True):
            candidates = select_candidates(bboxes, scores, self._config)
            detections = postprocess_candidates(candidates, self._config, get_input_geometry(sample.metainfo))
            sample.pred_instances = convert_to_instance_data(detections)
        return data_samples
