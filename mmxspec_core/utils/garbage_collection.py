"""Avoiding garbage collection passes that free nothing."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def freeze_imported_objects() -> None:
    """Exclude existing objects from the garbage collection that MMEngine runs after building each dataset."""
    gc.freeze()
    atexit.register(gc.unfreeze)  # Triton's extension reports objects that are still frozen at exit as leaks.


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Use while creating many long-lived objects: scanning them repeatedly can double the time to create them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
