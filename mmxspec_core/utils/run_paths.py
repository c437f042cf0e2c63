"""Finding the checkpoints in a work directory."""

import re
from pathlib import Path

from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import read_json, read_text, write_text

LAST = "last_checkpoint"
RUN_RECORD_NAME = "run.json"
_EARLY_STOP_NAME = "stopped_early"
_EPOCH = re.compile(r"epoch_(\d+)\.pth")


def list_epoch_checkpoints(work_dir: Path) -> dict[int, Path]:
    """Return the checkpoints by epoch, newest first."""
    checkpoints = {}
    for path in work_dir.glob("epoch_*.pth"):
        if match := _EPOCH.fullmatch(path.name):
            checkpoints[int(match[1])] = path
    return dict(sorted(checkpoints.items(), reverse=True))


def contains_run(work_dir: Path) -> bool:
    return (work_dir / LAST).exists() or any(work_dir.glob("*epoch_*.pth"))


def locate_latest_checkpoint(path: str | Path) -> Path:
    """Resolve a work directory or its `last_checkpoint` file to the checkpoint to resume, and keep any other path."""
    path = Path(path).expanduser()
    checkpoints = list_epoch_checkpoints(path.parent if path.name == LAST else path)
    return checkpoints[max(checkpoints)] if checkpoints else path


def record_early_stop(work_dir: Path, epoch: int) -> None:
    """Record that training ended as configured at `epoch`, which is before `max_epochs`."""
    write_text(str(epoch), work_dir / _EARLY_STOP_NAME)


def _check_run_finished(work_dir: Path, epoch: int, checkpoint: Path) -> None:
    early_stop_path = work_dir / _EARLY_STOP_NAME
    if early_stop_path.exists() and read_text(early_stop_path) == str(epoch):
        return
    advice = f"pass {checkpoint} to use that checkpoint"
    try:
        max_epochs = int(read_json(work_dir / RUN_RECORD_NAME)["config"]["train_cfg"]["max_epochs"])
    except (InputError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"has no valid {RUN_RECORD_NAME}, so its run may be unfinished; {advice}", work_dir) from error
    if epoch < max_epochs:
        raise InputError(
            f"holds an unfinished run, at epoch {epoch} of {max_epochs}; finish it with `train --resume`, or {advice}",
            work_dir,
        )


def locate_checkpoint(path: str | Path) -> Path:
    """Resolve a work directory or its `last_checkpoint` file to the final checkpoint, and keep any other path.

    Raises:
        InputError: The run was interrupted or is still training. Its checkpoints must be named explicitly.
    """
    path = Path(path).expanduser()
    checkpoint = locate_latest_checkpoint(path)
    if checkpoint != path:
        _check_run_finished(checkpoint.parent, int(checkpoint.stem.removeprefix("epoch_")), checkpoint)
    return checkpoint
