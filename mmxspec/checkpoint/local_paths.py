"""Keeping a machine's paths, which contain the user's name, out of checkpoints. The work directory has them."""

import re
from pathlib import Path
from typing import Any

from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import read_json
from mmxspec_core.utils.run_paths import RUN_RECORD_NAME

REMOVED_PATH = "<local path>"
# An absolute POSIX, Windows or UNC path, or one that starts in a home or parent directory. It may follow a scheme
# without a host, as in `file:///` and `local-dir:/`.
_LOCAL_PATH = re.compile(r"/|\\\\|~[\w.-]*[/\\]|\.\.[/\\]|[\w+-]+:(///|/(?!/)|\\|[A-Za-z]:[/\\])")
_HOME_DIRECTORY = re.compile(r"(?<![\w/])/(home|Users)/|[A-Za-z]:[/\\]Users[/\\]")  # anywhere in a text


def remove_local_paths(value: Any, key: object = None) -> Any:
    """Return plain data with `REMOVED_PATH` for each local path. Class names are never paths."""
    if str(key).endswith("classes"):
        return value
    if isinstance(value, dict):
        return {name: remove_local_paths(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(remove_local_paths(item) for item in value)
    is_path = isinstance(value, str) and (_LOCAL_PATH.match(value) or _HOME_DIRECTORY.search(value))
    return REMOVED_PATH if is_path else value


def restore_local_paths(value: Any, source: Any) -> Any:
    """Return `value` with each `REMOVED_PATH` replaced by the string that `source` has under the same keys."""
    if isinstance(value, dict) and isinstance(source, dict):
        return {name: restore_local_paths(item, source.get(name)) for name, item in value.items()}
    if isinstance(value, list | tuple) and isinstance(source, list | tuple) and len(value) == len(source):
        return type(value)(map(restore_local_paths, value, source))
    return source if isinstance(value, str) and value == REMOVED_PATH and isinstance(source, str) else value


def restore_paths_from_work_dir(checkpoint: dict[str, Any], work_dir: Path) -> None:
    """Complete the checkpoint's config in place, if `work_dir` records a run on the same train data."""
    try:
        record = read_json(work_dir / RUN_RECORD_NAME)
    except InputError:  # A checkpoint is usable without its work directory.
        return
    if isinstance(record, dict) and record.get("data") == checkpoint["meta"].get("data"):
        checkpoint["config"] = restore_local_paths(checkpoint["config"], record.get("config"))
