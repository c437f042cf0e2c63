"""The time of day of a frame."""

import re

from mmxspec_core.formats.kaist import is_day, parse_frame_name

_MSRS = re.compile(r"(?:^|[/\\])\d{5}([DN])(?:\.\w+)?$", re.IGNORECASE)


def parse_time_of_day(name: str) -> str | None:
    """Return `day` or `night` if the frame's name encodes it, as in KAIST and MSRS."""
    if frame := parse_frame_name(name):
        return "day" if is_day(frame) else "night"
    if match := _MSRS.search(name):
        return "day" if match[1].upper() == "D" else "night"
    return None
