"""Computing a study's metrics and table notes from the detections of its runs."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mmxspec.config.components import is_component_of
from mmxspec.evaluation.metrics import PairCocoMetric
from mmxspec.studies.data import StudyData
from mmxspec.studies.definition import Row, Study
from mmxspec.studies.plan import Run
from mmxspec.studies.third_party_results import read_third_party_results
from mmxspec_core.dataset_readers.official import has_official_size
from mmxspec_core.evaluation.bootstrap import (
    RESAMPLES,
    compute_difference_interval,
    compute_resampled_ap,
    sample_frame_weights,
)
from mmxspec_core.evaluation.coco import AP, AP50, CocoReport
from mmxspec_core.evaluation.coco_tables import DEFAULT_MAX_DETS
from mmxspec_core.evaluation.coverage import describe_coverage
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.evaluation.scoring_set import ScoringSet, get_image_name
from mmxspec_core.utils.console import console
from mmxspec_core.utils.files import read_json
from mmxspec_core.utils.garbage_collection import pause_garbage_collection
from mmxspec_core.utils.nested import iter_nested_dicts

METRIC_KEYS = {
    "AP50": AP50,
    "AP": AP,
    "day_AP50": "coco/day/bbox_mAP_50",
    "day_AP": "coco/day/bbox_mAP",
    "night_AP50": "coco/night/bbox_mAP_50",
    "night_AP": "coco/night/bbox_mAP",
}
COMPARED_METRICS = ("AP50", "AP")
RowMetrics = dict[str, Any]


class ScoredData(NamedTuple):
    """What a row's AP is a mean over. Rows are compared only if this is equal."""

    frame_names: tuple[str, ...]
    class_names: tuple[str, ...]
    max_dets: int


def _describe_scored_data(scoring_set: ScoringSet, max_dets: int) -> ScoredData:
    annotations = scoring_set.annotations
    labeled_ids = {box["category_id"] for box in annotations["annotations"] if not box.get("iscrowd")}
    class_names = sorted(item["name"].casefold() for item in annotations["categories"] if item["id"] in labeled_ids)
    return ScoredData(tuple(map(get_image_name, annotations["images"])), tuple(class_names), max_dets)


@dataclass
class RowResult:
    row: Row
    is_resampled: bool  # Resampling is slow, and only a study with a baseline needs it.
    runs: list[dict[str, float]] = field(default_factory=list)  # the metrics of each run, in percent
    resamples: list[np.ndarray] = field(default_factory=list)
    cost: dict[str, Any] = field(default_factory=dict)
    scored_data: ScoredData | None = None
    notes: list[str] = field(default_factory=list)

    def add_run(self, scoring_set: ScoringSet, with_miss_rate: bool, max_dets: int = DEFAULT_MAX_DETS) -> None:
        self.scored_data = _describe_scored_data(scoring_set, max_dets)
        report = CocoReport(scoring_set, max_dets)
        for warning in report.warnings:
            console.print(f"{self.row.name}: warning: {warning}")
        metrics = {}
        for name, key in METRIC_KEYS.items():
            if report.metrics.get(key, -1) >= 0:
                metrics[name] = 100 * report.metrics[key]
        if with_miss_rate:
            miss_rate_report = MissRateReport(scoring_set)
            self.notes += [f"Miss rate: {warning}." for warning in miss_rate_report.warnings]
            if "all" in miss_rate_report.metrics:
                metrics["miss_rate"] = miss_rate_report.metrics["all"]
        self.runs.append(metrics)
        if self.is_resampled:
            frame_weights = sample_frame_weights(len(report.subsets["all"]))
            self.resamples.append(100 * compute_resampled_ap(report.tables, frame_weights))

    @property
    def comparison_key(self) -> tuple[str, str, ScoredData | None]:
        return self.row.train_on, self.row.test_on, self.scored_data

    def compute_mean(self, name: str) -> float:
        return statistics.fmean(run[name] for run in self.runs)


def score_third_party_rows(study: Study, datasets: dict[str, StudyData], seeds: Sequence[int]) -> list[RowResult]:
    """Return a result for every row, in which only the third-party result files have been scored yet."""
    has_baseline = any(row.baseline for row in study.rows)
    results = [RowResult(row, has_baseline) for row in study.rows]
    for result in results:
        row = result.row
        if row.results and datasets:
            test_data = datasets[row.test_on]
            with pause_garbage_collection():
                for scoring_set, warnings in read_third_party_results(
                    row, seeds or row.seeds or study.seeds, test_data
                ):
                    result.add_run(scoring_set, test_data.index.uses_miss_rate)
                    result.notes += [f"{row.name}: {text}." for text in warnings + describe_coverage(scoring_set)]
    return results


def _get_max_dets(run: Run) -> int:
    for metric in iter_nested_dicts(run.inputs.cfg.get("test_evaluator")):
        if is_component_of(metric, "test_evaluator", PairCocoMetric):
            return metric.get("max_dets", DEFAULT_MAX_DETS)
    return DEFAULT_MAX_DETS


