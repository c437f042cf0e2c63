"""The result of a prediction."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np


class Instances(NamedTuple):
    """The boxes of one image, by descending score."""

    bboxes: np.ndarray  # (count, 4), as x1, y1, x2, y2
    scores: np.ndarray  # (count,)
    labels: np.ndarray  # (count,)

    def select(self, index: np.ndarray | slice) -> "Instances":
        return Instances(self.bboxes[index], self.scores[index], self.labels[index])


class Detections(TypedDict):
    """The detections of one pair as plain lists, by descending score."""

    bboxes: list[list[float]]  # x1, y1, x2, y2 in the pixels of the visible image
    scores: list[float]
    labels: list[int]
    names: list[str]


def convert_to_detections(instances: Instances, classes: Sequence[str], min_score: float) -> Detections:
    """Return the instances whose score is at least `min_score`, with their class names."""
    bboxes, scores, labels = instances.select(instances.scores >= min_score)
    names = [classes[label] for label in labels]
    return Detections(bboxes=bboxes.tolist(), scores=scores.tolist(), labels=labels.tolist(), names=names)
