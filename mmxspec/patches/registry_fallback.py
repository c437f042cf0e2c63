"""Let the `mmyolo` scope find a component of MMDetection's registries without the `mmdet.` prefix.

The two scopes are siblings, so MMEngine would search only MMYOLO's registry and the root.
"""

from typing import Any

from mmengine.registry import Registry

_get_in_scope = Registry.get


def _get_with_fallback(registry: Registry, key: str) -> Any:
    component = _get_in_scope(registry, key)
    if component is None and registry.scope == "mmyolo" and "." not in key and "mmdet" in registry.root.children:
        return _get_in_scope(registry.root.children["mmdet"], key)
    return component


def patch_registry_fallback() -> None:
    Registry.get = _get_with_fallback
