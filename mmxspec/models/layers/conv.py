"""The convolution that every block is made of."""

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule, fuse_conv_bn
from torch import Tensor, nn

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.models.layers.norm_act import norm_silu


@cuda_graph_safe
class ConvBlock(ConvModule):
    """Convolution, batch norm and SiLU with YOLO11's settings."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1, groups: int = 1, act: bool = True
    ) -> None:
        super().__init__(
            in_channels,
            out_channels,
            kernel,
            stride,
            padding=kernel // 2,
            groups=groups,
            norm_cfg=dict(type="BN", momentum=0.03, eps=0.001),
            act_cfg=dict(type="SiLU") if act else None,
            inplace=False,
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        norm = self.bn
        # On a GPU, cuDNN's batch norm is used as is.
        can_recompute = x.is_cpu and self.with_activation and type(norm) is nn.BatchNorm2d and norm.training
        if can_recompute and not torch.compiler.is_compiling():
            return norm_silu(x, norm)
        if type(norm) is not nn.Identity:  # `fuse_conv_and_bn` leaves an identity.
            x = norm(x)
        # If a gradient is required, autograd would have to copy SiLU's input before it is overwritten.
        return F.silu(x, inplace=not x.requires_grad) if self.with_activation else x

    def init_weights(self) -> None:
        """Keep PyTorch's initial weights: mmcv's larger ones would lower the effective learning rate."""


def fuse_conv_and_bn[Model: nn.Module](model: Model) -> Model:
    """Fuse the BN of each `ConvBlock` into its convolution, in place. The model is then for inference only.

    Other layers are unchanged: mmcv would also fuse into a convolution that several norms share, as in RTMDet's head.
    """
    for module in list(model.eval().modules()):
        if isinstance(module, ConvBlock):
            fuse_conv_bn(module)
    return model


def zero_initialize[Layer: (nn.Conv2d, nn.Linear)](layer: Layer) -> Layer:
    """Set the layer's parameters to zero, so that its branch initially has no effect."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
