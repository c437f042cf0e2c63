"""Keeping the output of commands out of the dataset."""

from pathlib import Path

from mmxspec_core.sources.directories import find_child
from mmxspec_core.utils.errors import InputError


def check_outside_dataset(directory: Path, data_root: str | Path, flag: str) -> Path:
    """Return `directory`, or raise `InputError` if it is inside the dataset. `flag` is the option that sets it."""
    root = Path(data_root).expanduser().resolve()
    protected = [root]
    if root.is_file():  # A data file may be in a project's directory, so only the data next to it is protected.
        protected = [find_child(root.parent, name) for name in ("visible", "infrared", "labels", "images")]
    if any(directory.expanduser().resolve().is_relative_to(path) for path in protected):
        raise InputError(f"is inside the dataset, which is never modified; choose a directory with {flag}", directory)
    return directory
