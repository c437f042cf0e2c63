"""From every prior's box and class scores to the detections of an image, as `model.test_cfg` specifies."""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from mmxspec_core.inference.detections import Instances
from mmxspec_core.inference.nms import SoftNmsMethod, apply_nms, apply_soft_nms
from mmxspec_core.inference.preprocessing import InputGeometry
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.text import format_suggestion

type _Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
type _Limit = Annotated[int, msgspec.Meta(ge=-1)]
"""A maximum count, or -1 for no limit."""


class _BaseNmsConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that `mmcv.ops.batched_nms` accepts for either type."""

    class_agnostic: bool = False
    offset: Literal[0, 1] = 0
    max_num: _Limit = -1
    split_thr: int = 10000  # It bounds MMCV's memory use, and never changes the result.


class NmsConfig(_BaseNmsConfig, frozen=True, kw_only=True):
    """The arguments of `mmcv.ops.nms`."""

    iou_threshold: _Fraction
    score_threshold: _Fraction = 0


class SoftNmsConfig(_BaseNmsConfig, frozen=True, kw_only=True):
    """The arguments of `mmcv.ops.soft_nms`."""

    iou_threshold: _Fraction = 0.3
    sigma: Annotated[float, msgspec.Meta(gt=0)] = 0.5
    min_score: _Fraction = 0.001
    method: SoftNmsMethod = "linear"


NMS_TYPES: dict[str, type[NmsConfig | SoftNmsConfig]] = {"nms": NmsConfig, "soft_nms": SoftNmsConfig}


class PostprocessConfig(msgspec.Struct, frozen=True, kw_only=True):
    """A validated `test_cfg`. The keys and defaults are MMYOLO's, which has no default for `multi_label`.

    Attributes:
        score_thr: Only scores above it are candidates.
        nms_pre: The maximum number of candidates.
        multi_label: If False, each prior is a candidate only for its highest-scoring class.
        min_bbox_size: Candidates whose width or height, in the original image, is not above it are dropped before NMS.
        nms: An `NmsConfig`, a `SoftNmsConfig`, or None for no NMS.
        max_per_img: The maximum number of detections.
        yolox_style: Ignore `max_per_img`.
    """

    score_thr: Annotated[float, msgspec.Meta(ge=-1, le=1)] = -1
    nms_pre: _Limit = 100000
    multi_label: bool = True
    min_bbox_size: Annotated[float, msgspec.Meta(ge=-1)] = -1
    nms: Any
    max_per_img: _Limit
    yolox_style: bool = False


def _parse_struct[Struct: msgspec.Struct](values: Mapping[str, Any], struct: type[Struct], name: str) -> Struct:
    valid_keys = struct.__struct_fields__
    for key in values:
        if key not in valid_keys:
            suggestion = format_suggestion(str(key), valid_keys) or f"; expected one of {', '.join(valid_keys)}"
            raise ConfigError(f"{name}.{key} is not a supported key{suggestion}")
    try:
        return msgspec.convert(dict(values), struct)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{name}={dict(values)} is invalid: {error}") from error


def _parse_nms(nms: Any) -> NmsConfig | SoftNmsConfig:
    name = "model.test_cfg.nms"
    if not isinstance(nms, Mapping):
        raise ConfigError(f"{name}={nms!r}: expected a dict, such as dict(type='nms', iou_threshold=0.7), or None")
    values = dict(nms)
    nms_type = str(values.pop("type", "nms"))
    if nms_type not in NMS_TYPES:
        raise ConfigError(f"{name}.type={nms_type!r}: expected one of {', '.join(NMS_TYPES)}")
    return _parse_struct(values, NMS_TYPES[nms_type], name)


def parse_test_cfg(test_cfg: Mapping[str, Any]) -> PostprocessConfig:
    """Validate `model.test_cfg`. Any key that would not be applied raises `ConfigError`."""
    for key in "class_agnostic", "iou_threshold":
        if key in test_cfg:
            raise ConfigError(f"model.test_cfg.{key} is not a supported key; did you mean model.test_cfg.nms.{key}?")
    if "soft_nms" in test_cfg:
        raise ConfigError("model.test_cfg.soft_nms is not a supported key; set model.test_cfg.nms.type='soft_nms'")
    config = _parse_struct(test_cfg, PostprocessConfig, "model.test_cfg")
    return msgspec.structs.replace(config, nms=None if config.nms is None else _parse_nms(config.nms))


def drop_unsupported_keys(test_cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrade the `test_cfg` of a format-1 checkpoint or export, which could hold any key and ignored the unknown."""
    upgraded = {key: value for key, value in test_cfg.items() if key in PostprocessConfig.__struct_fields__}
    nms = upgraded.get("nms")
    if isinstance(nms, Mapping):
        nms_type = nms["type"] if str(nms.get("type")) in NMS_TYPES else "nms"
        valid_keys = NMS_TYPES[nms_type].__struct_fields__
        upgraded["nms"] = {"type": nms_type} | {key: value for key, value in nms.items() if key in valid_keys}
    return upgraded


