"""ICAFusion's dual cross-attention."""

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe
from mmxspec.models import ConcatFusion
from mmxspec.models.layers.tokens import (
    Attention,
    adaptive_avg_pool,
    adaptive_max_pool,
    build_feed_forward,
    to_feature_map,
    to_tokens,
)


class _StreamBlock(nn.Module):
    """One stream's half of the block."""

    def __init__(self, channels: int, grid: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.grid = grid
        self.pooling_mix = nn.Parameter(torch.full((2,), 0.5))
        self.position = nn.Parameter(torch.zeros(1, grid**2, channels))
        self.norm = nn.LayerNorm(channels)
        self.attention = Attention(channels, heads, dropout)
        self.feed_forward = build_feed_forward(channels, dropout)
        self.residual_scales = nn.Parameter(torch.ones(4))

    def pool_to_tokens(self, x: Tensor) -> Tensor:
        pooled = self.pooling_mix[0] * adaptive_avg_pool(x, self.grid) + self.pooling_mix[1] * adaptive_max_pool(
            x, self.grid
        )
        return to_tokens(pooled) + self.position

    def forward(self, x: Tensor, tokens: Tensor, query_tokens: Tensor) -> Tensor:
        attention_skip_scale, attention_scale, ffn_skip_scale, ffn_scale = self.residual_scales
        tokens = attention_skip_scale * tokens + attention_scale * self.attention(query_tokens, self.norm(tokens))
        tokens = ffn_skip_scale * tokens + ffn_scale * self.feed_forward(tokens)
        return x + F.interpolate(to_feature_map(tokens, self.grid), x.shape[2:], mode="bilinear")


@MODELS.register_module()
@checkpoint_safe
class ICAFusion(ConcatFusion):
    """Each stream's cells are queried by the other's, added back, and the two are joined by a 1 x 1 convolution.

    Args:
        channels: The channel count of each input and of the output.
        grid: The side of the pooled grid.
        heads, dropout: The attention's head count and dropout probability.

    Shape:
        Two (batch, channels, height, width) tensors to one.
    """

    def __init__(self, channels: int, grid: int, heads: int = 8, dropout: float = 0.1) -> None:
        super().__init__(channels)
        self.visible, self.infrared = (_StreamBlock(channels, grid, heads, dropout) for _ in range(2))

    def forward(self, visible: Tensor, infrared: Tensor) -> Tensor:
        visible_tokens, infrared_tokens = self.visible.pool_to_tokens(visible), self.infrared.pool_to_tokens(infrared)
        return super().forward(
            self.visible(visible, visible_tokens, self.infrared.norm(infrared_tokens)),
            self.infrared(infrared, infrared_tokens, self.visible.norm(visible_tokens)),
        )
