"""Reading the tensors of third-party checkpoints without importing or calling anything that they name."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


class PickleStub:
    """Replaces every class or function that the safe loader does not allow. It only stores the pickled state."""

    state: Any = None

    def __new__(cls, *args: Any) -> "PickleStub":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def get_attribute(self, name: str) -> Any:
        return self.state.get(name) if isinstance(self.state, dict) else None

    def iter_tensors(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """Yield the items of the pickled module's `state_dict`."""
        for kind in "_parameters", "_buffers", "_modules":
            for name, value in (self.get_attribute(kind) or {}).items():
                if isinstance(value, Tensor):
                    yield prefix + name, value
                elif isinstance(value, PickleStub):
                    yield from value.iter_tensors(f"{prefix}{name}.")


def load_with_stubs(path: str | Path) -> Any:
    unsafe_names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    with torch.serialization.safe_globals([(PickleStub, name) for name in unsafe_names]):
        return torch.load(path, map_location="cpu", weights_only=True)
