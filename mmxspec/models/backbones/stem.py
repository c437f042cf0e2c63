"""Adapting the input convolutions of a backbone to visible (3), infrared (1) or both (4) channels."""

from functools import partial
from typing import Any

import torch
from mmdet.models.backbones.csp_darknet import Focus
from torch import Tensor, nn

from mmxspec_core.utils.errors import ConfigError

STEM_CHANNELS = (1, 3, 4)


def find_stem_convs(backbone: nn.Module, input_channels: int) -> list[nn.Conv2d]:
    """Return the convolutions that read the image. A RepVGG stem has two; a Focus stem reads four pixels at once."""
    focus_convs = [module.conv.conv for module in backbone.modules() if isinstance(module, Focus)]
    convs = [module for module in backbone.modules() if isinstance(module, nn.Conv2d)]
    return focus_convs or [conv for conv in convs if conv.in_channels == input_channels]


def resize_stem(backbone: nn.Module, input_channels: int) -> None:
    """Make a three-channel backbone take `input_channels`, with a newly initialized stem."""
    convs = find_stem_convs(backbone, 3)
    if not convs:
        raise ConfigError(
            f"{type(backbone).__name__} has no Conv2d with 3 input channels to resize to {input_channels}; "
            "give it an input_channels argument, or use it inside a TwoStreamBackbone"
        )
    for conv in convs:
        conv.in_channels = conv.in_channels // 3 * input_channels
        weight = conv.weight.new_empty(conv.out_channels, conv.in_channels, *conv.kernel_size)
        conv.weight = nn.Parameter(weight, conv.weight.requires_grad)
        conv.reset_parameters()


def adapt_stem_weight(weight: Tensor, input_channels: int, is_frozen: bool, is_infrared_stream: bool) -> Tensor:
    """Convert an (out, channels, height, width) weight from one count in `STEM_CHANNELS` to another.

    Channels that both have are kept, and new ones start at zero, so that the outputs are unchanged.

    Args:
        is_frozen: The weight will not be trained. Zeros would discard a modality, so all four channels are mixed.
        is_infrared_stream: The input is the infrared channel, repeated three times.
    """
    source_channels = weight.shape[1]
    if is_infrared_stream:
        return weight[:, -1:].expand(-1, 3, -1, -1) / 3
    if source_channels == 4:
        return weight[:, :3] if input_channels == 3 else weight[:, 3:]
    # Grayscale and infrared substitute for each other.
    visible = weight if source_channels == 3 else weight.expand(-1, 3, -1, -1) / 3
    infrared = weight.sum(dim=1, keepdim=True)
    if input_channels != 4:
        return visible if input_channels == 3 else infrared
    if is_frozen:  # The response to an image with four equal channels is unchanged.
        return torch.cat([visible * 3 / 4, infrared / 4], dim=1)
    if source_channels == 3:
        return torch.cat([visible, torch.zeros_like(infrared)], dim=1)
    return torch.cat([torch.zeros_like(visible), infrared], dim=1)


def _adapt_loaded_weight(
    input_channels: int, is_infrared_stream: bool, conv: nn.Conv2d, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    weight = state_dict.get(prefix + "weight")
    if weight is None or weight.shape[1] == conv.in_channels:
        return
    pixel_count = conv.in_channels // input_channels
    if weight.shape[1] / pixel_count in STEM_CHANNELS:
        per_pixel = weight.reshape(len(weight) * pixel_count, -1, *weight.shape[2:])
        adapted = adapt_stem_weight(per_pixel, input_channels, not conv.weight.requires_grad, is_infrared_stream)
        state_dict[prefix + "weight"] = adapted.reshape(len(weight), -1, *weight.shape[2:])


def register_stem_adaptation(backbone: nn.Module, input_channels: int, is_infrared_stream: bool = False) -> None:
    """Adapt stem weights when they are loaded. MMEngine would skip them, and only write a warning to the log."""
    for conv in find_stem_convs(backbone, input_channels):
        conv.register_load_state_dict_pre_hook(partial(_adapt_loaded_weight, input_channels, is_infrared_stream))


def _subsample_input(stride: tuple[int, ...], _conv: nn.Conv2d, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :, :: stride[0], :: stride[1]]


def replace_pointwise_stride(backbone: nn.Module, input_channels: int) -> None:
    """Compute a strided 1 x 1 stem convolution, as RepVGG has, as subsampling and a convolution with stride 1.

    The result is the same. On a CPU, PyTorch 2.16 segfaults in its backward pass for 3 or 4 channels-last channels.
    """
    for conv in find_stem_convs(backbone, input_channels):
        if conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.padding == (0, 0):
            conv.register_forward_pre_hook(partial(_subsample_input, conv.stride))
            conv.stride = (1, 1)
