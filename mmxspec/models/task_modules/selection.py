"""The postprocessing of `mmxspec_core` for tensors and MMDetection's data structures."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.structures import InstanceData
from torch import Tensor

from mmxspec_core.inference.detections import Instances
from mmxspec_core.inference.postprocessing import PostprocessConfig, postprocess_candidates, resolve_limit
from mmxspec_core.inference.preprocessing import InputGeometry


def get_input_geometry(img_meta: Mapping[str, Any]) -> InputGeometry:
    return InputGeometry(img_meta["ori_shape"], img_meta["scale_factor"], img_meta.get("pad_param", (0, 0, 0, 0)))


def convert_to_instance_data(instances: Instances) -> InstanceData:
    return InstanceData(**{name: torch.from_numpy(array) for name, array in instances._asdict().items()})


def convert_to_instances(data: InstanceData) -> Instances:
    return Instances(*(tensor.numpy(force=True) for tensor in (data.bboxes, data.scores, data.labels)))


def select_detections(
    bboxes: Tensor, scores: Tensor, config: PostprocessConfig, img_meta: Mapping[str, Any] | None
) -> InstanceData:
    """Return the detections of one image, on the CPU. Only the top `nms_pre` candidates leave the device.

    Args:
        bboxes: (priors, 4) x1, y1, x2, y2 in the network input.
        scores: (priors, classes).
        img_meta: To map the boxes to the original image. If None, they stay in the network input.
    """
    is_candidate = scores > config.score_thr
    if not config.multi_label:
        is_candidate &= torch.arange(scores.shape[1], device=scores.device) == scores.argmax(dim=1, keepdim=True)
    prior_indices, labels = is_candidate.nonzero(as_tuple=True)
    scores, top_indices = scores[prior_indices, labels].topk(min(len(labels), resolve_limit(config.nms_pre)))
    candidates = InstanceData(bboxes=bboxes[prior_indices[top_indices]], scores=scores, labels=labels[top_indices])
    geometry = None if img_meta is None else get_input_geometry(img_meta)
    return convert_to_instance_data(postprocess_candidates(convert_to_instances(candidates), config, geometry))
