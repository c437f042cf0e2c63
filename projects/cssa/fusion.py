"""Channel Switching and Spatial Attention."""

import math

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe
from mmxspec.models.layers.pooling import global_mean


class _ChannelScores(nn.Module):
    """Efficient channel attention, with its usual rule for the kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = int((math.log2(channels) + 1) / 2) | 1
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(global_mean(x)[:, None])[:, 0, :, None, None].sigmoid()


@MODELS.register_module()
@checkpoint_safe
class CSSA(nn.Module):
    """Swaps each stream's low-scoring channels for the other's, and sums the two under spatial attention.

    Args:
        channels: The channel count of each input and of the output.
        threshold: A channel that scores below it is swapped.

    Shape:
        Two (batch, channels, height, width) tensors to one.
    """

    def __init__(self, channels: int, threshold: float = 0.5) -> None:
        super().__init__()
        self.visible_scores, self.infrared_scores = _ChannelScores(channels), _ChannelScores(channels)
        self.out_channels = channels
        self.threshold = threshold

    def forward(self, visible: Tensor, infrared: Tensor) -> Tensor:
        scores = self.visible_scores(visible), self.infrared_scores(infrared)
        visible, infrared = visible * scores[0], infrared * scores[1]  # The swap itself passes no gradient to them.
        switched_visible = torch.where(scores[0] < self.threshold, infrared, visible)
        switched_infrared = torch.where(scores[1] < self.threshold, visible, infrared)
        concatenated = torch.cat([switched_visible, switched_infrared], dim=1)
        return (switched_visible + switched_infrared) * (
            (concatenated.mean(1, keepdim=True).sigmoid() + concatenated.amax(1, keepdim=True).sigmoid()) / 2
        )
