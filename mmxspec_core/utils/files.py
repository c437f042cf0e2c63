"""Reading files within a size limit, and writing them atomically."""

import filecmp
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmxspec_core.utils.errors import InputError, convert_write_error, find_disk_error

PARTIAL_PREFIX = ".partial-"
OVERWRITE_ADVICE = "choose another --out, or pass --overwrite"
MAX_LABEL_MIB = 4  # one image's labels, or a settings file
MAX_FILE_MIB = 1024  # an image, or a file that covers a whole split
_MAX_NAME_BYTES = 255
_NAME_TAIL_BYTES = 32


def read_bytes(path: str | Path, max_mib: int = MAX_FILE_MIB) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > max_mib * 2**20:
                raise InputError(f"is larger than the limit of {max_mib:,} MiB for such a file", path)
            return file.readall()
    except OSError as error:
        raise InputError(str(error.strerror).lower(), path) from error


def read_text(path: str | Path, max_mib: int = MAX_FILE_MIB) -> str:
    try:
        text = read_bytes(path, max_mib).decode("utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise InputError("is not UTF-8 text; save it as UTF-8", path)


def read_json(path: str | Path, max_mib: int = MAX_FILE_MIB) -> Any:
    try:
        return json.loads(read_text(path, max_mib))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"is not JSON ({getattr(error, 'msg', error)})", path, getattr(error, "lineno", None)
        ) from error


def shorten_file_name(path: Path) -> Path:
    """Return `path`, with the middle of its name replaced by a hash if the name exceeds the file system's limit."""
    name = os.fsencode(path.name)
    if len(name) <= _MAX_NAME_BYTES:
        return path
    tail = f"~{hashlib.sha256(name).hexdigest()[:12]}~".encode() + name[-_NAME_TAIL_BYTES:]
    head = name[: _MAX_NAME_BYTES - len(tail)]
    return path.with_name((head + tail).decode(errors="ignore"))  # A cut may split a multibyte character.


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise convert_write_error(error, path) from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block succeeds."""
    # Writers choose the format by the suffix. The stem is omitted, as it may already have the maximum length.
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid4().hex[:12]}{path.suffix[:_NAME_TAIL_BYTES]}")
    try:
        with wrap_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory for files that will be moved to `parent`.

    On Windows, a file moved out of a `TemporaryDirectory` keeps its owner-only ACL. This one inherits `parent`'s.
    """
    directory = parent / f"{PARTIAL_PREFIX}{uuid4().hex[:8]}"
    with wrap_write_errors(parent):
        directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def stage_outputs(output_directory: Path, overwrite: bool, inputs: Sequence[str | Path] = ()) -> Iterator[Path]:
    """Yield a directory to write to. If the block succeeds, its files move to `output_directory`.

    None is moved if one would replace a file of `inputs` or, without `overwrite`, a file with other content.
    A repeated command that gives the same result therefore succeeds.
    """
    with create_staging_directory(output_directory) as staging_directory:
        try:
            yield staging_directory
        except Exception as error:
            if disk_error := find_disk_error(error):  # Its message would name a temporary path, or none.
                raise convert_write_error(disk_error, output_directory) from error
            raise
        staged_paths = sorted(filter(Path.is_file, staging_directory.rglob("*")))
        targets = {path: output_directory / path.relative_to(staging_directory) for path in staged_paths}
        for staged_path, target in targets.items():
            check_output_path(target, *inputs)
            if not overwrite and target.exists() and not filecmp.cmp(staged_path, target, shallow=False):
                raise InputError(f"already exists with other content; {OVERWRITE_ADVICE}", target)
        for staged_path, target in targets.items():
            with wrap_write_errors(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                staged_path.replace(target)


def write_bytes(content: bytes | memoryview, path: Path, durable: bool = False) -> None:
    """Write atomically. With `durable`, also flush to the disk, so that the file survives a power failure."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_text(text: str, path: Path) -> None:
    write_bytes(text.encode(errors="surrogateescape"), path)


def write_json(content: Any, path: Path, indent: int | None = None) -> None:
    write_text(json.dumps(content, indent=indent) + "\n", path)


def iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, `path_2`, `path_3` and so on."""
    yield path
    yield from (path.with_name(f"{path.name}_{number}") for number in count(2))


def create_unused_directory(path: Path) -> Path:
    """Create and return the first of `path`, `path_2` and so on that does not exist.

    `mkdir` is atomic, so concurrent callers never receive the same directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    candidates = iter_numbered_paths(path)
    while True:
        directory = next(candidates)
        with suppress(FileExistsError):
            directory.mkdir()
            return directory


def check_output_path(target: Path, *inputs: str | Path) -> Path:
    """Return `target`, or raise `InputError` if writing it would overwrite one of `inputs`."""
    if os.path.exists(target) and any(Path(path).exists() and target.samefile(path) for path in inputs):
        raise InputError("is an input of this command and would be overwritten; choose another output path", target)
    return target
