"""Handling Ctrl-C and SIGTERM."""

import os
import re
import shlex
import signal
import sys
import threading
from itertools import pairwise
from typing import Any


class InterruptHandler:
    """Within the block, the first of either signal raises `KeyboardInterrupt`, and a second ends the process."""

    signal_number: int | None = None

    def __enter__(self) -> "InterruptHandler":
        self._previous_handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():  # Other threads cannot set handlers.
            for number in signal.SIGINT, signal.SIGTERM:
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def _handle_signal(self, number: int, frame: Any) -> None:
        if self.signal_number == number:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif self.signal_number is None:
            self.signal_number = number
            # Data loader workers may have received the signal too, and PyTorch would report their exit as a crash.
            if hasattr(signal, "SIGCHLD"):
                self._previous_handlers[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            raise KeyboardInterrupt

    def __exit__(self, *error: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)


def _quote_for_windows(argument: str) -> str:
    """Unlike `subprocess.list2cmdline`, also quote characters such as & and ( that the shell would interpret."""
    if re.fullmatch(r"[\w\-+=:./\\]+", argument):
        return argument
    # Backslashes are literal unless a quote follows them.
    escaped = re.sub(r'(\\*)("|\Z)', lambda match: 2 * match[1] + match[2].replace('"', '\\"'), argument)
    return f'"{escaped}"'


def format_command(arguments: list[str]) -> str:
    return " ".join(map(_quote_for_windows if sys.platform == "win32" else shlex.quote, arguments))


def format_resume_hint(argv: list[str], work_dir: object) -> str:
    """Return the end of a message that gives the command to resume the training in `work_dir`, if one has started."""
    if work_dir is None:
        return ""
    arguments = list(argv)
    if not any(argument.startswith("--work-dir") for argument in argv):
        arguments += ["--work-dir", str(work_dir)]
    # The last --resume wins, so appending one replaces a `--resume PATH` that names an older checkpoint.
    if not any(flag == "--resume" and value.startswith("-") for flag, value in pairwise([*arguments, "--"])):
        arguments.append("--resume")
    launcher = ["mmxspec"]
    if "TORCHELASTIC_RUN_ID" in os.environ:
        if os.environ["WORLD_SIZE"] != os.environ["LOCAL_WORLD_SIZE"]:
            return "; to resume, launch it as before with --resume"
        launcher = ["torchrun", f"--nproc-per-node={os.environ['LOCAL_WORLD_SIZE']}", "-m", "mmxspec"]
    return f"; to resume, run:\n{format_command(launcher + arguments)}"
