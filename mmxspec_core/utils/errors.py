"""Errors that the user can fix, as opposed to bugs."""

import errno
from collections.abc import Callable

_DISK_ERROR_REASONS = {
    errno.ENOSPC: "the disk is full (no space left on device)",
    errno.EDQUOT: "the disk is full (disk quota exceeded)",
    errno.EROFS: "the disk is read-only (read-only file system)",
    errno.EFBIG: "it exceeds the file size limit of the disk or the process (file too large)",
}


class InputError(Exception):
    """An invalid path, config, checkpoint or data file. The message is one line and names the file."""

    def __init__(self, reason: str, file: object = None, line: int | None = None) -> None:
        self.reason = reason
        self.file = None if file is None else str(file)
        self.line = line
        if file is None:
            message = reason
        elif line is None:
            message = f"{file}: {reason}"
        else:
            message = f"{file}, line {line}: {reason}"
        super().__init__(message)


class ConfigError(InputError):
    """An invalid setting. Registered components raise it for invalid arguments, naming the parameter and its value."""


ErrorHandler = Callable[[InputError], None]
"""Receives each error in an input. If it returns, the reader continues, so that one pass finds all errors."""


def raise_error(error: InputError) -> None:
    """The `ErrorHandler` that stops at the first error."""
    raise error


def find_disk_error(error: BaseException | None) -> OSError | None:
    """Return the error of a full or read-only disk among `error` and its causes. Libraries often wrap it."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in _DISK_ERROR_REASONS:
            return error
        error = error.__cause__ or error.__context__
    return None


def convert_write_error(error: OSError, path: object) -> InputError:
    reason = _DISK_ERROR_REASONS.get(error.errno or 0) or str(error.strerror or error).lower()
    return InputError(f"cannot be written: {reason}", path)


def summarize_error(error: BaseException) -> str:
    """Return another library's error on one line, for quoting in an `InputError`."""
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    text = text.partition(" Please check whether")[0]  # MMEngine appends a paragraph of generic advice.
    return " ".join(text.split())[:300] or type(error).__name__
