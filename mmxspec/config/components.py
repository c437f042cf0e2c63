"""Looking up the class and the constructor parameters that a config dict refers to."""

from inspect import Parameter, isclass, signature
from typing import Any

from mmengine import registry as mmengine_registry
from mmengine.registry import Registry

# The registries in which the `type` names below each top-level key are looked up.
_REGISTRY_NAMES = {
    "model": ("MODELS", "TASK_UTILS"),
    "optim_wrapper": ("OPTIM_WRAPPERS", "OPTIMIZERS"),
    "short_run": ("OPTIMIZERS",),
    "param_scheduler": ("PARAM_SCHEDULERS",),
    **dict.fromkeys(["default_hooks", "custom_hooks"], ("HOOKS",)),
    **dict.fromkeys(["train_cfg", "val_cfg", "test_cfg"], ("LOOPS",)),
    **dict.fromkeys(["val_evaluator", "test_evaluator"], ("METRICS",)),
    **dict.fromkeys(
        ["train_dataloader", "val_dataloader", "test_dataloader"],
        ("DATASETS", "TRANSFORMS", "DATA_SAMPLERS", "FUNCTIONS"),
    ),
}


def _find_registered(name: str, registry: Registry) -> Any:
    """Unlike `Registry.get`, this never imports a module, so `name` may come from an untrusted file."""
    scope, _, name = name.rpartition(".")
    if scope:
        candidates = [registry.children.get(scope)]
    else:
        candidates = [registry.children.get("mmyolo"), registry, registry.children.get("mmdet")]
    for candidate in candidates:
        if candidate is not None and name in candidate.module_dict:
            return candidate.module_dict[name]
    return None


def find_component(config: Any, section: str) -> Any:
    """Return the class that `config["type"]` names below the top-level key `section`, or None."""
    name = config.get("type") if isinstance(config, dict) else None
    if not isinstance(name, str):
        return name if callable(name) else None
    for registry_name in _REGISTRY_NAMES.get(section, ()):
        if component := _find_registered(name, getattr(mmengine_registry, registry_name)):
            return component
    return None


def is_component_of(config: Any, section: str, base_class: type) -> bool:
    component = find_component(config, section)
    return isclass(component) and issubclass(component, base_class)


def _list_constructors(component: Any) -> list[Any]:
    if not isclass(component):
        return [component]
    return [vars(base)["__init__"] for base in component.__mro__[:-1] if "__init__" in vars(base)]


def _has_kwargs(function: Any) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in signature(function).parameters.values())


def accepts_any_keyword(component: Any) -> bool:
    return all(map(_has_kwargs, _list_constructors(component)))


def get_parameters(component: Any) -> dict[str, Parameter]:
    """Return the named constructor parameters, following `**kwargs` into the base classes."""
    parameters: dict[str, Parameter] = {}
    for function in _list_constructors(component):
        for parameter in signature(function).parameters.values():
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD) and parameter.name != "self":
                parameters.setdefault(parameter.name, parameter)
        if not _has_kwargs(function):
            break
    return parameters
