from collections.abc import Sequence

import torch
from mmdet.utils import OptMultiConfig
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.arch import STRIDES, get_arch
from mmxspec.models.layers.conv import ConvBlock
from mmxspec.models.layers.csp import C3k2
from mmxspec.models.layers.resample import upsample
from mmxspec_core.utils.errors import ConfigError


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class YOLO11PAFPN(BaseModule):
    """YOLO11's neck: a top-down path, then a bottom-up one.

    Args:
        arch: n, s, m, l or x. It sets the depth and `out_channels`.
        streams: The number of concatenated YOLO11 backbones, from which the default of `in_channels` follows.
        in_channels: The channel counts of P3, P4 and P5. `PairDetector` passes the backbone's.

    Shape:
        For each level, (batch, in_channels, height, width) to (batch, out_channels, height, width).
    """

    accepts_yolo11_arch = True
    out_strides = STRIDES

    def __init__(
        self,
        arch: str = "n",
        init_cfg: OptMultiConfig = None,
        streams: int = 1,
        in_channels: Sequence[int] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        size = get_arch(arch)
        self.in_channels = in_channels or [streams * channels for channels in size.backbone_channels]
        if len(self.in_channels) != len(STRIDES):
            raise ConfigError(f"neck: in_channels={in_channels}: expected one entry for each stride {STRIDES}")
        self.out_channels = size.neck_channels
        in3, in4, in5 = self.in_channels
        out3, out4, out5 = self.out_channels
        self.top_down4 = C3k2(in5 + in4, out4, size.depth, size.nested)
        self.top_down3 = C3k2(out4 + in3, out3, size.depth, size.nested)
        self.downsample3 = ConvBlock(out3, out3, 3, 2)
        self.bottom_up4 = C3k2(out3 + out4, out4, size.depth, size.nested)
        self.downsample4 = ConvBlock(out4, out4, 3, 2)
        self.bottom_up5 = C3k2(out4 + in5, out5, size.depth, nested=True)

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        c3, c4, c5 = feats
        middle = self.top_down4(torch.cat([upsample(c5, scale_factor=2), c4], dim=1))
        p3 = self.top_down3(torch.cat([upsample(middle, scale_factor=2), c3], dim=1))
        p4 = self.bottom_up4(torch.cat([self.downsample3(p3), middle], dim=1))
        return p3, p4, self.bottom_up5(torch.cat([self.downsample4(p4), c5], dim=1))
