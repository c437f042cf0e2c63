"""Text files with one record on each line."""

import math
import re
from collections.abc import Callable
from pathlib import Path

from mmxspec_core.utils.errors import ErrorHandler, InputError
from mmxspec_core.utils.files import MAX_LABEL_MIB, read_text
from mmxspec_core.utils.limits import check_box_count

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")


def parse_number(text: str) -> float:
    try:
        value = float(text)
        if math.isfinite(value) and "_" not in text:  # Python accepts 1_000, which no label format allows.
            return value
    except ValueError:
        if _DECIMAL_COMMA.fullmatch(text.strip()):
            raise ValueError(f"has a decimal comma in {text.strip()}; write decimals with a point") from None
    raise ValueError(f"has {text.strip()[:40]!r} where a number is expected")


def split_fields(line: str, names: str) -> list[str]:
    """Split at spaces, tabs, semicolons or commas, and require one field for each of the comma-separated `names`."""
    expected = names.count(",") + 1
    line = line.replace('"', "")
    fields = line.replace(";", " ").split()
    if "," in line and (len(fields) == 1 or any(field != field.strip(",") for field in fields)):
        fields = line.replace(",", " ").split()
    if len(fields) != expected:
        hint = "; if it has decimal commas, write them as points" if "," in line and len(fields) > expected else ""
        raise ValueError(f"has {len(fields)} values; expected {expected} ({names}){hint}")
    return fields


def _read_rows(path: str | Path, max_mib: int) -> list[tuple[int, str]]:
    """Return the number and text of every line except blank lines and comments, which start with # or %."""
    lines = enumerate(read_text(path, max_mib).splitlines(), start=1)
    return [(number, line) for number, line in lines if line.strip(" \t,;\xa0") and line.lstrip()[:1] not in "#%"]


def _parse_lines[Row](
    lines: list[tuple[int, str]], path: str | Path, parse: Callable[[str], Row], report: ErrorHandler
) -> list[Row]:
    rows = []
    for line_number, line in lines:
        try:
            rows.append(parse(line.strip()))
        except ValueError as error:
            report(InputError(str(error), path, line_number))
    return rows


def parse_rows[Row](
    path: str | Path, parse: Callable[[str], Row], report: ErrorHandler, max_mib: int = MAX_LABEL_MIB
) -> list[Row]:
    """Parse every line except blank lines and comments."""
    return _parse_lines(_read_rows(path, max_mib), path, parse, report)


def parse_label_rows[Row](path: str | Path, parse: Callable[[str], Row], report: ErrorHandler) -> list[Row]:
    """Like `parse_rows` for the boxes of one image, whose count is checked before any is parsed."""
    lines = _read_rows(path, MAX_LABEL_MIB)
    check_box_count(len(lines), path)
    return _parse_lines(lines, path, parse, report)
