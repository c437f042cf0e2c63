"""The Illumination-Suppressed Attention Module (the paper's Figure 3b)."""

import torch
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.models.layers.pooling import global_max, global_mean


@cuda_graph_safe
class ISAM(nn.Module):
    """Channel attention from the global mean and maximum, then spatial attention from those over the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(nn.Linear(channels, channels // 2), nn.ReLU(), nn.Linear(channels // 2, channels))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        channel_logits = self.channel(global_mean(x)) + self.channel(global_max(x))
        x = x * channel_logits.sigmoid()[..., None, None]
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], dim=1)
        return x * self.spatial(summary).sigmoid()
