"""Replacing an image that contains only noise with a black one, which degrades detection less."""

import math

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe, weight_neutral
from mmxspec.models.layers.pooling import block_mean
from mmxspec_core.imaging.padding import PAD_VALUE

_MAX_CELLS_PER_SIDE = 80  # along the longer side
_MIN_CELL_COUNT = 400  # Fewer could be uncorrelated by chance.
_PROBE_STEP = 32


def _compute_content_mask(pixels: Tensor) -> Tensor:
    """Return 0 for the gray of the padding and of a homography's border, else 1."""
    return (pixels.float() - PAD_VALUE).abs().clamp(max=1)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    count = mask.sum(dim=(2, 3), keepdim=True)
    return (values * mask).sum(dim=(2, 3), keepdim=True) / count.clamp(min=1), count[..., 0, 0]


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
@weight_neutral
class BlankNoise(nn.Module):
    """Sets a modality to zero if its image is pure noise, for a model that was trained with black images.

    It has no weights, and is the identity in training. An image is average-pooled into cells. It counts as noise if
    neighboring cells are uncorrelated and none is an outlier, as a small object in an empty scene would be.

    Args:
        max_correlation: Of neighboring cells. Scenes have over 0.5; noise has none, or up to 0.18 once upsampled.
        max_outlier: In standard deviations of the cells.

    Shape:
        (batch, 4, height, width) values from 0 to 255, in and out. The padding is unchanged.
    """

    def __init__(self, max_correlation: float = 0.2, max_outlier: float = 5.5) -> None:
        super().__init__()
        self.max_correlation = max_correlation
        self.max_outlier = max_outlier

    def noisy_channels(self, pairs: Tensor) -> Tensor:
        """Return a (batch, 4) mask: 1 for the channels of a modality that is pure noise, else 0."""
        pairs = pairs.float()
        probes = pairs[:, :, ::_PROBE_STEP]
        intensity, _ = _compute_masked_mean(probes, _compute_content_mask(probes))
        cell_size = min(math.ceil(max(pairs.shape[2:]) / _MAX_CELLS_PER_SIDE), min(pairs.shape[2:]))
        # Subtract the mean first: a runtime's bf16 cannot represent faint noise on top of it.
        cells = block_mean((pairs - intensity) * _compute_content_mask(pairs), cell_size)
        valid = (cells != 0).float()
        mean, count = _compute_masked_mean(cells, valid)
        deviations = (cells - mean) * valid
        squares = deviations * deviations
        energy = squares.sum(dim=(2, 3))
        vertical_covariance = (deviations[..., 1:, :] * deviations[..., :-1, :]).sum(dim=(2, 3))
        horizontal_covariance = (deviations[..., 1:] * deviations[..., :-1]).sum(dim=(2, 3))
        is_uncorrelated = (
            torch.maximum(vertical_covariance.abs(), horizontal_covariance.abs()) < self.max_correlation * energy
        )
        has_no_outlier = squares.amax(dim=(2, 3)) * count < self.max_outlier**2 * energy
        noise = (is_uncorrelated & has_no_outlier & (count >= _MIN_CELL_COUNT)).float()
        return torch.cat([noise[:, :3].amin(dim=1, keepdim=True).expand(-1, 3), noise[:, 3:]], dim=1)

    @torch.no_grad()
    def forward(self, pairs: Tensor) -> Tensor:
        if self.training:
            return pairs
        with torch.autocast(pairs.device.type, enabled=False):
            rows = _compute_content_mask(pairs[..., ::_PROBE_STEP]).amax(dim=(1, 3), keepdim=True)
            columns = _compute_content_mask(pairs[:, :, ::_PROBE_STEP]).amax(dim=(1, 2), keepdim=True)
            blanked_rows = self.noisy_channels(pairs)[..., None, None] * rows
        return pairs * (1 - blanked_rows.to(pairs.dtype) * columns.to(pairs.dtype))
