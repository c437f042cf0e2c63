"""Packing a sample into a tensor and a `DetDataSample`."""

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.structures import DetDataSample
from mmengine.registry import TRANSFORMS
from mmengine.structures import InstanceData

from mmxspec.capabilities import checkpoint_safe
from mmxspec.datasets.transforms.boxes import Sample

_META_KEYS = ("img_id", "img_path", "mosaic_paths", "record", "ori_shape", "img_shape", "scale_factor", "pad_param")


def _select_instances(sample: Sample, mask: np.ndarray) -> InstanceData:
    bboxes, labels = sample["gt_bboxes"][mask], sample["gt_bboxes_labels"][mask]
    return InstanceData(bboxes=torch.from_numpy(bboxes), labels=torch.from_numpy(labels))


@TRANSFORMS.register_module()
@checkpoint_safe
class PackPair(BaseTransform):
    """Packs a sample as `PackDetInputs` does, but `inputs` (4, height, width) is a channels-last view of `img`."""

    def transform(self, results: Sample) -> Sample:
        data_sample = DetDataSample()
        for key in _META_KEYS:
            if key in results:
                data_sample.set_field(results[key], key, field_type="metainfo")  # The constructor would deep-copy it.
        data_sample.gt_instances = _select_instances(results, ~results["gt_ignore_flags"])
        data_sample.ignored_instances = _select_instances(results, results["gt_ignore_flags"])
        pair = torch.from_numpy(np.ascontiguousarray(results["img"]))
        return {"inputs": pair.permute(2, 0, 1), "data_samples": data_sample}
