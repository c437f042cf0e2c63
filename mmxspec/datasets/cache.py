"""Decoded pairs, cached in memory that data loader workers share."""

from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from mmxspec.datasets.shared_buffer import allocate_shared_buffer
from mmxspec_core.utils.limits import get_usable_memory

Shape = tuple[int, int]


class PairCache:
    """Caches the first pairs of a dataset that fit in `max_gib`. Memory is allocated only as slots are filled.

    Epochs visit the pairs in random order, so no eviction policy would raise the hit rate. No lock is needed: workers
    that race for a slot write the same bytes, and its header is written last.
    """

    def __init__(self, img_size: int, pair_count: int, max_gib: float) -> None:
        self._slot_dtype = np.dtype([("shapes", np.int32, 4), ("pixels", np.uint8, img_size * img_size * 4)])
        max_bytes = int(min(max_gib * 2**30, get_usable_memory() / 4))
        slot_count = min(pair_count, max_bytes // self._slot_dtype.itemsize)
        self._buffer = allocate_shared_buffer(slot_count * self._slot_dtype.itemsize) if slot_count else None

    def __getstate__(self) -> dict[str, Any]:
        # Only a starting worker shares the buffer. Any other copy, such as a subset's, may index its pairs differently.
        return {**vars(self), "_buffer": self._buffer if get_spawning_popen() else None}

    @property
    def _slots(self) -> np.ndarray:
        return self._buffer.array.view(self._slot_dtype) if self._buffer else np.empty(0, self._slot_dtype)

    def get(self, index: int) -> tuple[np.ndarray, Shape] | None:
        """Return a read-only view of the pair and its height and width on disk, or None if it is not cached."""
        if index >= len(self._slots):
            return None
        shapes = self._slots["shapes"][index].tolist()
        if not all(shapes):
            return None
        height, width, original_height, original_width = shapes
        pixels = self._slots["pixels"][index, : height * width * 4]
        pixels.flags.writeable = False
        return pixels.reshape(height, width, 4), (original_height, original_width)

    def put(self, index: int, pair: np.ndarray, original_shape: Shape) -> None:
        if index < len(self._slots):
            self._slots["pixels"][index, : pair.size] = pair.ravel()
            self._slots["shapes"][index] = *pair.shape[:2], *original_shape