def score_finished_runs(results: list[RowResult], runs: Sequence[Run], costs: Sequence[dict[str, Any]]) -> None:
    """Add the finished runs to `results`, and one of `costs` to each row that has a config."""
    config_results = [result for result in results if result.row.config]
    for result, cost in zip(config_results, costs, strict=True):
        result.cost = cost
        for run in runs:
            if run.row is result.row and run.state == "finished":
                with pause_garbage_collection():
                    annotations = read_json(run.stamp_path.with_name("annotations.json"))
                    detections = read_json(run.stamp_path.with_name("detections.json"))
                    scoring_set = ScoringSet(annotations, detections)
                    result.add_run(scoring_set, run.test_data.index.uses_miss_rate, _get_max_dets(run))


def _compare_with_baseline(result: RowResult, baseline: RowResult) -> RowMetrics:
    """One run says nothing about the variance between seeds, so both rows need two for a confidence interval."""
    metrics: RowMetrics = {}
    for name in COMPARED_METRICS:
        metrics[f"{name}_gain"] = result.compute_mean(name) - baseline.compute_mean(name)
    if min(len(result.runs), len(baseline.runs)) > 1:
        interval = compute_difference_interval(result.resamples, baseline.resamples)
        for name, (low, high) in zip(COMPARED_METRICS, interval.T.tolist(), strict=True):
            metrics |= {f"{name}_gain_low": low, f"{name}_gain_high": high}
    return metrics


def _summarize_row(result: RowResult, baseline: RowResult | None, with_paper: bool) -> RowMetrics:
    metrics: RowMetrics = {"name": result.row.name, "runs": len(result.runs)}
    if result.runs:
        for name in result.runs[0]:
            metrics[name] = result.compute_mean(name)
            if len(result.runs) > 1:
                metrics[f"{name}_sd"] = statistics.stdev(run[name] for run in result.runs)
    if result.runs and baseline and baseline is not result:
        metrics |= _compare_with_baseline(result, baseline)
    if result.cost:
        metrics |= dict(params_m=result.cost["params"] / 1e6, gmacs=result.cost["gmacs"])
    if "latency_ms" in result.cost:
        metrics["latency_ms"] = result.cost["latency_ms"]
    if with_paper:
        metrics |= {f"paper_{name}": value for name, value in result.row.paper.items()}
    return metrics


def summarize_rows(results: list[RowResult], datasets: dict[str, StudyData]) -> list[RowMetrics]:
    """Compare each row with the first baseline that has the same train data, test frames and classes.

    The paper's metrics are included only if every dataset has the size of its benchmark.
    """
    with_paper = all(has_official_size(name, data.index) for name, data in datasets.items())
    baselines: dict[Any, RowResult] = {}
    for result in results:
        if result.row.baseline:
            baselines.setdefault(result.comparison_key, result)
    return [
        _summarize_row(result, baselines.get(result.comparison_key), with_paper)
        for result in results
        if with_paper or result.row.config or result.row.results
    ]


def _describe_incomparable_rows(results: list[RowResult]) -> list[str]:
    """Return a note for each group of rows, if the rows of one dataset differ in their test frames or classes."""
    groups_by_dataset: dict[tuple[str, str], dict[ScoredData, list[str]]] = {}
    for result in results:
        if result.scored_data:
            groups = groups_by_dataset.setdefault((result.row.train_on, result.row.test_on), {})
            groups.setdefault(result.scored_data, []).append(result.row.name)
    notes = []
    for groups in groups_by_dataset.values():
        if len(groups) == 1:
            continue
        for (frame_names, class_names, max_dets), row_names in groups.items():
            notes.append(
                f"{', '.join(row_names)}: scored on the classes {', '.join(map(repr, class_names))} in "
                f"{len(frame_names):,} frames with max_dets={max_dets}, so not comparable with the other rows."
            )
    return notes


def build_notes(results: list[RowResult], datasets: dict[str, StudyData], rows: list[RowMetrics]) -> list[str]:
    notes = [
        f"{data.index.root.name}: {len(data.index.splits.get('train', ())):,} train pairs; scored on the "
        f"{len(data.index.splits[data.split]):,} of its {data.split} split."
        for data in datasets.values()
    ]
    if any(result.runs for result in results):
        notes.append("Scores are in percent, at the last epoch, as mean ± standard deviation over the runs.")
    if any("AP_gain" in row for row in rows):
        names = ", ".join(result.row.name for result in results if result.row.baseline)
        notes.append(
            f"Δ is the difference from the baseline ({names}), with the 95% interval of {RESAMPLES:,} resamples of "
            "the test frames and Student's t for the seeds. The interval needs at least two runs in both rows."
        )
    notes += _describe_incomparable_rows(results)
    notes += dict.fromkeys(note for result in results for note in result.notes)
    costs = [result.cost for result in results if result.cost]
    for img_size, device in dict.fromkeys((cost["img_size"], cost["device"]) for cost in costs):
        note = f"GMACs are for one pair of {img_size} x {img_size} px."
        if any("latency_ms" in row for row in rows):
            note += f" So is the latency, in PyTorch on {device}."
        notes.append(note)
    if any(key.startswith("paper_") for row in rows for key in row):
        notes.append("The paper's metrics are quoted, not measured here; its latency is on an RTX 4090.")
    return notes
