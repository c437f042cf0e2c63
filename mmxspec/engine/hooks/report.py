from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.evaluator import Evaluator
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe, weight_neutral
from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.engine.logging import log_message
from mmxspec.engine.result_files import archive_files, list_result_files
from mmxspec.evaluation.metrics import PairMetric
from mmxspec.visualization.batches import draw_batch
from mmxspec_core.evaluation.coco import CocoReport
from mmxspec_core.utils.console import console
from mmxspec_core.utils.files import create_unused_directory, write_json
from mmxspec_core.utils.text import format_count
from mmxspec_core.visualization.pairs import save_image
from mmxspec_core.visualization.plots import plot_history
from mmxspec_core.visualization.reports import save_curves, save_detections
from mmxspec_core.visualization.tables import build_report_table

_VALIDATION_RESULT_NAMES = ("metrics.json", "pr_curve.png", "miss_rate.png")


@HOOKS.register_module()
@cuda_graph_safe
@weight_neutral
class ReportHook(Hook):
    """Prints the warnings about the data and the tables of scores, and leaves plots and results in the work dir."""

    priority = "BELOW_NORMAL"  # after the history has this epoch

    def __init__(self) -> None:
        self._last_metrics: dict[str, float] = {}

    def _describe_dataset(self, dataset: Any, action: str | None = None) -> None:
        for pair_dataset in list_pair_datasets(dataset):
            if action:
                log_message(
                    f"{action} on the {format_count(len(pair_dataset), 'pair')} of the {pair_dataset.split} split"
                )
            for warning in pair_dataset.warnings:
                log_message(warning)

    def before_train(self, runner: Runner) -> None:
        self._describe_dataset(runner.train_dataloader.dataset)
        if runner.val_loop is not None:
            self._describe_dataset(runner.val_dataloader.dataset, "Validating")
        self._archive_results(runner)

    @master_only
    def _archive_results(self, runner: Runner) -> None:
        """The directory of a new run may hold the results of a test, or of a run whose checkpoints were deleted."""
        work_dir = Path(runner.work_dir)
        paths = [path for path in list_result_files(work_dir) if path.name in _VALIDATION_RESULT_NAMES]
        if paths and runner.epoch == 0:
            log_message(f"Earlier results: moved to {archive_files(paths, work_dir)}")

    def before_test(self, runner: Runner) -> None:
        self._describe_dataset(runner.test_dataloader.dataset, "Testing")

    @master_only
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter == 0:
            image = draw_batch(data_batch["inputs"], data_batch["data_samples"], runner.cfg.classes)
            save_image(image, Path(runner.work_dir, "train_batch.jpg"))

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        self._last_metrics = metrics
        self._plot_history(runner)

    @master_only
    def after_train(self, runner: Runner) -> None:
        if self._last_metrics:
            self._write_results(runner.val_evaluator, self._last_metrics, Path(runner.work_dir))
        else:
            self._plot_history(runner)

    def _plot_history(self, runner: Runner) -> None:
        if history := runner.message_hub.get_info("history"):
            plot_history(history, Path(runner.work_dir, "curves.png"))

    @master_only
    def after_test_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        directory = Path(runner.work_dir)
        if list_result_files(directory):  # Unlike `apis.test`, `Runner.test` may be called in any directory.
            directory = create_unused_directory(directory / "test")
            log_message(f"{runner.work_dir} already holds results; writing to {directory}")
        self._write_results(runner.test_evaluator, metrics, directory, with_detections=True)

    def _write_results(
        self, evaluator: Evaluator, metrics: dict[str, float], work_dir: Path, with_detections: bool = False
    ) -> None:
        reports = [metric.report for metric in evaluator.metrics if isinstance(metric, PairMetric) and metric.report]
        write_json(metrics, work_dir / "metrics.json", indent=2)
        save_curves(reports, work_dir)
        for report in reports:
            console.print(build_report_table(report))
            if with_detections and isinstance(report, CocoReport):
                save_detections(report.scored, work_dir)
