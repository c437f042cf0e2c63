"""Phrases for messages."""

from collections.abc import Iterable
from difflib import get_close_matches


def format_count(number: int, noun: str) -> str:
    """Return, for example, "1 pair" or "1,200 pairs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return "; did you mean X?" for the valid name nearest to `name`, or an empty string if none is similar."""
    return "".join(f"; did you mean {match}?" for match in get_close_matches(name, list(valid_names), n=1))
