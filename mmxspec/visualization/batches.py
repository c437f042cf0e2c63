"""Drawing training batches."""

from collections.abc import Sequence

import numpy as np
from mmdet.structures import DetDataSample
from torch import Tensor

from mmxspec.structures import Targets, pad_targets
from mmxspec_core.visualization.pairs import IGNORED, draw_pair

_MAX_PAIRS = 8


def draw_targets(pair: Tensor, targets: Targets, index: int, classes: Sequence[str]) -> np.ndarray:
    """Draw the pair at `index` of a batch with its boxes, and its ignore regions in gray."""
    boxes, regions = targets["boxes"][index].numpy(), targets["ignored"][index].numpy()
    is_valid = boxes.any(axis=1)  # Rows of zeros are padding.
    regions = regions[regions.any(axis=1)]
    labels = targets["labels"][index].numpy()[is_valid].tolist()
    captions = ["ignore"] * len(regions) + [classes[label] for label in labels]
    image = pair.permute(1, 2, 0).contiguous().numpy()
    return draw_pair(image, np.concatenate([regions, boxes[is_valid]]), [IGNORED] * len(regions) + labels, captions)


def draw_batch(
    pairs: Tensor | Sequence[Tensor], data_samples: Targets | list[DetDataSample], classes: Sequence[str]
) -> np.ndarray:
    """Draw the first pairs of a training batch in a grid of two columns."""
    targets = pad_targets(data_samples) if isinstance(data_samples, list) else data_samples
    tiles = [draw_targets(pair, targets, index, classes) for index, pair in enumerate(pairs[:_MAX_PAIRS])]
    height, width = np.max([tile.shape[:2] for tile in tiles], axis=0) + 6
    grid = np.full(((len(tiles) + 1) // 2 * height, min(len(tiles), 2) * width, 3), 255, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // 2 * height + 3, index % 2 * width + 3
        grid[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return grid
