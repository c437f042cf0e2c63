"""Resampling pyramid levels to one resolution."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor


def upsample(feat: Tensor, **kwargs: Any) -> Tensor:
    """`interpolate`, keeping the dtype. CUDA autocast returns fp32, which would promote later operations."""
    return F.interpolate(feat, **kwargs).to(feat.dtype)


def align_to_finest(feats: Sequence[Tensor]) -> list[Tensor]:
    """Eq. 6: interpolate every level bilinearly to the size of the first."""
    finest, *coarser = feats
    return [finest, *(upsample(feat, size=finest.shape[2:], mode="bilinear") for feat in coarser)]
