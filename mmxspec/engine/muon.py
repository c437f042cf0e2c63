"""Muon (Jordan et al., 2024), with its updates scaled to AdamW's size (Liu et al., arXiv 2502.16982)."""

from collections import defaultdict
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from mmxspec_core.utils.errors import ConfigError

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAMW_RMS = 0.2
_MIN_CHANNELS = 16


def orthogonalize(matrices: Tensor) -> Tensor:
    """A batch of matrices with their singular values brought near 1 by Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _is_muon_parameter(weight: Tensor) -> bool:
    """Only weights that mix channels: not biases, norms, depthwise filters, the stem, or a predictor of few classes."""
    return weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_CHANNELS


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for the weights that mix channels and AdamW for the rest, with one learning rate and weight decay.

    PyTorch's own Muon takes no convolutions, and always works in bf16, which most CPUs have to emulate.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float = 0.0, muon_momentum: float = 0.9) -> None:
        if min(lr, weight_decay) < 0 or not 0 <= muon_momentum < 1:
            raise ConfigError(
                f"lr={lr} and weight_decay={weight_decay} must be >= 0, and muon_momentum={muon_momentum} in [0, 1)"
            )
        # A fused AdamW would be called by the fp16 scaler on overflowed gradients too.
        super().__init__(params, lr, weight_decay=weight_decay, foreach=True)
        self.muon_momentum = muon_momentum

    def _step_same_shape(self, weights: list[Tensor], gradients: list[Tensor], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW loads no state that lacks a step.
                self.state[weight].update(step=torch.zeros(()), average=torch.zeros_like(weight))
        averages = [self.state[weight]["average"] for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - self.muon_momentum)
        nesterov = torch.stack(torch._foreach_lerp(gradients, averages, self.muon_momentum))
        updates = orthogonalize(nesterov.flatten(2))
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        step_size = lr * _ADAMW_RMS * max(updates.shape[1:]) ** 0.5
        torch._foreach_add_(weights, updates.reshape_as(nesterov).unbind(), alpha=-step_size)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        muon_gradients: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in filter(_is_muon_parameter, group["params"]):
                if weight.grad is not None:
                    muon_gradients[weight], weight.grad = weight.grad, None  # AdamW then skips it.
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_same_shape(
                    weights, [muon_gradients[weight] for weight in weights], group["lr"], group["weight_decay"]
                )
        super().step()
        for weight, gradient in muon_gradients.items():
            weight.grad = gradient
