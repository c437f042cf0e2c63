"""The Cross-Modality Fusion Transformer."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe
from mmxspec.models import SumFusion
from mmxspec.models.layers.tokens import Attention, adaptive_avg_pool, build_feed_forward, to_feature_map, to_tokens


class _Block(nn.Module):
    def __init__(self, channels: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.attention = Attention(channels, heads, dropout)
        self.feed_forward = build_feed_forward(channels, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        tokens = tokens + self.attention(normed, normed)
        return tokens + self.feed_forward(tokens)


@MODELS.register_module()
@checkpoint_safe
class CFTFusion(SumFusion):
    """A transformer over the pooled cells of both streams, whose output is added back into each.

    Args:
        channels: The channel count of each input and of the output.
        grid: The side of the pooled grid.
        depth, heads, dropout: The transformer's block count, head count and dropout probability.

    Shape:
        Two (batch, channels, height, width) tensors to one.
    """

    def __init__(self, channels: int, grid: int = 8, depth: int = 8, heads: int = 8, dropout: float = 0.1) -> None:
        super().__init__(channels)
        self.grid = grid
        self.position = nn.Parameter(torch.zeros(1, 2 * grid**2, channels))
        blocks = (_Block(channels, heads, dropout) for _ in range(depth))
        self.transformer = nn.Sequential(nn.Dropout(dropout), *blocks, nn.LayerNorm(channels))

    def exchange(self, visible: Tensor, infrared: Tensor) -> tuple[Tensor, Tensor]:
        tokens = torch.cat([to_tokens(adaptive_avg_pool(stream, self.grid)) for stream in (visible, infrared)], dim=1)
        visible_tokens, infrared_tokens = self.transformer(tokens + self.position).chunk(2, dim=1)
        visible_residual = F.interpolate(to_feature_map(visible_tokens, self.grid), visible.shape[2:], mode="bilinear")
        infrared_residual = F.interpolate(
            to_feature_map(infrared_tokens, self.grid), visible.shape[2:], mode="bilinear"
        )
        return visible + visible_residual, infrared + infrared_residual
