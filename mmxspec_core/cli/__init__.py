"""The `mmxspec` command."""

import io
import json
import logging
import os
import signal
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from mmxspec_core.cli.interruptions import InterruptHandler, format_resume_hint
from mmxspec_core.cli.parser import build_parser
from mmxspec_core.utils.errors import ConfigError, InputError, convert_write_error, find_disk_error
from mmxspec_core.utils.escaping import EscapingStream, escape_control_characters


def _get_output_path(args: Namespace) -> object:
    """Return where the command writes, for an `OSError` from a write to an open file, which has no `filename`."""
    paths = [getattr(args, name, None) for name in ("started_in", "work_dir", "out")]
    return next(filter(None, paths), "the output")


def _describe_user_error(error: Exception, args: Namespace) -> str | None:
    """Return the message of an error that the user can fix, or None for a bug."""
    if isinstance(error, InputError) and not isinstance(error, ConfigError):
        return str(error)
    if disk_error := find_disk_error(error):
        return str(convert_write_error(disk_error, disk_error.filename or _get_output_path(args)))
    return str(error) if isinstance(error, InputError | OSError) else None


def _print_notes(error: BaseException) -> None:
    for note in getattr(error, "__notes__", ()):
        print(note, file=sys.stderr)


def _run_command(args: Namespace) -> int:
    try:
        with redirect_stdout(sys.stderr if args.json else sys.stdout):
            result = args.handler(args)
        if args.json:
            print(json.dumps(result))
    except Exception as error:
        message = _describe_user_error(error, args)
        if args.debug or message is None:
            raise
        print(f"mmxspec: error: {message}", file=sys.stderr)
        _print_notes(error)
        return 1
    return 1 if result and result.get("problems") else 0


def _print_traceback(*exc_info: Any) -> None:
    sys.stderr.write(escape_control_characters("".join(traceback.format_exception(*exc_info))))


@contextmanager
def _escape_output(owns_process: bool) -> Iterator[None]:
    if owns_process:
        sys.excepthook = _print_traceback
        os.environ.setdefault("ANSI_COLORS_DISABLED", "1")  # The colors of MMEngine's log would be escaped too.
    with redirect_stdout(EscapingStream(sys.stdout)), redirect_stderr(EscapingStream(sys.stderr)):  # type: ignore[type-var]
        yield


def _silence_libraries(owns_process: bool) -> None:
    """Hide upstream deprecation warnings and decoder logs, which users cannot act on. Call before importing cv2."""
    warnings.simplefilter("ignore")
    if owns_process:
        os.environ.setdefault("PYTHONWARNINGS", "ignore")  # Spawned workers do not inherit the filter.
    logging.raiseExceptions = False  # A full disk is reported once, not for every line of the log.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


def main(argv: Sequence[str] | None = None) -> int:
    owns_process = argv is None
    argv = list(sys.argv[1:] if argv is None else argv)
    args = build_parser().parse_args(argv)
    args.owns_process = owns_process
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot encode must not abort a run.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    with _escape_output(owns_process), warnings.catch_warnings(), InterruptHandler() as interrupts:
        if not args.debug:
            _silence_libraries(owns_process)
        try:
            return _run_command(args)
        except BaseException as error:
            # Libraries may wrap the KeyboardInterrupt in an exception of their own.
            if not (interrupts.signal_number or isinstance(error, KeyboardInterrupt)):
                raise
            hint = format_resume_hint(argv, getattr(args, "started_in", None))
            print(f"mmxspec: interrupted{hint}", file=sys.stderr)
            _print_notes(error)
            return 128 + (interrupts.signal_number or signal.SIGINT)
