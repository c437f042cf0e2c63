"""Guided Attentive Feature Fusion."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe
from mmxspec.structures import Targets


def make_ellipse_mask(boxes: Tensor, shape: Sequence[int], input_shape: Sequence[int]) -> Tensor:
    """Return a (batch, 1, height, width) mask of the cells whose centers lie in the inscribed ellipse of any box."""
    distances = []
    for axis in 1, 0:  # y, then x
        cells, pixels = shape[1 - axis], input_shape[1 - axis]
        centers = (torch.arange(cells, device=boxes.device) + 0.5) * (pixels / cells)
        start, end = boxes[..., axis, None], boxes[..., axis + 2, None]
        distances.append(((2 * centers - start - end) / (end - start).clamp(min=1e-6)).square())
    return (distances[0][..., None] + distances[1][..., None, :] <= 1).any(dim=1, keepdim=True)


@MODELS.register_module()
@checkpoint_safe
class GAFF(nn.Module):
    """Weights each stream by its own object mask and by a per-pixel choice between the two, both supervised.

    Args:
        channels: The channel count of each input and of the output.
        margin: The choice is trained where the errors of the two masks differ by more than this.
        loss_weight: The factor of this level's losses.

    Shape:
        Two (batch, channels, height, width) tensors to one.
    """

    def __init__(self, channels: int, margin: float = 0.1, loss_weight: float = 1 / 3) -> None:
        super().__init__()
        self.visible_mask, self.infrared_mask = (nn.Conv2d(channels, 1, 3, padding=1) for _ in range(2))
        self.choice = nn.Conv2d(2 * channels, 2, 3, padding=1)
        self.out_channels = channels
        self.margin = margin
        self.loss_weight = loss_weight
        self._last_outputs: list[Tensor] = []

    def forward(self, visible: Tensor, infrared: Tensor) -> Tensor:
        masks = torch.cat([self.visible_mask(visible), self.infrared_mask(infrared)], dim=1).sigmoid()
        choice = self.choice(torch.cat([visible, infrared], dim=1))
        self._last_outputs = [masks, choice] if self.training else []
        weights = ((1 + masks) * (1 + choice.softmax(dim=1)) / 2).to(visible.dtype)
        return visible * weights[:, :1] + infrared * weights[:, 1:]

    def loss(self, targets: Targets, input_shape: Sequence[int]) -> dict[str, Tensor]:
        """Return the losses of the last `forward` call."""
        masks, choice = self._last_outputs
        self._last_outputs = []
        masks, choice = masks.float(), choice.float()
        gt_mask = make_ellipse_mask(targets["boxes"], masks.shape[2:], input_shape)
        ignored = make_ellipse_mask(targets["ignored"], masks.shape[2:], input_shape)
        masks = masks * (gt_mask | ~ignored)
        intersection, total = (masks * gt_mask).sum((0, 2, 3)), (masks + gt_mask).sum((0, 2, 3))
        dice = (1 - (2 * intersection + 1) / (total + 1)).sum()

        visible_error, infrared_error = (masks.detach() - gt_mask.float()).abs().unbind(dim=1)
        choice_mask = (visible_error - infrared_error).abs() > self.margin
        choice_losses = F.cross_entropy(choice, (infrared_error < visible_error).long(), reduction="none")
        return dict(
            loss_mask=self.loss_weight * dice,
            loss_choice=self.loss_weight * (choice_losses * choice_mask).sum() / choice_mask.sum().clamp(min=1),
        )
