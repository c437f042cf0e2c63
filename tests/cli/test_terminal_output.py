import errno
import io
import os
import sys
from contextlib import redirect_stdout

import pytest

from mmxspec_core.cli import main
from mmxspec_core.utils.console import console
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.escaping import EscapingStream
from mmxspec_core.visualization.tables import build_table

NAME = "car\x1b]0;title\x07\x9b2J\r\u202e\udc9b行人"
ESCAPED_NAME = r"car\x1b]0;title\x07\x9b2J\r\u202e\udc9b行人"


@pytest.fixture
def run_handler(run, monkeypatch):
    def call(handler):
        monkeypatch.setattr("mmxspec_core.cli.model_commands.run_predict", handler)
        return run("predict", "model", "visible", "infrared", "--out", "results")

    return call


def test_output_and_errors_have_no_control_characters(run_handler):
    def print_name(args):
        print(NAME)
        console.print(NAME)
        console.print(build_table("", ["class"], [["a\x1b[2Jb"]]))
        raise InputError("is unreadable", NAME)

    _, output, error = run_handler(print_name)
    assert all(line.isprintable() for line in output.split("\n")) and r"a\x1b[2J" in output
    assert output.startswith(ESCAPED_NAME) and error == f"mmxspec: error: {ESCAPED_NAME}: is unreadable\n"


def test_usage_error_has_no_control_characters(capsys):
    with pytest.raises(SystemExit):
        main(["predict", "model", "visible", "infrared", NAME])
    assert ESCAPED_NAME in capsys.readouterr().err


def test_console_keeps_its_own_styles():
    terminal = type(console)(force_terminal=True, color_system="standard", no_color=False, highlight=False)
    with redirect_stdout(EscapingStream(stream := io.StringIO())):
        terminal.print("a\x1bc", style="bold")
    assert stream.getvalue() == "\x1b[1ma\\x1bc\x1b[0m\n"


@pytest.mark.parametrize("wrapper", [None, ConfigError, RuntimeError])
@pytest.mark.parametrize("filename, expected_path", [(None, "results"), ("results/log", "results/log")])
@pytest.mark.parametrize("code, cause", [(errno.ENOSPC, "the disk is full"), (errno.EROFS, "the disk is read-only")])
def test_disk_error_is_named_with_its_path(run_handler, wrapper, filename, expected_path, code, cause):
    def fail_to_write(args):
        error = OSError(code, os.strerror(code), filename)
        if wrapper:
            raise wrapper("config.py: failed") from error
        raise error

    status, _, error = run_handler(fail_to_write)
    assert status == 1 and error.startswith(f"mmxspec: error: {expected_path}: cannot be written: {cause}")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_full_standard_output_is_not_attributed_to_the_output_directory(run_handler):
    with io.TextIOWrapper(io.FileIO("/dev/full", "w")) as full, redirect_stdout(full):
        status, _, error = run_handler(lambda args: print("result"))
    assert status == 1 and "/dev/full: cannot be written: the disk is full" in error
