from collections.abc import Iterator
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader

_LOADER_SETTINGS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor"),
    "multiprocessing_context",
)


class MultiEpochDataLoader:
    """Wraps a data loader so that its workers prefetch across epochs. Otherwise a GPU waits at the start of each."""

    def __init__(self, loader: Any, epochs: range) -> None:
        self._loader, self._epochs = loader, epochs
        self._iterator: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def _iter_batch_keys(self) -> Iterator[list[Any]]:
        for epoch in self._epochs:
            self.sampler.set_epoch(epoch)
            yield from list(self.batch_sampler)  # Listed at once, since MMEngine sets the sampler's epoch too.

    def __iter__(self) -> Iterator[Any]:
        if self._iterator is None:
            settings = {name: getattr(self._loader, name) for name in _LOADER_SETTINGS}
            self._iterator = iter(DataLoader(self.dataset, batch_sampler=self._iter_batch_keys(), **settings))
        return islice(self._iterator, len(self))
