"""Traversing a config."""

from collections.abc import Iterator
from typing import Any


def iter_nested_dicts(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for item in node:
            yield from iter_nested_dicts(item)
