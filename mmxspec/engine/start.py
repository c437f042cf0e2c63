"""Choosing what a run starts from: random weights, a pretrained file, or a checkpoint to resume."""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from mmxspec.checkpoint.format import Checkpoint, read_checkpoint
from mmxspec.checkpoint.model_spec import get_model_spec
from mmxspec.checkpoint.pretrained import Pretrained
from mmxspec.checkpoint.resuming import check_same_run
from mmxspec.checkpoint.work_dir import find_newest_valid_checkpoint
from mmxspec.config.inheritance import inherit_training_settings
from mmxspec.config.resolution import get_class_channels, resolve_config, set_class_channels
from mmxspec.datasets.wrappers import get_dataset_fingerprint
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.run_paths import contains_run, locate_checkpoint, locate_latest_checkpoint


class Start(NamedTuple):
    resume_path: Path | None
    messages: list[str]


def _read_latest(work_dir: Path) -> tuple[Path, Checkpoint, list[str]]:
    path, checkpoint, errors = find_newest_valid_checkpoint(work_dir)
    return path, checkpoint, [f"{error}; going back to the checkpoint before it" for error in errors]


def _read_requested(path: Path, work_dir: Path) -> tuple[Path, Checkpoint, list[str]]:
    """A requeued command must not discard what its first attempt trained, nor overwrite another run."""
    path = locate_latest_checkpoint(path)
    checkpoint = read_checkpoint(path)
    if not contains_run(work_dir) or path.resolve().parent == work_dir.resolve():
        return path, checkpoint, []
    latest_path, latest, messages = _read_latest(work_dir)
    history, latest_history = (item.get("runtime_info", {}).get("history") for item in (checkpoint, latest))
    if not history or (latest_history or [])[: len(history)] != history:
        raise InputError(f"already holds a run that does not continue {path}; choose another --work-dir", work_dir)
    return latest_path, latest, [*messages, f"{latest_path} continues {path}, so the run resumes from there"]


def fit_config_to_pretrained(cfg: Config) -> list[str]:
    """Give `cfg` the class branch and the data settings of the file in `load_from`, if any. Return messages to log."""
    if cfg.get("load_from"):
        cfg.load_from = str(locate_checkpoint(cfg.load_from))
        pretrained = Pretrained(cfg.load_from)
        set_class_channels(cfg.model, pretrained.class_channels)
        if pretrained.spec:
            return inherit_training_settings(cfg, pretrained.spec, cfg.load_from)
    if cfg.get("homography") == "stored":
        raise ConfigError("--homography stored needs an mmxspec checkpoint in --pretrained; pass a homography file")
    return []


def prepare_start(cfg: Config, prefer_work_dir: bool = False) -> Start:
    """Fit the model of `cfg` to the file that it starts from, and check that a run to resume is this run.

    As in MMEngine, `resume=True` resumes `load_from`, or else the work directory's latest checkpoint.

    Args:
        prefer_work_dir: Resume the work directory if it holds a run. Otherwise `load_from` is a pretrained file.
    """
    work_dir, has_resume = Path(cfg.work_dir), bool(cfg.get("resume"))
    cfg.resume = False
    if has_resume and cfg.get("load_from"):
        path, checkpoint, messages = _read_requested(Path(cfg.load_from), work_dir)
    elif (has_resume or prefer_work_dir) and contains_run(work_dir):
        path, checkpoint, messages = _read_latest(work_dir)
    else:
        messages = fit_config_to_pretrained(cfg)
        if has_resume or prefer_work_dir:
            messages.append(f"{work_dir} holds no checkpoint yet, so the run starts anew")
        return Start(None, messages)

    cfg.load_from = checkpoint["config"].get("load_from")  # The config records how the run first started.
    if cfg.load_from:  # The pretrained file may be gone, but the checkpoint has what the run inherited from it.
        inherit_training_settings(cfg, get_model_spec(checkpoint, path), path)
    set_class_channels(cfg.model, get_class_channels(checkpoint["config"].get("model")))
    resolved = deepcopy(cfg)
    resolve_config(resolved)
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope")):
        fingerprint = get_dataset_fingerprint(DATASETS.build(resolved.train_dataloader.dataset))
    check_same_run(checkpoint, resolved.to_dict(), fingerprint, path)
    return Start(path, messages)
