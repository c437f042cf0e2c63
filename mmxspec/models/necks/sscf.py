"""Spectral-selective cross-scale fusion (the paper's section 3.2)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.utils import OptMultiConfig
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.layers.conv import ConvBlock, zero_initialize
from mmxspec.models.layers.pooling import global_mean
from mmxspec.models.layers.resample import align_to_finest
from mmxspec.models.necks.yolo11_pafpn import YOLO11PAFPN


@cuda_graph_safe
class SpectralGate(nn.Module):
    """Eq. 3-5. The sigmoid is doubled, so that the zeroed last layer starts every weight at 1."""

    def __init__(self, channels: int, reduction: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, channels // reduction)
        self.excite = zero_initialize(nn.Linear(channels // reduction, channels))

    def forward(self, x: Tensor) -> Tensor:
        weights = 2 * self.excite(self.squeeze(global_mean(x)).relu()).sigmoid()
        return x * weights[..., None, None]


class Fusion(NamedTuple):
    """The intermediate results of one forward pass through SSCF."""

    pyramid: tuple[Tensor, ...]  # P3 to P5 before the fusion
    aligned: list[Tensor]  # Eq. 6
    scale_weights: Tensor  # Eq. 7, one channel for each level
    fused: Tensor  # Eq. 8
    outputs: tuple[Tensor, ...]  # the head's inputs


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class SSCF(YOLO11PAFPN):
    """YOLO11's neck with channel gates before it and per-pixel fusion of its levels after it.

    At initialization its outputs equal those of `YOLO11PAFPN`. The fused map has the channel count of P3.

    Args:
        arch, in_channels: As in `YOLO11PAFPN`.
        reduction: The divisor of the channel count in the hidden layers of the gates and of the scale attention.

    Shape:
        For each level, (batch, in_channels, height, width) to (batch, out_channels, height, width).
    """

    def __init__(
        self,
        arch: str = "n",
        reduction: int = 4,
        init_cfg: OptMultiConfig = None,
        in_channels: Sequence[int] | None = None,
    ) -> None:
        super().__init__(arch, init_cfg, in_channels=in_channels)
        level_count = len(self.out_channels)
        self.fused_channels = self.out_channels[0]
        hidden_channels = self.fused_channels // reduction
        self.gates = nn.ModuleList(SpectralGate(channels, reduction) for channels in self.in_channels)
        self.projections = nn.ModuleList(ConvBlock(channels, self.fused_channels) for channels in self.out_channels)
        self.scale_attention = nn.Sequential(
            ConvBlock(level_count * self.fused_channels, hidden_channels),
            nn.Conv2d(hidden_channels, level_count, 3, padding=1),
        )
        self.residuals = nn.ModuleList(
            zero_initialize(nn.Conv2d(self.fused_channels, channels, 1)) for channels in self.out_channels
        )

    def fuse(self, feats: Sequence[Tensor]) -> Fusion:
        pyramid = super().forward([gate(feat) for gate, feat in zip(self.gates, feats, strict=True)])
        aligned = align_to_finest([project(feat) for project, feat in zip(self.projections, pyramid, strict=True)])
        # Autocast would leave the softmax, and so the fused map, in fp32.
        weights = self.scale_attention(torch.cat(aligned, dim=1)).softmax(dim=1).to(aligned[0].dtype)
        fused = aligned[0] * weights[:, :1]
        for index in range(1, len(aligned)):
            fused = fused.addcmul(aligned[index], weights[:, index : index + 1])
        outputs, resampled = [], fused
        for index, (feat, residual) in enumerate(zip(pyramid, self.residuals, strict=True)):
            if index > 0:
                resampled = F.avg_pool2d(resampled, 2)
            outputs.append(feat + residual(resampled))
        return Fusion(pyramid, aligned, weights, fused, tuple(outputs))

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.fuse(feats).outputs
