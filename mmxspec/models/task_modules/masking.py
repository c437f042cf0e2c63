"""Computing only the entries that a sparse mask selects."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def needs_fixed_shapes(mask: Tensor) -> bool:
    return mask.is_cuda and torch.cuda.is_current_stream_capturing()


def apply_masked(mask: Tensor, function: Callable[..., Sequence[Tensor]], *tensors: Tensor) -> list[Tensor]:
    """Return the results of an elementwise `function` where `mask` is set, and zero elsewhere.

    The leading dimensions of each tensor broadcast to the mask's. Only the set entries are computed, except in a
    CUDA graph, which cannot count them.
    """
    if needs_fixed_shapes(mask):
        return [result * mask for result in function(*tensors)]
    indices = mask.nonzero(as_tuple=True)
    selected = (tensor.expand(*mask.shape, *tensor.shape[mask.ndim :])[indices] for tensor in tensors)
    return [result.new_zeros(mask.shape).index_put_(indices, result) for result in function(*selected)]
