"""Starting data loader workers with the same settings under every start method."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import cv2

from mmxspec_core.utils.allocator import keep_freed_memory


def configure_start_method(env_cfg: dict[str, Any]) -> dict[str, Any]:
    """Return `env_cfg` with `mp_cfg.mp_start_method` set. MMEngine's default is fork, which is unsafe on macOS."""
    mp_cfg = {"mp_start_method": "fork" if sys.platform == "linux" else "spawn", **env_cfg.get("mp_cfg", {})}
    if mp_cfg["mp_start_method"] == "forkserver":
        # The server imports PyTorch and MMDetection once, instead of each worker.
        multiprocessing.set_forkserver_preload(["__main__", "mmxspec"])
    return {**env_cfg, "mp_cfg": mp_cfg}


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


class WorkerInitializer:
    """A `worker_init_fn` that applies the process settings that only a forked worker inherits, then calls `init_fn`."""

    def __init__(self, init_fn: Callable[[int], None] | None) -> None:
        self.init_fn = init_fn
        self.opencv_thread_count = cv2.getNumThreads()

    def __call__(self, worker_id: int) -> None:
        if cv2.getNumThreads() != self.opencv_thread_count:
            cv2.setNumThreads(self.opencv_thread_count)
        keep_freed_memory()
        # PyTorch watches the direct parent, which under forkserver is the server and survives a killed run.
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        if self.init_fn:
            self.init_fn(worker_id)
