"""Keeping class names, file names and other untrusted text from controlling the terminal."""

import re
from collections.abc import Iterable
from typing import Any, TextIO

# C0 and C1 controls except tab and newline, bidirectional overrides, and the surrogates of undecodable file names.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace each control character with its Python escape, which is printable."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class EscapingStream:
    """A proxy for `sys.stdout` or `sys.stderr` that escapes the control characters in all that is written."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        body = text.removeprefix("\r")  # The download progress bars of libraries redraw their line with it.
        try:
            self.stream.write(text.removesuffix(body) + escape_control_characters(body))
        except OSError as error:
            error.filename = self.stream.name  # Otherwise a full disk would be attributed to the output directory.
            raise
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def isatty(self) -> bool:
        """Return False, so that libraries write no styles of their own."""
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
