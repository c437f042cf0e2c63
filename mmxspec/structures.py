"""The data structures that data loaders, models and their callers exchange."""

from collections.abc import Sequence
from typing import TypedDict

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmxspec_core.inference.detections import Detections


class Targets(TypedDict):
    """The ground truth of a batch in three tensors. Rows of zeros pad each image to the largest box count."""

    boxes: Tensor  # (batch, boxes, 4), as x1, y1, x2, y2
    labels: Tensor  # (batch, boxes)
    ignored: Tensor  # (batch, regions, 4)


BatchTargets = Targets | list[DetDataSample]


def _get_ignored_bboxes(sample: DetDataSample, device: torch.device) -> Tensor:
    if "bboxes" in sample.get("ignored_instances", ()):
        return get_box_tensor(sample.ignored_instances.bboxes)
    return torch.zeros(0, 4, device=device)


def pad_targets(samples: Sequence[DetDataSample]) -> Targets:
    boxes = [get_box_tensor(sample.gt_instances.bboxes) for sample in samples]
    ignored = [_get_ignored_bboxes(sample, boxes[0].device) for sample in samples]
    return Targets(
        boxes=pad_sequence(boxes, batch_first=True),
        labels=pad_sequence([sample.gt_instances.labels for sample in samples], batch_first=True),
        ignored=pad_sequence(ignored, batch_first=True),
    )


def to_padded_targets(targets: BatchTargets) -> Targets:
    return pad_targets(targets) if isinstance(targets, list) else targets


def extract_detections(sample: DetDataSample, classes: Sequence[str], min_score: float) -> Detections:
    instances = sample.pred_instances[sample.pred_instances.scores >= min_score]
    labels = instances.labels.tolist()
    names = [classes[label] for label in labels]
    return Detections(bboxes=instances.bboxes.tolist(), scores=instances.scores.tolist(), labels=labels, names=names)
