"""Each of MMEngine's launchers selects a GPU, even for a run on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def skip_gpu_selection() -> Iterator[None]:
    set_device, device_count = torch.cuda.set_device, torch.cuda.device_count
    vars(torch.cuda).update(set_device=lambda device: None, device_count=lambda: 1)
    try:
        yield
    finally:
        vars(torch.cuda).update(set_device=set_device, device_count=device_count)
