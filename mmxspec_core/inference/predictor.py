"""The interface that checkpoints and exports share for prediction, and its backend for exports."""

from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np

from mmxspec_core.evaluation.coco import MIN_SCORE
from mmxspec_core.imaging.decoding import ImageSource, PairReader
from mmxspec_core.imaging.registration import load_homography
from mmxspec_core.inference.detections import Detections, Instances, convert_to_detections
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.inference.postprocessing import (
    PostprocessConfig,
    parse_test_cfg,
    postprocess_candidates,
    select_candidates,
)
from mmxspec_core.inference.preprocessing import preprocess_pair
from mmxspec_core.inference.runtimes import Runtime
from mmxspec_core.utils.errors import ConfigError, InputError

type ImageSources = ImageSource | Sequence[ImageSource | None] | None


class Backend(Protocol):
    """The preprocessing, network and postprocessing of a model. A call changes no state that another call reads."""

    def __call__(self, pairs: Sequence[np.ndarray], score_thr: float) -> list[Instances]:
        """Detect in (height, width, 4) pairs. The result may include scores below `score_thr`."""


def replace_score_thr(config: PostprocessConfig, score_thr: float) -> PostprocessConfig:
    """Return `config` with a call's inclusive threshold, so that NMS skips the boxes that would be dropped after it."""
    return msgspec.structs.replace(config, score_thr=score_thr * (1 - 1e-6))


def override_input_settings(
    spec: ModelSpec,
    thermal_range: str | Sequence[float] | None = None,
    homography: str | Path | None = None,
    frame_size: Sequence[int] | None = None,
) -> ModelSpec:
    """Return `spec` with the settings that are given. `homography` is a file, `none` or `stored`."""
    return msgspec.structs.replace(
        spec,
        thermal_range=thermal_range or spec.thermal_range,
        homography=load_homography(homography or spec.homography, stored=spec.homography),
        frame_size=frame_size or spec.frame_size,
    )


class Predictor:
    """A trained model, ready for pairs. It is immutable: options are arguments of each call, so threads can share it.

    Attributes:
        path: The checkpoint or export.
        reader: Reads a pair with the spec's `thermal_range` and `homography`.
    """

    def __init__(self, path: Path, spec: ModelSpec, backend: Backend) -> None:
        self.path = path
        self.spec = spec
        self.backend = backend
        self.reader = PairReader(spec.thermal_range, spec.homography)

    @property
    def classes(self) -> list[str]:
        return list(self.spec.classes)

    def check_modalities(self, visible: object, infrared: object) -> None:
        """Raise if a modality is None, unless the model was trained to use the other one alone."""
        if visible is None and infrared is None:
            raise InputError("visible and infrared are both missing; pass at least one")
        if visible is not None and infrared is not None:
            return
        modality = "visible" if infrared is None else "infrared"
        if modality not in self.spec.standalone_modalities:
            reason = f"was not trained to work from the {modality} camera alone"
            raise InputError(f"{reason}; pass both modalities, or train with RandomCameraFault", self.path)

    def resolve_score_thr(self, score_thr: Any) -> float:
        """Validate a call's `score_thr`. None means 0.25, or `test_cfg.score_thr` if that is higher."""
        if score_thr is None:
            return max(MIN_SCORE, self.spec.test_cfg.get("score_thr", 0))
        if not (isinstance(score_thr, Real) and 0 <= float(score_thr) <= 1):
            raise ConfigError(f"score_thr={score_thr!r}: expected a number from 0 to 1")
        return float(score_thr)

    def detect(self, pairs: Sequence[np.ndarray], score_thr: float | None = None) -> list[Detections]:
        """Detect in one batch of (height, width, 4) pairs from `reader`."""
        score_thr = self.resolve_score_thr(score_thr)
        return [convert_to_detections(item, self.spec.classes, score_thr) for item in self.backend(pairs, score_thr)]

    def _zip_sources(self, visible: Any, infrared: Any) -> list[tuple[ImageSource | None, ImageSource | None]]:
        self.check_modalities(visible, infrared)
        if isinstance(visible, str | Path | np.ndarray):
            visible = [visible]
        if isinstance(infrared, str | Path | np.ndarray):
            infrared = [infrared]
        if visible is None:
            visible = [None] * len(infrared)
        if infrared is None:
            infrared = [None] * len(visible)
        if len(visible) != len(infrared):
            raise InputError(f"got {len(visible)} visible images but {len(infrared)} infrared images")
        source_pairs = list(zip(visible, infrared, strict=True))
        for source_pair in source_pairs:
            self.check_modalities(*source_pair)
        return source_pairs

    def __call__(
        self,
        visible: ImageSources = None,
        infrared: ImageSources = None,
        score_thr: float | None = None,
        batch_size: int = 1,
    ) -> dict[str, list[Detections]]:
        """Detect in one pair, or in two lists of images. Arrays are as `cv2.imread` returns them: BGR or gray.

        A modality may be omitted, or be None in a list, if the model was trained to work without it.

        Args:
            score_thr: The lowest score to return. By default 0.25, or `test_cfg.score_thr` if that is higher.

        Returns:
            Under `predictions`, for each pair: `bboxes` as x1, y1, x2, y2 in the visible image's pixels, `scores`,
            `labels` and `names`, by descending score.
        """
        if not isinstance(batch_size, Integral) or batch_size < 1:
            raise ConfigError(f"batch_size={batch_size!r}: expected an integer >= 1")
        score_thr = self.resolve_score_thr(score_thr)
        source_pairs = self._zip_sources(visible, infrared)
        predictions = []
        for start in range(0, len(source_pairs), batch_size):
            pairs = [self.reader(*source_pair) for source_pair in source_pairs[start : start + batch_size]]
            predictions += self.detect(pairs, score_thr)
        return {"predictions": predictions}


class ExportBackend:
    """The backend of an ONNX or OpenVINO export."""

    def __init__(self, runtime: Runtime, spec: ModelSpec) -> None:
        runtime.require_sizes(spec.img_size, spec.frame_size)
        self._runtime = runtime
        self._config = parse_test_cfg(spec.test_cfg)

    def __call__(self, pairs: Sequence[np.ndarray], score_thr: float) -> list[Instances]:
        config, metadata = replace_score_thr(self._config, score_thr), self._runtime.metadata
        samples = [preprocess_pair(pair, metadata.img_size, metadata.frame_size) for pair in pairs]
        bboxes, scores = self._runtime(np.stack([padded for padded, _ in samples]))
        return [
            postprocess_candidates(select_candidates(bboxes[index], scores[index], config), config, geometry)
            for index, (_, geometry) in enumerate(samples)
        ]


def load_export_predictor(
    path: Path,
    thermal_range: str | Sequence[float] | None = None,
    homography: str | Path | None = None,
    frame_size: Sequence[int] | None = None,
) -> Predictor:
    """Open an export without importing PyTorch. The other arguments are those of `override_input_settings`."""
    runtime = Runtime(path)
    spec = override_input_settings(runtime.metadata.to_spec(), thermal_range, homography, frame_size)
    return Predictor(path, spec, ExportBackend(runtime, spec))
