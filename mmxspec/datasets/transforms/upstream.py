"""How each transform of MMCV, MMDetection and MMYOLO applies to a pair, since all are written for three channels.

The tables hold exact classes. A subclass may handle four channels itself, so it counts as a user's own transform.
"""

import random
from collections.abc import Callable
from typing import Any

import cv2
import mmcv.transforms as mmcv
import mmdet.datasets.transforms as mmdet
import mmyolo.datasets.transforms as mmyolo
import numpy as np
from mmdet.datasets.transforms.formatting import WrapFieldsToLists
from mmdet.datasets.transforms.transformers_glip import GTBoxSubOne_GLIP, RandomFlip_GLIP
from mmdet.datasets.transforms.transforms import Corrupt, ResizeShortestEdge
from mmyolo.datasets.transforms import transforms as mmyolo_transforms

from mmxspec.datasets.transforms.boxes import BOX_KEYS, Sample, has_area, keep_boxes
from mmxspec_core.utils.errors import ConfigError

Transform = Callable[[Sample], Sample | None]

COLOR_TRANSFORMS = {
    mmcv.RandomGrayscale,
    mmdet.AutoContrast,
    mmdet.Brightness,
    mmdet.Color,
    mmdet.Contrast,
    mmdet.Equalize,
    mmdet.Invert,
    mmdet.PhotoMetricDistortion,
    mmdet.Posterize,
    mmdet.Sharpness,
    mmdet.Solarize,
    mmdet.SolarizeAdd,
    mmdet.YOLOXHSVRandomAug,
    mmyolo.PPYOLOERandomDistort,
    mmyolo.YOLOv5HSVRandomAug,
}

# `scale_factor` and `pad_param` map detections back through these, so they are valid in a test pipeline too.
INVERTIBLE_TRANSFORMS = {
    mmcv.Pad,
    mmcv.RandomChoiceResize,
    mmcv.RandomResize,
    mmcv.Resize,
    mmdet.CutOut,
    mmdet.FixScaleResize,
    mmdet.FixShapeResize,
    mmdet.Pad,
    mmdet.RandomErasing,
    mmdet.Resize,
    ResizeShortestEdge,
    mmyolo.LetterResize,
    mmyolo_transforms.Resize,
    mmyolo.YOLOv5KeepRatioResize,
}
GEOMETRIC_TRANSFORMS = INVERTIBLE_TRANSFORMS | {
    mmcv.CenterCrop,
    mmcv.RandomFlip,
    mmdet.Expand,
    mmdet.FilterAnnotations,
    mmdet.MinIoURandomCrop,
    mmdet.RandomAffine,
    mmdet.RandomCrop,
    mmdet.RandomFlip,
    mmdet.RandomShift,
    mmdet.Rotate,
    mmdet.ShearX,
    mmdet.ShearY,
    mmdet.TranslateX,
    mmdet.TranslateY,
    mmyolo.PPYOLOERandomCrop,
    mmyolo.YOLOv5RandomAffine,
    mmyolo_transforms.FilterAnnotations,
    mmyolo_transforms.RandomAffine,
    mmyolo_transforms.RandomFlip,
}

# These hold other transforms in `transforms`, and only choose which of them run.
CONTAINER_TRANSFORMS = {
    mmcv.Compose,
    mmcv.RandomApply,
    mmcv.RandomChoice,
    mmdet.AutoAugment,
    mmdet.RandAugment,
    mmdet.RandomOrder,
}
PACKING_TRANSFORMS = {mmdet.PackDetInputs, mmyolo.PackDetInputs}
_EVALUATION_META_KEYS = ("img_id", "record", "ori_shape", "scale_factor", "pad_param")

