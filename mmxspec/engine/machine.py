"""Fitting the device, precision, workers and threads to the machine."""

import os

import torch
from mmengine.device import get_device

from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.limits import count_usable_cores

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_DEFAULT_THREADS = torch.get_num_threads()  # from before any run has lowered it


def select_device(name: str | int | None = None) -> torch.device:
    """Return the named device, or by default a CUDA GPU if there is one. MPS is untested, so it must be named."""
    if name is None:
        return torch.device("cpu" if get_device() == "mps" else get_device())
    try:
        device = torch.device(f"cuda:{name}" if str(name).isdecimal() else str(name).lower())
    except RuntimeError as error:
        raise InputError(f"device={name}: expected one device, such as cpu, cuda, cuda:1 or mps") from error
    device_count = getattr(getattr(torch, device.type, None), "device_count", lambda: 0)()
    if (device.index or 0) >= device_count:
        raise InputError(f"device={name}: not available; PyTorch finds {device_count} {device.type} devices")
    return device


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 where the hardware has it, fp16 on older GPUs and fp32 elsewhere. `amp` is never fp32."""
    if name in _PRECISIONS:
        return _PRECISIONS[name]
    if name not in ("auto", "amp"):
        raise ConfigError(f"precision is {name!r}; expected auto, amp, {', '.join(_PRECISIONS)}")
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    # Emulated bf16 is several times slower than fp32.
    has_native_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_native_bf16 or name == "amp" else torch.float32


def choose_worker_count(cores: int, on_gpu: bool) -> int:
    """A GPU needs many workers. On the CPU, loading is a small part of a step, so the cores go to the model."""
    return min(cores - 1, 12) if on_gpu else cores // 8


def set_thread_count(workers: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(min(_DEFAULT_THREADS, count_usable_cores() - workers), 1))
