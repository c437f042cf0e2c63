"""Task-oriented discriminative Retinex enhancement (the paper's section 3.1)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.utils import OptConfigType
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.data_preprocessors.pair import PairDataPreprocessor
from mmxspec.models.layers.conv import ConvBlock, zero_initialize
from mmxspec.models.layers.isam import ISAM
from mmxspec.models.layers.pooling import block_mean, global_mean
from mmxspec.models.layers.rdrb import RDRB

_MIN_BRIGHTNESS = 0.04  # Added to the local brightness, so that black is not divided by zero.
_BLUR_KERNEL_SIZE = 5


class Estimate(NamedTuple):
    """TARD's outputs at an eighth of the input resolution."""

    features: Tensor
    log_illumination: Tensor
    strength: Tensor  # one exponent in -1..1 for each image and channel


class Retinex(NamedTuple):
    """Full-resolution maps, with `illumination * reflectance` equal to the input (Eq. 1)."""

    illumination: Tensor
    reflectance: Tensor
    enhanced: Tensor


def _upsample_bilinear(low_resolution: Tensor, reference: Tensor) -> Tensor:
    """Bilinear interpolation. At four channels, a matrix product over rows is several times faster than `Resize`."""
    batch, channels, rows, _ = low_resolution.shape
    height, width = reference.shape[2:]
    wide = F.interpolate(low_resolution, (rows, width), mode="bilinear").permute(0, 2, 3, 1).flatten(2)
    neighbors = [torch.cat([wide[:, :1], wide[:, :-1]], dim=1), wide, torch.cat([wide[:, 1:], wide[:, -1:]], dim=1)]
    offsets = (torch.arange(height // rows, device=wide.device, dtype=wide.dtype)[:, None] + 0.5) * rows / height
    weights = (1 - (offsets + 0.5 - torch.arange(3, device=wide.device)).abs()).clamp(min=0)
    with torch.autocast(low_resolution.device.type, enabled=False):
        mixed = weights @ torch.stack(neighbors, dim=2).flatten(0, 1)
    return mixed.reshape(batch, height, width, channels).permute(0, 3, 1, 2)


class _Relight(torch.autograd.Function):
    """`images * exp(log_gain)`, for images that need no gradient. It saves only its output, as the stem does."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, log_gain: Tensor) -> Tensor:
        relit = log_gain.exp().mul_(images)
        ctx.save_for_backward(relit)
        return relit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:  # type: ignore[override]
        return None, gradient * ctx.saved_tensors[0]


@cuda_graph_safe
class TARD(nn.Module):
    """Estimates the illumination L of an image I = R * L, and relights it as R * L^(1 - strength).

    The strength starts at 0, which is the identity. Only one pooling, one interpolation and one product touch
    the full resolution, since memory traffic there would cost more than the whole detector.
    """

    def __init__(self, image_channels: int, channels: int, num_blocks: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            ConvBlock(image_channels, channels // 2, 3),
            ConvBlock(channels // 2, channels, 3, 2),
            *(RDRB(channels) for _ in range(num_blocks)),
            ISAM(channels),
        )
        self.correction = zero_initialize(nn.Conv2d(channels, image_channels, 3, padding=1))
        self.strength = zero_initialize(nn.Linear(channels, image_channels))

    def estimate(self, images: Tensor) -> Estimate:
        quarter = block_mean(images, 4).contiguous(memory_format=torch.channels_last)
        features = self.encoder(quarter)
        brightness = F.avg_pool2d(quarter, 2, ceil_mode=True) + _MIN_BRIGHTNESS
        unsmoothed = brightness.log() + self.correction(features).float().tanh()
        smooth = F.avg_pool2d(
            unsmoothed, _BLUR_KERNEL_SIZE, stride=1, padding=_BLUR_KERNEL_SIZE // 2, count_include_pad=False
        )
        return Estimate(features, smooth, self.strength(global_mean(features)).float().tanh()[..., None, None])

    def forward(self, images: Tensor) -> tuple[Tensor, Estimate]:
        estimate = self.estimate(images)
        log_gain = _upsample_bilinear(-estimate.strength * estimate.log_illumination, images)
        if log_gain.requires_grad and not images.requires_grad:
            return _Relight.apply(images, log_gain), estimate
        return images * log_gain.exp_(), estimate

    def decompose(self, images: Tensor) -> Retinex:
        enhanced, estimate = self(images)
        illumination = _upsample_bilinear(estimate.log_illumination, images).exp()
        return Retinex(illumination, images / illumination, enhanced)


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class TARDDataPreprocessor(PairDataPreprocessor):
    """Enhances every batch with TARD, whose weights are trained, averaged and saved with the detector's.

    Args:
        modality, realign, blank: As in `PairDataPreprocessor`.
        channels: The channel count of TARD's features.
        num_blocks: The number of RDRBs.
        mean, std, bgr_to_rgb: As in `PairDataPreprocessor`. They apply after TARD, which needs values from 0 to 1.

    Shape:
        (batch, 4, height, width) to (batch, out_channels, height, width). The sides must be multiples of 8.
    """

    def __init__(
        self,
        modality: str = "rgbt",
        channels: int = 32,
        num_blocks: int = 2,
        realign: OptConfigType = None,
        blank: OptConfigType = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        bgr_to_rgb: bool = False,
    ) -> None:
        super().__init__(modality, mean, std, bgr_to_rgb, realign, blank)
        self.tard = TARD(self.out_channels, channels, num_blocks)
        self.feature_channels = channels
        # A detector that uses the features enables this; upstream detectors have no such argument.
        self.passes_features = False

    def prepare(self, pairs: Tensor) -> dict[str, Tensor]:
        enhanced, estimate = self.tard(self.scale(pairs))
        if self.has_normalization:
            enhanced = self.normalize(enhanced * 255)
        if self.passes_features:
            return {"inputs": enhanced, "tard_features": estimate.features}
        return {"inputs": enhanced}
