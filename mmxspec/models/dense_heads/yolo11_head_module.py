import math
from collections.abc import Sequence

from mmdet.utils import OptMultiConfig
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.arch import STRIDES, get_arch
from mmxspec.models.layers.conv import ConvBlock
from mmxspec_core.utils.errors import ConfigError


def _build_predictor(in_channels: int, out_channels: int, bias: float) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, 1)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, bias)
    return conv


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class YOLO11HeadModule(BaseModule):
    """YOLO11's prediction layers: at each level, a box branch and a depthwise-separable class branch.

    Args:
        num_classes: The class count.
        arch: The YOLO11 size that gives the default of `in_channels`.
        reg_max: The number of bins in the distribution of each box side.
        class_channels: The channel count of the class branch. `--pretrained` sets it to that of its file.
        in_channels: The channel counts of P3, P4 and P5. `PairDetector` passes the neck's.

    Shape:
        For each level, (batch, in_channels, height, width) to (batch, num_classes, height, width) and
        (batch, 4 * reg_max, height, width).
    """

    def __init__(
        self,
        num_classes: int,
        arch: str = "n",
        reg_max: int = 16,
        class_channels: int | None = None,
        init_cfg: OptMultiConfig = None,
        in_channels: Sequence[int] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.num_classes = num_classes
        self.reg_max = reg_max
        self.featmap_strides = STRIDES
        in_channels = in_channels or get_arch(arch).neck_channels
        if len(in_channels) != len(STRIDES):
            raise ConfigError(
                f"YOLO11HeadModule: in_channels={in_channels}: expected one entry for each stride {STRIDES}"
            )
        reg_channels = max(in_channels[0] // 4, 4 * reg_max)
        cls_channels = class_channels or max(in_channels[0], min(num_classes, 100))
        self.reg_preds = nn.ModuleList(
            nn.Sequential(
                ConvBlock(channels, reg_channels, 3),
                ConvBlock(reg_channels, reg_channels, 3),
                _build_predictor(reg_channels, 4 * reg_max, bias=2.0),
            )
            for channels in in_channels
        )
        self.cls_preds = nn.ModuleList(
            nn.Sequential(
                ConvBlock(channels, channels, 3, groups=channels),
                ConvBlock(channels, cls_channels),
                ConvBlock(cls_channels, cls_channels, 3, groups=cls_channels),
                ConvBlock(cls_channels, cls_channels),
                # The prior is five objects in an image of 640 px.
                _build_predictor(cls_channels, num_classes, bias=math.log(5 / num_classes / (640 / stride) ** 2)),
            )
            for channels, stride in zip(in_channels, STRIDES, strict=True)
        )

    def forward(self, feats: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return `cls_scores` and `bbox_dist_preds`, as logits."""
        return (
            [branch(feat) for branch, feat in zip(self.cls_preds, feats, strict=True)],
            [branch(feat) for branch, feat in zip(self.reg_preds, feats, strict=True)],
        )
