"""The part of a detector that has static shapes, and so can be exported, compiled or captured in a CUDA graph."""

import torch
from torch import Tensor, nn

from mmxspec.models import PairDetector


class InferenceNetwork(nn.Module):
    """The data preprocessor, the detector and box decoding, without NMS."""

    def __init__(self, detector: PairDetector) -> None:
        super().__init__()
        self.detector = detector

    def decode_pairs(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, for (batch, 4, height, width) pairs of any dtype."""
        return self.detector.bbox_head.decode(*self.detector.forward_pairs(pairs))

    def forward(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, height, width, 4) uint8 pairs to (batch, priors, 4) boxes and (batch, priors, classes) scores."""
        # The cast comes first, since TensorRT supports no other operation on uint8.
        return self.decode_pairs(pairs.to(torch.float32).permute(0, 3, 1, 2))
