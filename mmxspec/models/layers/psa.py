"""YOLO11's self-attention stage."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.models.layers.conv import ConvBlock

_KEY_CHANNELS = 32
_VALUE_CHANNELS = 64


@cuda_graph_safe
class PositionSensitiveAttention(nn.Module):
    """Self-attention over the cells of a map, then a feed-forward layer; a depthwise convolution encodes position."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = channels // _VALUE_CHANNELS
        self.qkv = ConvBlock(channels, self.heads * (2 * _KEY_CHANNELS + _VALUE_CHANNELS), act=False)
        self.project = ConvBlock(channels, channels, act=False)
        self.position = ConvBlock(channels, channels, 3, groups=channels, act=False)
        self.feed_forward = nn.Sequential(
            ConvBlock(channels, 2 * channels), ConvBlock(2 * channels, channels, act=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape

        def to_feature_map(tokens: Tensor) -> Tensor:
            return tokens.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        tokens = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height * width, self.heads, -1).transpose(1, 2)
        query, key, value = tokens.split([_KEY_CHANNELS, _KEY_CHANNELS, _VALUE_CHANNELS], dim=-1)
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.project(to_feature_map(attended) + self.position(to_feature_map(value)))
        return x + self.feed_forward(x)


@cuda_graph_safe
class C2PSA(nn.Module):
    """Attention on half of the channels, in parallel with a bypass."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.enter = ConvBlock(channels, channels)
        self.merge = ConvBlock(channels, channels)
        self.blocks = nn.Sequential(*(PositionSensitiveAttention(channels // 2) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        bypass, attended = self.enter(x).chunk(2, dim=1)
        return self.merge(torch.cat([bypass, self.blocks(attended)], dim=1))
