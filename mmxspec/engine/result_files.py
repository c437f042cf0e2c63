"""Choosing where a test writes, so that it overwrites no file."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mmengine.dist import broadcast_object_list, is_main_process

from mmxspec.checkpoint.local_paths import RUN_RECORD_NAME
from mmxspec.checkpoint.work_dir import lock_directory
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import PARTIAL_PREFIX, create_unused_directory, read_json, write_json
from mmxspec_core.utils.run_paths import contains_run

_ARCHIVE_NAME = "previous"
_RESULT_NAMES = (
    *("metrics.json", "annotations.json", "detections.json", "detections.txt", "pr_curve.png", "miss_rate.png"),
    *("robustness.json", "robustness.md", "robustness.png"),
)
_MANIFEST_NAME = ".results.json"  # the digest of each result file that the last test wrote


def compute_file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_result_files(directory: Path) -> list[Path]:
    return [directory / name for name in _RESULT_NAMES if (directory / name).exists()]


def archive_files(paths: Iterable[Path], directory: Path) -> Path:
    """Move `paths` into a new subdirectory of `directory/previous`, and return that."""
    archive = create_unused_directory(directory / _ARCHIVE_NAME / "results")
    for path in paths:
        path.rename(archive / path.name)
    return archive


def archive_test_results(directory: Path) -> Path | None:
    """Archive the results of an earlier test with its config, if there are any."""
    if paths := list_result_files(directory):
        return archive_files([*paths, *directory.glob("*_tested.py")], directory)
    return None


def _check_replaceable(directory: Path) -> None:
    """Raise unless every result file in `directory` is as an earlier test wrote it."""
    if contains_run(directory) or (directory / RUN_RECORD_NAME).exists():
        raise InputError("holds a training run and its metrics; omit --work-dir, or choose another", directory)
    manifest_path = directory / _MANIFEST_NAME
    manifest = read_json(manifest_path) if manifest_path.exists() else {}
    for path in list_result_files(directory):
        if not isinstance(manifest, dict) or manifest.get(path.name) != compute_file_digest(path):
            raise InputError("exists, and the test would overwrite it; choose another --work-dir", path)


def _write_manifest(directory: Path) -> None:
    digests = {path.name: compute_file_digest(path) for path in list_result_files(directory)}
    with suppress(InputError):  # On a full disk the test's own error is reported; a rerun is then rejected.
        write_json(digests, directory / _MANIFEST_NAME)


def _broadcast_directory(result: Path | InputError | OSError | None) -> Path:
    """Return rank 0's directory on every rank, or raise its error."""
    results = [result]
    broadcast_object_list(results)
    if isinstance(results[0], Exception):
        raise results[0]
    assert results[0] is not None
    return results[0]


@contextmanager
def claim_test_directory(work_dir: Path | None, default: Path) -> Iterator[Path]:
    """Lock and yield `work_dir`, or without one the first unused of `default`, `default_2` and so on."""
    with ExitStack() as stack:
        result: Path | InputError | OSError | None = None
        if is_main_process():
            try:
                result = work_dir or create_unused_directory(default)
                stack.enter_context(lock_directory(result, wait=False))
                _check_replaceable(result)
                stack.callback(_write_manifest, result)
            except (InputError, OSError) as error:
                result = error
        yield _broadcast_directory(result)


@contextmanager
def claim_image_directory(directory: Path, relative_paths: Iterable[Path]) -> Iterator[Path]:
    """Yield `directory`, or a new subdirectory if one of the images exists there or another test is drawing there."""
    with ExitStack() as stack:
        result: Path | OSError | None = None
        if is_main_process():
            try:
                directory.mkdir(parents=True, exist_ok=True)
                marker = directory / f"{PARTIAL_PREFIX}images"  # A lock file would remain among the images.
                with suppress(FileExistsError):
                    marker.mkdir()
                    stack.callback(marker.rmdir)
                    if not any((directory / path).exists() for path in relative_paths):
                        result = directory
                result = result or create_unused_directory(directory / "test")
            except OSError as error:
                result = error
        yield _broadcast_directory(result)