_UNSUPPORTED_BY_REASON = {
    "it loads one image or upstream annotations; LoadPair loads both images and the boxes": (
        mmcv.LoadAnnotations,
        mmcv.LoadImageFromFile,
        mmdet.InferencerLoader,
        mmdet.LoadAnnotations,
        mmdet.LoadEmptyAnnotations,
        mmdet.LoadImageFromNDArray,
        mmdet.LoadMultiChannelImageFromFiles,
        mmyolo.LoadAnnotations,
    ),
    "it mixes several three-channel images; use PairMosaic": (
        mmdet.CachedMixUp,
        mmdet.CachedMosaic,
        mmdet.MixUp,
        mmdet.Mosaic,
        mmyolo.Mosaic,
        mmyolo.Mosaic9,
        mmyolo.YOLOv5MixUp,
        mmyolo.YOLOXMixUp,
    ),
    "it needs instance masks or a segmentation map, and PairDataset has only boxes": (
        mmdet.CopyPaste,
        mmdet.InstaBoost,
        mmdet.LoadPanopticAnnotations,
        mmdet.SegRescale,
        mmyolo.Polygon2Mask,
        mmyolo.YOLOv5CopyPaste,
    ),
    "it needs proposals, captions, tracks or rotated boxes, which PairDataset does not have": (
        GTBoxSubOne_GLIP,
        RandomFlip_GLIP,
        mmdet.BaseFrameSample,
        mmdet.LoadProposals,
        mmdet.LoadTextAnnotations,
        mmdet.LoadTrackAnnotations,
        mmdet.PackReIDInputs,
        mmdet.PackTrackInputs,
        mmdet.ProposalBroadcaster,
        mmdet.RandomSamplingNegPos,
        mmdet.UniformRefFrameSample,
        mmyolo.RegularizeRotatedBox,
    ),
    "it works on float images, and a pair stays uint8 until model.data_preprocessor normalizes it": (
        mmcv.Normalize,
        mmdet.RandomCenterCropPad,
    ),
    "it can change both colors and geometry, so it would corrupt or misalign the infrared image": (
        mmdet.Albu,
        Corrupt,
    ),
    "it changes the layout of a sample; PackPair makes the tensors": (
        mmcv.ImageToTensor,
        mmcv.ToTensor,
        mmdet.ImageToTensor,
        mmdet.ToTensor,
        mmdet.Transpose,
        WrapFieldsToLists,
    ),
    "it remaps keys or returns several views, and a sample must be one four-channel img": (
        mmcv.KeyMapper,
        mmcv.MultiScaleFlipAug,
        mmcv.TestTimeAug,
        mmcv.TransformBroadcaster,
        mmdet.MultiBranch,
    ),
    "it is a base class that changes nothing; use one of its subclasses": (mmdet.ColorTransform, mmdet.GeomTransform),
}
UNSUPPORTED_TRANSFORMS = {cls: reason for reason, classes in _UNSUPPORTED_BY_REASON.items() for cls in classes}


def check_transform_class(cls: Any) -> None:
    if reason := UNSUPPORTED_TRANSFORMS.get(cls):
        raise ConfigError(f"{cls.__name__} cannot be in the pipeline of a PairDataset: {reason}")


def check_transform_arguments(transform: Any, test_mode: bool) -> None:
    if type(transform) is mmcv.RandomGrayscale and not transform.keep_channels:
        raise ConfigError("RandomGrayscale has keep_channels=False, expected True: the visible image has 3 channels")
    if test_mode and type(transform) in PACKING_TRANSFORMS:
        missing_keys = [key for key in _EVALUATION_META_KEYS if key not in transform.meta_keys]
        if missing_keys:
            raise ConfigError(f"PackDetInputs.meta_keys lacks {missing_keys}, which evaluation needs; use PackPair")


def apply_color_transform(transform: Any, sample: Sample) -> Sample:
    """Apply `transform` to the visible channels. A float result is rounded and clipped to uint8."""
    pair = sample["img"]
    sample = transform({**sample, "img": np.ascontiguousarray(pair[..., :3])})
    visible = sample["img"]
    if visible.dtype != np.uint8:
        visible = visible.round().clip(0, 255).astype(np.uint8)
    sample["img"] = cv2.merge([visible, pair[..., 3]])
    return sample


def apply_geometric_transform(transform: Transform, sample: Sample) -> Sample | None:
    """Apply `transform` to each modality as a three-channel image, with the same random numbers.

    One call on four channels would not do: fill values have three entries, and Pillow reads the fourth as alpha.
    """
    pair = sample["img"]
    # Upstream resizes overwrite these two, which must describe every transform since the image was read.
    previous_scale_factor = sample.pop("scale_factor", (1.0, 1.0))
    previous_pad_param = sample.pop("pad_param", None)

    box_copies = {key: sample[key].copy() for key in BOX_KEYS}
    numpy_state, python_state = np.random.get_state(), random.getstate()
    infrared_sample = transform({**sample, **box_copies, "img": cv2.cvtColor(pair[..., 3], cv2.COLOR_GRAY2BGR)})
    np.random.set_state(numpy_state)
    random.setstate(python_state)
    result = transform({**sample, "img": np.ascontiguousarray(pair[..., :3])})
    if result is None or infrared_sample is None:
        return None

    result["img"] = cv2.merge([result["img"], cv2.cvtColor(infrared_sample["img"], cv2.COLOR_BGR2GRAY)])
    result["img_shape"] = tuple(result["img_shape"][:2])
    result["gt_bboxes"] = np.asarray(result["gt_bboxes"], np.float32)
    keep_boxes(result, has_area(result["gt_bboxes"]))
    scale_x, scale_y = result.get("scale_factor", (1.0, 1.0))
    result["scale_factor"] = previous_scale_factor[0] * scale_x, previous_scale_factor[1] * scale_y
    if previous_pad_param is not None:
        scaled_pad_param = previous_pad_param * np.array([scale_y, scale_y, scale_x, scale_x], np.float32)
        result["pad_param"] = scaled_pad_param + result.get("pad_param", 0)
    return result
