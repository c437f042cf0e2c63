"""Class decorators with which modules, transforms and hooks declare what is safe to do with them.

A declaration covers that exact class. A subclass may add any behavior, so it does not inherit one.
"""

_CUDA_GRAPH_SAFE: set[type] = set()
_CHECKPOINT_SAFE: set[type] = set()
_WEIGHT_NEUTRAL: set[type] = set()


def cuda_graph_safe[Class: type](cls: Class) -> Class:
    """Declare that a module runs the same operations at every step and never copies a value to the CPU.

    For a hook, declare that it changes neither the model's structure nor the data pipeline during training.
    """
    _CUDA_GRAPH_SAFE.add(cls)
    return cls


def checkpoint_safe[Class: type](cls: Class) -> Class:
    """Declare that a class may be built with untrusted arguments: it never executes, imports or downloads one."""
    _CHECKPOINT_SAFE.add(cls)
    return cls


def weight_neutral[Class: type](cls: Class) -> Class:
    """Declare that a hook or module has no effect on the trained weights, so a resumed run may add or change it."""
    _WEIGHT_NEUTRAL.add(cls)
    return cls


def is_weight_neutral(cls: type) -> bool:
    return cls in _WEIGHT_NEUTRAL


def is_cuda_graph_safe(cls: type) -> bool:
    return cls in _CUDA_GRAPH_SAFE


def is_checkpoint_safe(cls: type) -> bool:
    return cls in _CHECKPOINT_SAFE
