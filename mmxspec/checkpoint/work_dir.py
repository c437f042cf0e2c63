"""A run's work directory: its lock, its record, and the checkpoint to resume from."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.logging import MMLogger

from mmxspec.checkpoint.format import Checkpoint, DamagedCheckpointError, read_checkpoint, to_plain_data
from mmxspec.checkpoint.local_paths import RUN_RECORD_NAME
from mmxspec.checkpoint.migrations.run import FORMAT_VERSION, upgrade_run_record
from mmxspec.config.errors import wrap_disk_errors
from mmxspec_core.utils.errors import InputError, summarize_error
from mmxspec_core.utils.files import PARTIAL_PREFIX, read_json, write_json
from mmxspec_core.utils.run_paths import list_epoch_checkpoints

_LOCK_TIMEOUT = 7  # seconds; the loader workers of a killed run can hold its lock for a few more


class WorkDirBusyError(InputError):
    """Another run holds the lock of the work directory."""


def write_run_record(record: dict[str, Any], work_dir: Path) -> None:
    write_json({"format_version": FORMAT_VERSION, **to_plain_data(record)}, work_dir / RUN_RECORD_NAME, indent=2)


def read_run_record(work_dir: Path) -> dict[str, Any]:
    """Return `run.json` in the current format: the resolved `config`, the `seed` and the fingerprint of the `data`."""
    record = read_json(path := work_dir / RUN_RECORD_NAME)
    try:
        upgrade_run_record(record)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"is not the record of a run ({summarize_error(error)})", path) from error
    return record


def find_newest_valid_checkpoint(work_dir: Path) -> tuple[Path, Checkpoint, list[InputError]]:
    """Return its path and content, and the errors of the newer ones that were skipped."""
    errors: list[InputError] = []
    for path in list_epoch_checkpoints(work_dir).values():
        try:
            return path, read_checkpoint(path), errors
        except DamagedCheckpointError as error:
            errors.append(error)
    raise errors[0] if errors else InputError("holds no checkpoint to resume from", work_dir)


def _close_log_files(work_dir: Path) -> None:
    """MMEngine keeps every logger and its open file until the process ends, even if building its runner failed."""
    for logger in list(MMLogger._instance_dict.values()):
        for handler in list(logger.handlers):
            if not isinstance(handler, logging.FileHandler):
                continue
            if Path(handler.baseFilename).parent.parent.resolve() == work_dir:
                logger.removeHandler(handler)
                with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                    handler.close()


@contextmanager
def lock_directory(work_dir: Path, wait: bool) -> Iterator[None]:
    """Exclude other runs and tests from `work_dir`, and close the logs in it afterward.

    The operating system releases the lock however this process ends.
    """
    with wrap_disk_errors(work_dir):
        work_dir.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work_dir / ".lock")
        try:
            lock.acquire(timeout=_LOCK_TIMEOUT if wait else 0)
        except Timeout:
            raise WorkDirBusyError("is in use by another run; choose another --work-dir", work_dir) from None
        try:
            yield
        finally:
            _close_log_files(work_dir.resolve())
            lock.release()


@contextmanager
def lock_work_dir(work_dir: Path, wait: bool) -> Iterator[None]:
    """As `lock_directory`, and delete the partial files of a killed run."""
    with lock_directory(work_dir, wait):
        for partial_file in filter(Path.is_file, work_dir.glob(f"{PARTIAL_PREFIX}*")):
            partial_file.unlink()
        yield
