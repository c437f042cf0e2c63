"""Training."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from itertools import takewhile
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, broadcast_object_list, is_main_process

from mmxspec.checkpoint.work_dir import WorkDirBusyError, lock_work_dir
from mmxspec.config.errors import wrap_config_errors, wrap_disk_errors
from mmxspec.engine import PairRunner
from mmxspec.engine.cleanup import close_runner_on_exit
from mmxspec.engine.launch import start_distributed
from mmxspec.engine.logging import log_message
from mmxspec_core.dataset_readers import cache_dataset_indexes
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import iter_numbered_paths
from mmxspec_core.utils.output_paths import check_outside_dataset
from mmxspec_core.utils.run_paths import contains_run, locate_latest_checkpoint, record_early_stop


def _lock_given_work_dir(stack: ExitStack, work_dir: Path, is_resuming: bool) -> Path:
    stack.enter_context(lock_work_dir(work_dir, wait=is_resuming))
    if contains_run(work_dir) and not is_resuming:
        raise InputError("already holds a run; add --resume, or choose another --work-dir", work_dir)
    return work_dir


def _lock_default_work_dir(stack: ExitStack, cfg: Config, is_resuming: bool) -> Path:
    """The default is `work_dirs/CONFIG`, or `CONFIG_2` and so on if that is taken."""
    default = Path("work_dirs", Path(cfg.filename or "run").stem)
    if cfg.get("data_root"):
        check_outside_dataset(default, cfg.data_root, "--work-dir")
    if is_resuming and not (cfg.get("resume") and cfg.get("load_from")):
        runs = list(filter(contains_run, takewhile(Path.exists, iter_numbered_paths(default))))
        if not runs:
            raise InputError("holds no run to resume", default)
        return _lock_given_work_dir(stack, runs[-1], is_resuming=True)
    for candidate in iter_numbered_paths(default):
        if not contains_run(candidate):
            with suppress(WorkDirBusyError):
                return _lock_given_work_dir(stack, candidate, is_resuming=False)
    raise AssertionError("iter_numbered_paths is infinite")


@contextmanager
def _acquire_work_dir(cfg: Config, work_dir: str | Path | None, is_resuming: bool) -> Iterator[Path]:
    """Rank 0 locks the directory, and broadcasts it or the error."""
    with ExitStack() as stack:
        result: list[Path | InputError | None] = [None]
        if is_main_process():
            try:
                with wrap_disk_errors(work_dir or "work_dirs"):
                    if work_dir:
                        result[0] = _lock_given_work_dir(stack, Path(work_dir).expanduser(), is_resuming)
                    else:
                        result[0] = _lock_default_work_dir(stack, cfg, is_resuming)
            except InputError as error:
                result[0] = error
        broadcast_object_list(result)
        if not isinstance(result[0], Path):
            raise InputError(str(result[0]))
        yield result[0]


def train(
    cfg: Config,
    work_dir: str | Path | None = None,
    resume: bool | str | Path = False,
    on_start: Callable[[Path], object] | None = None,
) -> Path:
    """Train, and return the last checkpoint. A work directory that holds a run is only ever resumed.

    Args:
        resume: A checkpoint to resume, or True for the work directory's latest one if it has any.
        on_start: Called with the work directory as soon as that has been chosen.
    """
    cfg = deepcopy(cfg)
    if not isinstance(resume, bool):
        cfg.resume, cfg.load_from = True, str(resume)
    with wrap_config_errors("--launcher"):
        start_distributed(cfg)
    with _acquire_work_dir(cfg, work_dir or cfg.get("work_dir"), bool(resume or cfg.get("resume"))) as work_dir:
        cfg.work_dir = str(work_dir)
        if on_start:
            on_start(work_dir)
        with wrap_config_errors(cfg.filename), wrap_disk_errors(work_dir), cache_dataset_indexes():
            runner = PairRunner.from_cfg(cfg, prefer_work_dir=resume is True)
            runner.build_training_components()
        with close_runner_on_exit(runner, runner.train_dataloader.batch_sampler.batch_size):
            runner.train()
        if runner.epoch < runner.max_epochs and is_main_process():
            record_early_stop(work_dir, runner.epoch)
    barrier()
    # Resuming a finished run into a new directory trains and saves nothing.
    last_checkpoint = locate_latest_checkpoint(work_dir if contains_run(work_dir) else cfg.load_from or work_dir)
    log_message(f"Last checkpoint: {last_checkpoint}")
    return last_checkpoint
