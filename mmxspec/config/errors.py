"""Telling an error in a config from a full disk, and from a bug in mmxspec."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from mmxspec_core.utils.errors import ConfigError, InputError, convert_write_error, find_disk_error, summarize_error

OWN_PACKAGES = ("mmxspec", "mmxspec_core", "mmxspec_projects")
_UPSTREAM_PACKAGES = ("mmengine", "mmcv", "mmdet", "mmyolo", "timm")


class DiskError(InputError):
    """The disk is full or read-only."""


@contextmanager
def wrap_disk_errors(directory: object) -> Iterator[None]:
    """Report a full or read-only disk with the file's name. A failed `write` has none, so `directory` is named."""
    try:
        yield
    except OSError as error:
        if find_disk_error(error) is not error:
            raise
        raise DiskError(convert_write_error(error, directory).reason, error.filename or directory) from error


def _is_raised_upstream(error: Exception) -> bool:
    """Whether the last thing that mmxspec did was to call a library that builds from configs.

    Those libraries reject a setting with a built-in exception, so only the traceback tells their errors from ours.
    """
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_tb(error.__traceback__)]
    last_own_index = max(index for index, package in enumerate(packages) if package in OWN_PACKAGES)
    callees = [package for package in packages[last_own_index + 1 :] if package != "contextlib"]
    return bool(callees) and callees[0] in _UPSTREAM_PACKAGES


@contextmanager
def wrap_config_errors(source: object) -> Iterator[None]:
    """Name `source` in each `ConfigError`, and convert the errors with which upstream code rejects a setting."""
    try:
        yield
    except ConfigError as error:
        if error.file is not None or source is None:
            raise
        raise ConfigError(error.reason, source) from error
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:
        if not _is_raised_upstream(error):
            raise
        raise ConfigError(summarize_error(error), source) from error
