"""The Reflectance Detail Residual Block (the paper's Figure 3a)."""

from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.models.layers.conv import ConvBlock


@cuda_graph_safe
class RDRB(nn.Module):
    """A 1 x 1 convolution that halves the channels and two 3 x 3 ones, around a shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.body = nn.Sequential(ConvBlock(channels, half), ConvBlock(half, half, 3), ConvBlock(half, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)
