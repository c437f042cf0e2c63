"""Upgrading a checkpoint, and the `run.json` beside it."""

from typing import Any

from mmxspec.checkpoint.migrations.config import upgrade_config

FORMAT_VERSION = 2


def _upgrade_state_from_format_1(checkpoint: dict[str, Any]) -> None:
    config = checkpoint["config"]
    scheduler = config.get("param_scheduler")
    if "param_schedulers" in checkpoint and isinstance(scheduler, dict) and scheduler["type"] == "YOLO11Scheduler":
        checkpoint["param_schedulers"] = [dict(finished_epochs=checkpoint["meta"]["epoch"])]

    # Format 1 kept the highest value of one metric.
    runtime_info = checkpoint.get("runtime_info") or {}
    if "best_score" in runtime_info:
        metric = config["default_hooks"]["checkpoint"].get("save_best", "coco/bbox_mAP")
        best = dict(score=runtime_info.pop("best_score"), epoch=runtime_info.pop("best_epoch"), rule="greater")
        runtime_info["best"] = {metric: best}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade `checkpoint` in place."""
    upgrade_config(checkpoint["config"])
    if checkpoint["format_version"] == 1:
        _upgrade_state_from_format_1(checkpoint)
    checkpoint["format_version"] = FORMAT_VERSION


def upgrade_run_record(record: dict[str, Any]) -> None:
    """Upgrade the content of a `run.json` in place. Format 1 has no version number."""
    upgrade_config(record["config"])
    record["format_version"] = FORMAT_VERSION
