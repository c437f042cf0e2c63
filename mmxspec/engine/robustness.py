"""Evaluating a model under each image corruption and infrared shift."""

import math
import pickle
import statistics
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.evaluator import Evaluator
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmxspec.datasets.pipeline import PairPipeline
from mmxspec.datasets.transforms.boxes import Sample
from mmxspec.datasets.transforms.corruptions import CORRUPTION_NAMES, CameraFault
from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.evaluation.metrics import PairCocoMetric
from mmxspec_core.evaluation.coco import AP, AP50
from mmxspec_core.utils.console import track_progress
from mmxspec_core.utils.errors import ConfigError

SHIFTS = (2, 4, 8, 10, 16)
DIRECTIONS = ("right", "down_right", "down", "down_left", "left", "up_left", "up", "up_right")
_LOADED_KEY = "loaded_sample"


class Score(NamedTuple):
    ap50: float
    ap: float


class RobustnessReport:
    """The `scores` of each condition. A shift has one for each direction, and their mean under its own name."""

    def __init__(self, scores: dict[str, Score]) -> None:
        self.scores = dict(scores)
        for pixels in SHIFTS:
            direction_scores = self.get_direction_scores(pixels)
            self.scores[f"shift_{pixels}"] = Score(
                ap50=statistics.fmean(score.ap50 for score in direction_scores),
                ap=statistics.fmean(score.ap for score in direction_scores),
            )
        self.metrics = {}
        for name, score in self.scores.items():
            self.metrics[f"robustness/{name}/bbox_mAP_50"] = score.ap50
            self.metrics[f"robustness/{name}/bbox_mAP"] = score.ap

    def get_direction_scores(self, pixels: int) -> list[Score]:
        return [self.scores[f"shift_{pixels}_{direction}"] for direction in DIRECTIONS]


def _build_corruptions() -> dict[str, CameraFault]:
    corruptions = {name: CameraFault(name) for name in CORRUPTION_NAMES}
    for pixels in SHIFTS:
        for index, direction in enumerate(DIRECTIONS):
            angle = index * math.pi / 4
            shift = round(pixels * math.cos(angle), 6), round(pixels * math.sin(angle), 6)
            corruptions[f"shift_{pixels}_{direction}"] = CameraFault(shift=shift)
    return corruptions


def _copy_sample(sample: Sample) -> Sample:
    """Transforms may write to a sample's arrays."""
    return {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in sample.items()}


class _KeepLoadedSample:
    """Runs the transforms that follow `LoadPair`, and attaches their input to the packed sample."""

    def __init__(self, pipeline: PairPipeline, pipeline_index: int) -> None:
        self.pipeline = pipeline
        self.pipeline_index = pipeline_index

    def __call__(self, sample: Sample) -> Any:
        sample.pop("load_another", None)  # It refers to the dataset, which a worker must not send with each batch.
        packed = self.pipeline(_copy_sample(sample))
        packed["data_samples"].set_field((self.pipeline_index, sample), _LOADED_KEY)
        return packed


class RobustnessHook(Hook):
    """Runs every condition on each test batch while it is in memory, so that each image is decoded once.

    The detections of 49 conditions are appended to files, and scored one condition at a time.

    Args:
        runner: Its test loader must not have started.
        temporary_directory: An empty directory for this rank's detections.
    """

    def __init__(self, runner: Runner, temporary_directory: Path) -> None:
        pair_datasets = list_pair_datasets(runner.test_dataloader.dataset)
        metrics = [metric for metric in runner.test_evaluator.metrics if isinstance(metric, PairCocoMetric)]
        if not pair_datasets or not metrics or metrics[0].prefix != PairCocoMetric.default_prefix:
            raise ConfigError(
                "--robustness needs a PairDataset in test_dataloader and PairCocoMetric in test_evaluator"
            )
        self._metric = deepcopy(metrics[0])
        self._evaluator = Evaluator(self._metric)
        self._directory = temporary_directory
        self._corruptions = _build_corruptions()
        self._pipelines: list[PairPipeline] = []
        for index, dataset in enumerate(pair_datasets):
            transforms = dataset.pipeline.transforms
            start = transforms.index(dataset.load_transform) + 1
            self._pipelines.append(PairPipeline(transforms[start:], dataset.test_mode))
            transforms[start:] = [_KeepLoadedSample(self._pipelines[index], index)]

    def before_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        pipeline_indices, samples = zip(*(item.pop(_LOADED_KEY) for item in data_batch["data_samples"]), strict=True)
        image_ids = [item.img_id for item in data_batch["data_samples"]]
        loader = runner.test_dataloader
        with ThreadPoolExecutor(max(loader.num_workers, 1)) as pool:
            for name, corruption in self._corruptions.items():
                corrupted_samples = list(pool.map(corruption, map(_copy_sample, samples)))
                packed_samples = []
                for index, sample, image_id in zip(pipeline_indices, corrupted_samples, image_ids, strict=True):
                    sample["img_id"] = image_id  # A dataset wrapper may have replaced the pair's own.
                    packed_samples.append(self._pipelines[index](sample))
                batch = loader.collate_fn(packed_samples)
                self._evaluator.process(runner.model.test_step(batch), batch)
                with (self._directory / name).open("ab") as file:
                    pickle.dump(self._metric.results, file)
                self._metric.results.clear()

    def compute_report(self, runner: Runner, clean_metrics: dict[str, float]) -> RobustnessReport:
        """`runner.test()` must have run, and returned `clean_metrics`."""
        scores = {"clean": Score(clean_metrics[AP50], clean_metrics[AP])}
        for name in track_progress(self._corruptions, "scoring corruptions", len(self._corruptions)):
            with (self._directory / name).open("rb") as file:
                while file.peek():
                    self._metric.results += pickle.load(file)
            metrics = self._evaluator.evaluate(len(runner.test_dataloader.dataset))
            scores[name] = Score(metrics[AP50], metrics[AP])
        return RobustnessReport(scores)
