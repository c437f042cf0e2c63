"""The cross-scale consistency loss (the paper's Eq. 14 and 15)."""

from collections.abc import Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.layers.resample import align_to_finest
from mmxspec_core.utils.errors import ConfigError


def compute_pairwise_squared_error(maps: Sequence[Tensor]) -> Tensor:
    """Sum the squared distances between aligned maps over all ordered pairs of levels, as in the paper."""
    aligned = align_to_finest([level.float() for level in maps])
    return 2 * torch.stack([F.mse_loss(a, b, reduction="sum") for a, b in combinations(aligned, 2)]).sum()


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class CrossScaleConsistencyLoss(nn.Module):
    """Penalizes differences between levels, averaged over the pairs of levels.

    Args:
        on: `probabilities` compares the head's `cls_scores` (Eq. 14), `features` SSCF's aligned maps (Eq. 15).
        loss_weight: The factor of the loss.

    Shape:
        One (batch, channels, height, width) tensor for each level, all with the same channels, to a scalar.
    """

    def __init__(self, on: str = "probabilities", loss_weight: float = 0.7) -> None:
        super().__init__()
        if on not in ("probabilities", "features"):
            raise ConfigError(f"CrossScaleConsistencyLoss: on={on!r}: expected probabilities or features")
        self.on_features = on == "features"
        self.loss_weight = loss_weight

    def forward(self, maps: Sequence[Tensor], avg_factor: Tensor | float) -> Tensor:
        """`maps` go from fine to coarse. `avg_factor` is what the class loss is divided by."""
        if self.on_features:
            # Features are dense, so their plain mean does not vanish over background as that of probabilities would.
            divisor: Tensor | float = maps[0].numel()
        else:
            # Interpolation repeats each prediction of the coarsest level, which the class loss counts once.
            divisor = avg_factor * (maps[0].numel() / maps[-1].numel())
        return self.loss_weight * compute_pairwise_squared_error(maps) / (divisor * len(maps) * (len(maps) - 1))
