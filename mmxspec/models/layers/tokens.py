"""Layers for fusion modules that attend over a coarse grid of cells."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe


def _get_cell_ranges(length: int, grid: int) -> list[range]:
    return [range(cell * length // grid, -(-(cell + 1) * length // grid)) for cell in range(grid)]


def _pool(x: Tensor, grid: int, maximum: bool) -> Tensor:
    """PyTorch's adaptive pooling, which ONNX lacks unless the grid divides the map."""
    x = x.permute(0, 2, 3, 1)
    for axis in 1, 2:
        cells = _get_cell_ranges(x.shape[axis], grid)
        max_length = max(map(len, cells))
        indices = torch.tensor(
            [[cell[min(n, len(cell) - 1)] for n in range(max_length)] for cell in cells], device=x.device
        )
        x = x.index_select(axis, indices.flatten()).unflatten(axis, indices.shape)
        if maximum:
            x = x.amax(axis + 1)
        else:
            weights = x.new_tensor([[(n < len(cell)) / len(cell) for n in range(max_length)] for cell in cells])
            x = (x * weights.reshape(*indices.shape, *[1] * (3 - axis))).sum(axis + 1)
    return x.permute(0, 3, 1, 2)


def adaptive_avg_pool(x: Tensor, grid: int) -> Tensor:
    return _pool(x, grid, maximum=False)


def adaptive_max_pool(x: Tensor, grid: int) -> Tensor:
    return _pool(x, grid, maximum=True)


def to_tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def to_feature_map(tokens: Tensor, grid: int) -> Tensor:
    return tokens.unflatten(1, (grid, grid)).permute(0, 3, 1, 2)


def build_feed_forward(channels: int, dropout: float) -> nn.Module:
    """Build a transformer's feed-forward block, including the norm before it."""
    hidden = 4 * channels
    layers = nn.Linear(channels, hidden), nn.GELU(), nn.Linear(hidden, channels)
    return nn.Sequential(nn.LayerNorm(channels), *layers, nn.Dropout(dropout))


@cuda_graph_safe
class Attention(nn.Module):
    """Multi-head attention. PyTorch's own has a fused path that neither exports nor appears in a FLOP count."""

    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.project = (nn.Linear(channels, channels) for _ in range(4))
        self.dropout = nn.Dropout(dropout)

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def forward(self, query_tokens: Tensor, key_tokens: Tensor) -> Tensor:
        query = self._split_heads(self.query(query_tokens))
        key = self._split_heads(self.key(key_tokens))
        value = self._split_heads(self.value(key_tokens))
        weights = F.softmax(query * query.shape[-1] ** -0.5 @ key.mT, dim=-1)
        if self.training:  # One mask per batch: one per image took a fifth of a training step on a CPU.
            weights = weights * self.dropout(weights.new_ones(weights.shape[1:]))
        return self.dropout(self.project((weights @ value).transpose(1, 2).flatten(2)))
