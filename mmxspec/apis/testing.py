"""Testing."""

from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process, master_only

from mmxspec.apis.inferencer import PairInferencer
from mmxspec.config.errors import wrap_config_errors, wrap_disk_errors
from mmxspec.config.loading import apply_flags, read_config_file, set_override
from mmxspec.config.max_dets import set_max_dets
from mmxspec.config.resolution import list_dataset_configs
from mmxspec.config.testing import build_test_config, read_model_spec
from mmxspec.deploy.sanitizing import sanitize_config
from mmxspec.engine import PairRunner
from mmxspec.engine.cleanup import close_runner_on_exit
from mmxspec.engine.hooks.visualization import ComparisonHook
from mmxspec.engine.launch import start_distributed
from mmxspec.engine.logging import log_message
from mmxspec.engine.result_files import archive_test_results, claim_image_directory, claim_test_directory
from mmxspec.engine.robustness import RobustnessHook
from mmxspec.patches.config_paths import CONFIG_DIR
from mmxspec.visualization.robustness import write_robustness_report
from mmxspec_core.dataset_readers import cache_dataset_indexes
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.files import create_staging_directory
from mmxspec_core.utils.output_paths import check_outside_dataset


def load_model_config(model: str | Path, **flags: Any) -> Config:
    """Return a config for `test` or `profile` that describes a checkpoint, a work directory or an export.

    Args:
        flags: As in `load_config`. The data is by default the one that the model was trained on.
    """
    path, spec = read_model_spec(model)
    cfg = Config(read_config_file(CONFIG_DIR / "_base_/evaluation.py").to_dict())
    cfg.update(classes=spec.classes, img_size=spec.img_size, data_root=spec.training_data.data_root)
    if spec.model is None:
        cfg.model = dict(type="ExportedDetector", path=str(path), test_cfg=spec.test_cfg)
    else:
        cfg.model, cfg.test_dataloader.dataset.pipeline = sanitize_config([spec.model, spec.pipeline], path)
    with wrap_config_errors(path):
        apply_flags(cfg, **flags)
    return cfg


def _build_comparison_hook(runner: PairRunner, show_dir: Path, model: Path, other: str | Path | None) -> ComparisonHook:
    cfg, dataset = runner.cfg, runner.test_dataloader.dataset
    for dataset_config in list_dataset_configs(cfg.test_dataloader):
        check_outside_dataset(show_dir, dataset_config.get("data_root") or cfg.data_root, "--show-dir")
    if other is None:
        return ComparisonHook(dataset, show_dir, model.name, None)
    inferencer = PairInferencer(other, device=cfg.get("device"), homography=cfg.homography or "none")
    title, other_title = ("/".join(path.resolve().parts[-2:]) for path in (model, read_model_spec(other)[0]))
    return ComparisonHook(dataset, show_dir, title, (other_title, lambda *pair: inferencer(*pair)["predictions"][0]))


def _run_test(runner: PairRunner, robustness_hook: RobustnessHook | None, output_directory: Path) -> dict[str, float]:
    if is_main_process():
        archive = archive_test_results(output_directory)
        if archive:
            log_message(f"Earlier results: moved to {archive}")
    with close_runner_on_exit(runner, runner.test_dataloader.batch_sampler.batch_size):
        metrics = runner.test()
        if robustness_hook:
            report = robustness_hook.compute_report(runner, metrics)
            metrics = metrics | report.metrics
            master_only(write_robustness_report)(report, output_directory)
    return metrics


def test(
    cfg: Config,
    model: str | Path,
    work_dir: str | Path | None = None,
    show_dir: str | Path | None = None,
    img_size: int | None = None,
    batch_size: int | None = None,
    split: str | None = None,
    compare: str | Path | None = None,
    robustness: bool = False,
    max_dets: int | None = None,
) -> dict[str, float]:
    """Score a checkpoint, a work dir's last one or an export on the test split, or on val if there is none.

    The classes are the model's, and so are the image size and the rules for reading pairs unless given.

    Args:
        cfg: From `load_config`, or from `load_model_config` to test the model exactly as it was trained.
        work_dir: By default a new directory beside the model. The results of an earlier test there are moved to
            `previous/`; a training run, or any other file that would be overwritten, is an error.
        show_dir: Where to draw each pair's ground truth beside its detections; in a new subdirectory if one of
            those images exists.
        compare: A second model to draw there.
        robustness: Also score the model under each corruption, which takes fifty times as long.
        max_dets: How many detections of each class in each image COCO AP counts; by default 100.
    """
    if compare and not show_dir:
        raise InputError("--compare draws a second model, so it needs --show-dir")
    cfg = deepcopy(cfg)
    with wrap_config_errors("--launcher"):
        start_distributed(cfg)  # It selects the GPU, so it comes before any model is loaded.
    with ExitStack() as stack:
        with wrap_config_errors(cfg.filename), cache_dataset_indexes():
            if not cfg.get("test_dataloader"):
                raise ConfigError("test_dataloader is not set")
            if img_size:
                set_override(cfg, "img_size", img_size)
            cfg, path, messages = build_test_config(cfg, model)
            if max_dets is not None:
                messages += set_max_dets(cfg, max_dets)
            if split:
                for dataset in list_dataset_configs(cfg.test_dataloader):
                    dataset["split"] = split
            if batch_size:
                cfg.test_dataloader.batch_size = batch_size
            given_directory = Path(work_dir).expanduser() if work_dir else None
            default_directory = path.with_name(f"test_{path.stem}")
            stack.enter_context(wrap_disk_errors(given_directory or default_directory))
            output_directory = stack.enter_context(claim_test_directory(given_directory, default_directory))
            cfg.update(val_dataloader=None, val_cfg=None, val_evaluator=None, work_dir=str(output_directory))
            runner = PairRunner.from_cfg(cfg, is_test_config=True)
            _ = runner.test_loop
            if show_dir:
                hook = _build_comparison_hook(runner, Path(show_dir).expanduser(), path, compare)
                image_paths = hook.relative_paths.values()
                show_dir = stack.enter_context(claim_image_directory(hook.output_directory, image_paths))
                hook.output_directory = show_dir
                runner.register_hook(hook)
            robustness_hook = None
            if robustness:
                temporary_directory = stack.enter_context(create_staging_directory(output_directory))
                robustness_hook = RobustnessHook(runner, temporary_directory)
                runner.register_hook(robustness_hook)
        for message in messages:
            log_message(message)
        metrics = _run_test(runner, robustness_hook, output_directory)
        log_message(f"Results: {output_directory}" + (f"\nImages: {show_dir}" if show_dir else ""))
    return metrics