def resolve_limit(limit: int) -> int:
    """Return a maximum count that can be compared or sliced with, where -1 means no limit."""
    return sys.maxsize if limit < 0 else limit


def select_candidates(bboxes: np.ndarray, scores: np.ndarray, config: PostprocessConfig) -> Instances:
    """Threshold (priors, classes) scores and return the top `nms_pre`, by descending score."""
    is_candidate = scores > config.score_thr
    if not config.multi_label:
        is_candidate &= np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None]
    flat_indices = np.flatnonzero(is_candidate)
    negated_scores, max_count = -scores.take(flat_indices), resolve_limit(config.nms_pre)
    if len(flat_indices) > max_count:
        top_indices = np.sort(negated_scores.argpartition(max_count)[:max_count])
        flat_indices, negated_scores = flat_indices[top_indices], negated_scores[top_indices]
    flat_indices = flat_indices[negated_scores.argsort(kind="stable")]
    prior_indices, labels = np.divmod(flat_indices, scores.shape[1])
    return Instances(bboxes[prior_indices], scores.take(flat_indices), labels)


def _suppress_overlaps(candidates: Instances, config: PostprocessConfig, scale_factor: np.ndarray) -> Instances:
    nms = config.nms
    max_count = resolve_limit(-1 if config.yolox_style else config.max_per_img)
    if nms is None:
        return candidates.select(slice(max_count))
    if nms.max_num > 0:
        max_count = min(max_count, nms.max_num)
    if isinstance(nms, NmsConfig) and nms.score_threshold > 0:
        candidates = candidates.select(candidates.scores > nms.score_threshold)
    bboxes, scores, labels = candidates
    if nms.class_agnostic:
        labels = np.zeros_like(labels)
    if nms.offset:  # It adds one pixel of the original image to each width and height.
        bboxes = np.hstack([bboxes[:, :2], bboxes[:, 2:] + scale_factor])
    if isinstance(nms, NmsConfig):
        return candidates.select(apply_nms(bboxes, labels, nms.iou_threshold, max_count))
    kept, decayed_scores = apply_soft_nms(
        bboxes, scores, labels, nms.iou_threshold, max_count, nms.method, nms.sigma, nms.min_score
    )
    return candidates.select(kept)._replace(scores=decayed_scores)


def _map_to_original_image(instances: Instances, geometry: InputGeometry) -> Instances:
    """Undo the padding and the resize, clip to the image, and drop the boxes that lie entirely in the padding."""
    top, _, left, _ = geometry.pad_param
    height, width = geometry.ori_shape
    bboxes = instances.bboxes - np.array((left, top) * 2, np.float32)
    bboxes /= np.array(tuple(geometry.scale_factor) * 2, np.float32)
    bboxes = bboxes.clip(0, np.array((width, height) * 2, np.float32))
    return instances._replace(bboxes=bboxes).select((bboxes[:, 2:] > bboxes[:, :2]).all(axis=1))


def postprocess_candidates(
    candidates: Instances, config: PostprocessConfig, geometry: InputGeometry | None
) -> Instances:
    """Apply `min_bbox_size`, NMS and `max_per_img` to candidates that are sorted by descending score.

    Returns:
        Detections in the pixels of the original image, or of the network input if `geometry` is None.
    """
    scale_factor = np.array((1, 1) if geometry is None else geometry.scale_factor, np.float32)
    if config.min_bbox_size >= 0:
        sizes = (candidates.bboxes[:, 2:] - candidates.bboxes[:, :2]) / scale_factor
        candidates = candidates.select((sizes > config.min_bbox_size).all(axis=1))
    detections = _suppress_overlaps(candidates, config, scale_factor)
    return detections if geometry is None else _map_to_original_image(detections, geometry)
