"""A byte array that data loader workers share under the fork, forkserver and spawn start methods."""

import mmap
import os
import weakref
from multiprocessing import reduction
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy as np


class MemfdBuffer:
    """Linux. Unlike POSIX shared memory it does not count against /dev/shm, which is 64 MB in a default container."""

    def __init__(self, size: int, inherited_descriptor: Any = None) -> None:
        if inherited_descriptor is None:
            self._descriptor = os.memfd_create("mmxspec-pair-cache")
            os.ftruncate(self._descriptor, size)
        else:
            self._descriptor = inherited_descriptor.detach()
        weakref.finalize(self, os.close, self._descriptor)
        self.array = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return MemfdBuffer, (self.array.size, reduction.DupFd(self._descriptor))


class NamedBuffer:
    """Windows and macOS. Workers open the memory by its name."""

    def __init__(self, size: int, name: str | None = None) -> None:
        memory = SharedMemory(name, create=name is None, size=size)
        self._name = memory.name
        self.array = np.ndarray(size, np.uint8, buffer=memory.buf)
        # The mapping must outlive every view of the array.
        weakref.finalize(self.array, memory.close).atexit = False
        if name is None:
            weakref.finalize(self, memory.unlink)

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedBuffer, (self.array.size, self._name)


def allocate_shared_buffer(size: int) -> MemfdBuffer | NamedBuffer:
    """Return `size` zeroed bytes. Physical memory is allocated only as pages are written."""
    return MemfdBuffer(size) if hasattr(os, "memfd_create") else NamedBuffer(size)
