"""Correcting a translation of the infrared image relative to the visible one."""

import math

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.layers.pooling import block_mean
from mmxspec_core.imaging.padding import PAD_VALUE

_MAX_CELLS_PER_SIDE = 160  # along the longer side
_INVERSE_TEMPERATURE = 20


def _compute_edge_directions(cells: Tensor) -> Tensor:
    """(..., height, width) to (2, ..., height - 1, width - 1): the cosine and sine of twice each edge's angle.

    Twice, since an edge may have either sign in either spectrum. Edges that are faint for their image are attenuated.
    """
    falling, rising = cells[..., 1:, 1:] - cells[..., :-1, :-1], cells[..., :-1, 1:] - cells[..., 1:, :-1]
    energy = falling * falling + rising * rising
    scale = energy + 0.1 * energy.mean(dim=(-2, -1), keepdim=True) + 0.01
    return torch.stack([falling * falling - rising * rising, 2 * falling * rising]) / scale


def _compute_correlation(visible: Tensor, infrared: Tensor, reach: int) -> Tensor:
    """Return (batch, down, right) cosine similarities of two (batch, channels, height, width) tensors."""
    height, width = visible.shape[2:]
    steps = range(2 * reach + 1)
    tall = F.pad(visible, (0, 0, reach, reach))
    wide = F.pad(infrared, (reach, reach))
    shifted_down = torch.stack([tall[:, :, step : step + height] for step in reversed(steps)], dim=1).flatten(2)
    shifted_left = torch.stack([wide[..., step : step + width] for step in steps], dim=1).flatten(2)
    norms = [(edges * edges).sum(dim=(1, 2, 3)).add(1).sqrt() for edges in (visible, infrared)]
    return shifted_down @ shifted_left.mT / (norms[0] * norms[1])[:, None, None]


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class Realign(nn.Module):
    """Shifts each infrared image by the integer offset at which its edges correlate best with the visible ones.

    It has no weights, and is the identity in training. A run first measures `share`, the ratio of misaligned training
    pairs. If that is high, the detector learns the misalignment and the boxes may follow the infrared, so it is off.

    Args:
        reach: The search radius, as a fraction of the longer side. A shift must be smaller.
        min_gain: A pair is unchanged unless the shift raises the correlation by this much, beyond chance.
        max_share: The largest ratio of misaligned training pairs at which it stays on.

    Shape:
        (batch, 4, height, width) values from 0 to 255, in and out.
    """

    share: Tensor

    def __init__(self, reach: float = 1 / 32, min_gain: float = 0.02, max_share: float = 0.1) -> None:
        super().__init__()
        self.reach = reach
        self.min_gain = min_gain
        self.max_share = max_share
        self.register_buffer("share", torch.zeros(()))

    def is_on(self) -> Tensor:
        return self.share <= self.max_share

    def offsets(self, pairs: Tensor) -> Tensor:
        """Return (batch, 2): the offset of the infrared image, in pixels down and right."""
        cell_size = min(math.ceil(max(pairs.shape[2:]) / _MAX_CELLS_PER_SIDE), max(min(pairs.shape[2:]) // 2, 1))
        cells = block_mean(pairs, cell_size)
        # The border of the padding is an edge in both images that never drifts.
        content_mask = (cells - PAD_VALUE).abs().sum(dim=1).clamp(max=1)
        valid = content_mask[:, 1:, 1:] * content_mask[:, :-1, :-1]
        visible = (_compute_edge_directions(cells[:, :3].mean(dim=1)) * valid).transpose(0, 1)
        infrared = (_compute_edge_directions(cells[:, 3]) * valid).transpose(0, 1)
        reach = math.ceil(self.reach * max(cells.shape[2:]))
        correlation = _compute_correlation(visible, infrared, reach)

        max_correlation = correlation.amax(dim=(1, 2))
        is_peak = correlation[:, 1:-1, 1:-1].amax(dim=(1, 2)) >= max_correlation
        noise_floor = 4 / math.sqrt(cells.shape[2] * cells.shape[3])
        is_significant = is_peak & (max_correlation - correlation[:, reach, reach] > self.min_gain + noise_floor)
        weights = (correlation.flatten(1) * (_INVERSE_TEMPERATURE / max_correlation[:, None].clamp(min=1e-3))).softmax(
            dim=1
        )
        pixels = cell_size * torch.arange(-reach, reach + 1, dtype=weights.dtype, device=pairs.device)
        # One product, since OpenVINO gets a weighted sum of the rows' sums wrong.
        offsets = weights @ torch.stack(torch.meshgrid(pixels, pixels, indexing="ij"), dim=2).flatten(0, 1)
        return (offsets * is_significant[:, None]).round().long()

    @torch.no_grad()
    def forward(self, pairs: Tensor) -> Tensor:
        if self.training:
            return pairs
        with torch.autocast(pairs.device.type, enabled=False):
            offsets = self.offsets(pairs.float()) * self.is_on()
        # Integer indices, since a runtime's bf16 cannot represent the coordinates of a sampling grid.
        height, width = pairs.shape[2:]
        rows = (torch.arange(height, device=pairs.device) + offsets[:, 0, None]).clamp(0, height - 1)
        columns = (torch.arange(width, device=pairs.device) + offsets[:, 1, None]).clamp(0, width - 1)
        starts = (rows + height * torch.arange(pairs.shape[0], device=pairs.device)[:, None]) * width
        # OpenVINO runs one flat `index_select` five times as fast as a `gather`.
        infrared = pairs[:, 3].flatten().index_select(0, (starts[:, :, None] + columns[:, None]).flatten())
        return torch.cat([pairs[:, :3], infrared.view(-1, 1, height, width)], dim=1)
