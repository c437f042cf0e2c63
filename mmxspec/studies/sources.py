"""Digests of the user's Python modules that a config depends on."""

import ast
import hashlib
import importlib.util
import json
import site
import sys
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mmengine.config import Config

from mmxspec.config.components import find_component
from mmxspec_core.utils.nested import iter_nested_dicts

# Upgrading one of these must not invalidate stored runs, wherever it is installed.
_LIBRARY_PACKAGES = {
    *("mmxspec", "mmxspec_core", "mmxspec_projects"),
    *("mmengine", "mmcv", "mmdet", "mmyolo", "timm", "torch", "torchvision"),
    *sys.stdlib_module_names,
}


def _compute_source_digest(path: Path) -> str:
    """Hash the tokens, so that comments, blank lines and line ends do not count."""
    with tokenize.open(path) as file:
        tokens = list(tokenize.generate_tokens(file.readline))
    strings = []
    for token in tokens:
        if token.type in (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT):
            strings.append(tokenize.tok_name[token.type])
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            strings.append(token.string)
    return hashlib.sha256(json.dumps(strings).encode()).hexdigest()


def _list_imports(path: Path, name: str) -> Iterator[str]:
    """Yield every name that the module may import, also inside functions. Some are attributes, not modules."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package, as a fallback in a `try`
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def _list_import_roots(package: str) -> list[Path]:
    """Return the directories from which this process would import a top-level module."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # The module is in `sys.modules` without a spec.
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(location).parent for location in spec.submodule_search_locations]
    return [Path(spec.origin).parent] if spec.origin else []


def _find_source_file(name: str, directories: Sequence[Path]) -> Path | None:
    """Find a module without importing it."""
    parts = name.split(".")
    for directory in *directories, *_list_import_roots(parts[0]):
        stem = directory.joinpath(*parts)
        for path in stem / "__init__.py", stem.with_name(f"{stem.name}.py"):
            if path.is_file():
                return path
    return None


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(directory) for directory in (*site.getsitepackages(), site.getusersitepackages()))


def _list_component_modules(cfg: Config) -> Iterator[str]:
    for section, value in cfg.items():
        for node in iter_nested_dicts(value):
            if component := find_component(node, section):
                yield component.__module__


def compute_source_digests(cfg: Config) -> dict[str, str]:
    """Return a digest for each of the user's modules, by name.

    These are `custom_imports`, the modules of the config's components, and all that they import in turn. An installed
    package counts only if `custom_imports` names it.
    """
    custom_imports = (cfg.get("custom_imports") or {}).get("imports") or []
    if isinstance(custom_imports, str):
        custom_imports = [custom_imports]
    custom_packages = {name.partition(".")[0] for name in custom_imports}
    directories = Path(cfg.filename).resolve().parent, Path.cwd()
    pending_names = [*custom_imports, *_list_component_modules(cfg)]
    visited_names = set()
    digests = {}
    while pending_names:
        name = pending_names.pop()
        package = name.partition(".")[0]
        if not name or name in visited_names or package in _LIBRARY_PACKAGES:
            continue
        visited_names.add(name)
        pending_names.append(name.rpartition(".")[0])
        path = _find_source_file(name, directories)
        if path and (package in custom_packages or not _is_installed(path)):
            with suppress(SyntaxError, tokenize.TokenError):  # A module that does not parse cannot have been used.
                digests[name] = _compute_source_digest(path)
                pending_names += _list_imports(path, name)
    return digests
