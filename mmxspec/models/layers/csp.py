"""YOLO11's cross-stage partial blocks."""

import torch
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.models.layers.conv import ConvBlock


@cuda_graph_safe
class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(ConvBlock(channels, hidden_channels, 3), ConvBlock(hidden_channels, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


@cuda_graph_safe
class C3k(nn.Module):
    """Two bottlenecks on half of the channels, in parallel with a bypass."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.enter = ConvBlock(channels, half)
        self.bypass = ConvBlock(channels, half)
        self.merge = ConvBlock(channels, channels)
        self.blocks = nn.Sequential(Bottleneck(half, half), Bottleneck(half, half))

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.blocks(self.enter(x)), self.bypass(x)], dim=1))


@cuda_graph_safe
class C3k2(nn.Module):
    """Sequential blocks on half of the output of `enter`; `merge` takes that output and the output of every block."""

    def __init__(self, in_channels: int, out_channels: int, depth: int, nested: bool, ratio: float = 0.5) -> None:
        super().__init__()
        hidden_channels = int(out_channels * ratio)
        self.enter = ConvBlock(in_channels, 2 * hidden_channels)
        self.merge = ConvBlock((2 + depth) * hidden_channels, out_channels)
        self.blocks = nn.ModuleList(
            C3k(hidden_channels) if nested else Bottleneck(hidden_channels, hidden_channels // 2) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        feats = list(self.enter(x).chunk(2, dim=1))
        for block in self.blocks:
            feats.append(block(feats[-1]))
        return self.merge(torch.cat(feats, dim=1))
