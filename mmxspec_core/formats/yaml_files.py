"""The YAML loader of data files and study files. It bounds the time and memory that parsing takes."""

from pathlib import Path
from typing import Any

import yaml

from mmxspec_core.utils.errors import ConfigError, summarize_error
from mmxspec_core.utils.files import MAX_LABEL_MIB, read_text
from mmxspec_core.utils.limits import MAX_YAML_DEPTH, MAX_YAML_KIB, MAX_YAML_VALUES

_TOO_MANY_VALUES = f"has more than the limit of {MAX_YAML_VALUES:,} values"
_MAX_EVENTS_PER_VALUE = 3  # its key, and the start and end of a collection


def _check_events(text: str, path: Path) -> None:
    """Stop at the first event past a limit, because PyYAML takes seconds to parse such a file completely."""
    depth = 0
    for event_count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_YAML_DEPTH:
            raise ConfigError(f"is nested deeper than the limit of {MAX_YAML_DEPTH} levels", path)
        if event_count > _MAX_EVENTS_PER_VALUE * MAX_YAML_VALUES:
            raise ConfigError(_TOO_MANY_VALUES, path)


def _check_mapping_keys(mapping: yaml.MappingNode, path: Path) -> None:
    """PyYAML would keep the last value of a repeated key without a warning."""
    first_lines: dict[str, int] = {}
    for key, _ in mapping.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise ConfigError(f"has a {key.id} as a key; expected a name", path, line)
        if key.value in first_lines:
            raise ConfigError(f"the key {key.value} is repeated from line {first_lines[key.value]}", path, line)
        first_lines[key.value] = line


def _check_nodes(root: yaml.Node, path: Path) -> None:
    """Check each mapping, and limit the node count: a few lines of aliases can expand to billions of nodes."""
    stack = [root]
    node_count = 0
    while stack:
        node = stack.pop()
        if isinstance(node, yaml.MappingNode):
            _check_mapping_keys(node, path)
            stack += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            stack += node.value
        node_count += 1
        if node_count + len(stack) > MAX_YAML_VALUES:
            raise ConfigError(_TOO_MANY_VALUES, path)


def read_yaml(path: Path, loader_class: type[yaml.SafeLoader | yaml.BaseLoader] = yaml.SafeLoader) -> Any:
    """Return the content of a YAML file, or None if it is empty."""
    text = read_text(path, MAX_LABEL_MIB)
    if len(text.encode()) > MAX_YAML_KIB * 1024:
        raise ConfigError(f"is larger than the limit of {MAX_YAML_KIB} KiB for a YAML file", path)
    text = text.expandtabs()
    try:
        _check_events(text, path)
        loader = loader_class(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, path)
        return loader.construct_document(root)
    except (yaml.YAMLError, RecursionError, ValueError) as error:  # ValueError is for a date such as 2025-13-01.
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or summarize_error(error)
        raise ConfigError(f"is not valid YAML ({cause})", path, mark.line + 1 if mark else None) from error
