"""The mutual-information loss (the paper's Eq. 13)."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_gather, all_reduce, get_rank, get_world_size
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe, cuda_graph_safe
from mmxspec.models.layers.pooling import global_mean


def _build_projection(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_channels, out_channels), nn.SiLU(), nn.Linear(out_channels, out_channels))


class _GatherRanks(torch.autograd.Function):
    """Concatenates the rows of all ranks. Each rank receives the sum of all ranks' gradients for its rows."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        return torch.cat(all_gather(rows))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        gradient = gradient.clone(memory_format=torch.contiguous_format)
        all_reduce(gradient)
        return gradient.chunk(get_world_size())[get_rank()]


@MODELS.register_module()
@checkpoint_safe
@cuda_graph_safe
class MutualInformationLoss(nn.Module):
    """InfoNCE between an image's pooled TARD features and its fused map, against the rest of all ranks' batches.

    Args:
        tard_channels, fused_channels: The channel counts of the two inputs. `PairDetector` passes them.
        embedding_channels: The size of the embeddings that are compared.
        temperature: The divisor of their cosine similarities.
        loss_weight: The factor of the loss.

    Shape:
        (batch, tard_channels, height, width) and (batch, fused_channels, height, width) to a scalar.
    """

    def __init__(
        self,
        tard_channels: int,
        fused_channels: int,
        embedding_channels: int = 64,
        temperature: float = 0.1,
        loss_weight: float = 0.7,
    ) -> None:
        super().__init__()
        self.embed_tard = _build_projection(tard_channels, embedding_channels)
        self.embed_fused = _build_projection(fused_channels, embedding_channels)
        self.temperature = temperature
        self.loss_weight = loss_weight

    def forward(self, tard_features: Tensor, fused: Tensor) -> Tensor:
        queries = F.normalize(self.embed_tard(global_mean(tard_features).float()))
        keys = F.normalize(self.embed_fused(global_mean(fused).float()))
        positive_indices = torch.arange(len(queries), device=queries.device) + get_rank() * len(queries)
        if get_world_size() > 1:
            keys = _GatherRanks.apply(keys)
        return self.loss_weight * F.cross_entropy(queries @ keys.T / self.temperature, positive_indices)
