"""Batch norm and SiLU as one autograd function."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_VECTORIZED_CHANNELS = 64  # two AVX-512 registers of bf16


class _NormSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        assert norm.num_batches_tracked is not None and norm.momentum is not None
        norm.num_batches_tracked += 1
        normed, mean, inverse_std = torch.native_batch_norm(
            x, weight, bias, norm.running_mean, norm.running_var, True, norm.momentum, norm.eps
        )
        ctx.save_for_backward(x, weight, bias, mean, inverse_std)
        ctx.eps = norm.eps
        return F.silu(normed, inplace=True)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, weight, bias, mean, inverse_std = ctx.saved_tensors
        normed = torch.native_batch_norm(x, weight, bias, mean, inverse_std**-2, False, 0, 0)[0]
        if x.shape[1] < _VECTORIZED_CHANNELS:  # A slice of a concatenation would not be vectorized.
            gradient = gradient.contiguous(memory_format=torch.channels_last)
        # Written over `normed`, the gradient has the layout of `x`, without which batch norm is several times slower.
        torch.ops.aten.silu_backward.grad_input(gradient, normed, grad_input=normed)
        gradients = torch.ops.aten.native_batch_norm_backward(
            normed, x, weight, None, None, mean, inverse_std, True, ctx.eps, ctx.needs_input_grad[:3]
        )
        return *gradients, None


def norm_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """Compute `silu(norm(x))` in training. The norm's output is recomputed in the backward pass, not saved.

    That saves a third of a YOLO's activations.
    """
    return _NormSilu.apply(x, norm.weight, norm.bias, norm)
