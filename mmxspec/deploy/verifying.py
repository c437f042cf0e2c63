"""Comparing an export with PyTorch."""

from typing import NamedTuple

import numpy as np
import torch

from mmxspec.deploy.network import InferenceNetwork
from mmxspec_core.inference.runtimes import Runtime

_TOP_PRIOR_COUNT = 20


class Deviation(NamedTuple):
    score: float
    box: float  # as a fraction of the box's longer side


TOLERANCE = {"fp32": Deviation(1e-3, 1e-3), "bf16": Deviation(0.03, 0.03), "int8": Deviation(0.08, 0.08)}


@torch.no_grad()
def measure_deviation(network: InferenceNetwork, runtime: Runtime, pairs: np.ndarray) -> Deviation:
    """Return the maximum error in fp32. Lower precisions have outliers, so use the mean at the top-scoring priors."""
    expected_bboxes, expected_scores = (output.numpy() for output in network(torch.from_numpy(pairs)))
    actual_bboxes, actual_scores = runtime(pairs)
    longer_sides = (expected_bboxes[..., 2:] - expected_bboxes[..., :2]).max(axis=-1).clip(min=1)
    score_errors = np.abs(actual_scores - expected_scores).max(axis=-1)
    box_errors = np.abs(actual_bboxes - expected_bboxes).max(axis=-1) / longer_sides
    if runtime.metadata.precision == "fp32":
        return Deviation(float(score_errors.max()), float(box_errors.max()))
    top_indices = expected_scores.max(axis=-1).argsort(axis=-1)[:, -_TOP_PRIOR_COUNT:]
    return Deviation(
        float(np.take_along_axis(score_errors, top_indices, axis=1).mean()),
        float(np.take_along_axis(box_errors, top_indices, axis=1).mean()),
    )
