"""Comparing configs by what they mean."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from mmxspec.config.components import find_component, get_parameters

_MAX_VALUE_LENGTH = 80


class Difference(NamedTuple):
    key: str  # dotted, as in `--cfg-options`
    stored: Any
    current: Any

    def describe(self) -> str:
        return f"{self.key} was {str(self.stored)[:_MAX_VALUE_LENGTH]}, is {str(self.current)[:_MAX_VALUE_LENGTH]}"


def get_nested(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config.get(name) if isinstance(config, dict) else None
    return config


def _get_defaults(config: dict[str, Any], section: str) -> dict[str, Any]:
    component = find_component(config, section)
    parameters = get_parameters(component).values() if component else ()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def find_differences(key: str, stored: Any, current: Any, ignored_names: Collection[str] = ()) -> Iterator[Difference]:
    """Compare two values of the dotted `key`. An omitted argument equals its default, and a tuple equals a list."""
    if isinstance(stored, dict) and isinstance(current, dict):
        if stored.get("type") != current.get("type"):
            yield Difference(f"{key}.type", stored.get("type"), current.get("type"))
            return
        defaults = _get_defaults(current, key.partition(".")[0])
        for name in dict.fromkeys([*stored, *current]):
            if name not in ignored_names:
                values = stored.get(name, defaults.get(name)), current.get(name, defaults.get(name))
                yield from find_differences(f"{key}.{name}", *values, ignored_names)
    elif isinstance(stored, list | tuple) and isinstance(current, list | tuple) and len(stored) == len(current):
        for index, values in enumerate(zip(stored, current, strict=True)):
            yield from find_differences(f"{key}.{index}", *values, ignored_names)
    elif stored != current:
        yield Difference(key, stored, current)
