from typing import Any, ClassVar

from mmdet.utils import OptMultiConfig
from mmengine.registry import MODELS
from mmyolo.models.layers import SPPFBottleneck
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.arch import STRIDES, get_arch
from mmxspec.models.backbones.freezable import FreezableBackbone
from mmxspec.models.layers.conv import ConvBlock
from mmxspec.models.layers.csp import C3k2
from mmxspec.models.layers.psa import C2PSA

_STAGES = ("stem", "stage2", "stage3", "stage4", "stage5")


def _build_sppf(channels: int) -> nn.Module:
    sppf = SPPFBottleneck(channels, channels)
    sppf.conv1 = ConvBlock(channels, channels // 2)
    sppf.conv2 = ConvBlock(2 * channels, channels)
    return sppf


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class YOLO11Backbone(FreezableBackbone):
    """YOLO11's backbone.

    Args:
        arch: n, s, m, l or x.
        input_channels: The channel count of the input.
        frozen_stages: -1 freezes nothing, 0 the stem, and 1 to 4 also the stages up to stride 4, 8, 16 or 32.
        norm_eval: Keep the BN statistics fixed during training.

    Shape:
        (batch, input_channels, height, width) to P3, P4 and P5, each (batch, channels, height / stride, width / stride)
        for the entries of `out_channels` and `out_strides`.
    """

    accepts_yolo11_arch = True
    out_strides = STRIDES
    level_stages = (_STAGES[:3], _STAGES[3:4], _STAGES[4:])  # the submodules that compute each level
    pretrained_normalization: ClassVar[dict[str, Any]] = {}  # Its weights expect the preprocessor's defaults.

    def __init__(
        self,
        arch: str = "n",
        input_channels: int = 4,
        init_cfg: OptMultiConfig = None,
        frozen_stages: int = -1,
        norm_eval: bool = False,
    ) -> None:
        super().__init__(frozen_stages, norm_eval, init_cfg)
        size = get_arch(arch)
        self.out_channels = size.backbone_channels
        c1, c2, c3, c4, c5 = size.channels
        self.stem = ConvBlock(input_channels, c1, 3, 2)
        self.stage2 = nn.Sequential(ConvBlock(c1, c2, 3, 2), C3k2(c2, c3, size.depth, size.nested, ratio=0.25))
        self.stage3 = nn.Sequential(ConvBlock(c3, c3, 3, 2), C3k2(c3, c4, size.depth, size.nested, ratio=0.25))
        self.stage4 = nn.Sequential(ConvBlock(c4, c4, 3, 2), C3k2(c4, c4, size.depth, nested=True))
        self.stage5 = nn.Sequential(
            ConvBlock(c4, c5, 3, 2), C3k2(c5, c5, size.depth, nested=True), _build_sppf(c5), C2PSA(c5, size.depth)
        )
        self.train()

    def get_frozen_modules(self) -> list[nn.Module]:
        # `TwoStreamBackbone` deletes the infrared stages that follow its last fusion.
        return [getattr(self, name) for name in _STAGES[: self.frozen_stages + 1] if hasattr(self, name)]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        p3 = self.stage3(self.stage2(self.stem(images)))
        p4 = self.stage4(p3)
        return p3, p4, self.stage5(p4)
