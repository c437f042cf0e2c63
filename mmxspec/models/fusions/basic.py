"""The simplest fusion modules.

A fusion module is built with `channels`, and called with one (batch, channels, height, width) tensor from each stream.
It may declare `out_channels`; otherwise `TwoStreamBackbone` measures them.
"""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.layers.conv import ConvBlock


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class SumFusion(nn.Module):
    """Adds two (batch, channels, height, width) tensors.

    Args:
        channels: The channel count of each input and of the output.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.out_channels = channels

    def forward(self, visible: Tensor, infrared: Tensor) -> Tensor:
        return visible + infrared


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class ConcatFusion(nn.Module):
    """Concatenates two (batch, channels, height, width) tensors along the channels.

    Args:
        channels: The channel count of each input.
        reduce: Return to `channels` through a 1 x 1 convolution. Otherwise the output has twice as many.
    """

    def __init__(self, channels: int, reduce: bool = True) -> None:
        super().__init__()
        self.out_channels = channels if reduce else 2 * channels
        self.reduce = ConvBlock(2 * channels, channels) if reduce else nn.Identity()

    def forward(self, visible: Tensor, infrared: Tensor) -> Tensor:
        return self.reduce(torch.cat([visible, infrared], dim=1))
