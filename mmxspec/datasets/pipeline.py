"""Running a list of transforms on four-channel pairs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import TRANSFORMS

from mmxspec.datasets.transforms import upstream
from mmxspec.datasets.transforms.boxes import Sample
from mmxspec.datasets.transforms.canvas import render_image
from mmxspec.datasets.transforms.geometry import PairAffine, PairFlip
from mmxspec.datasets.transforms.loading import LoadPair
from mmxspec.datasets.transforms.mosaic import PairMosaic
from mmxspec.datasets.transforms.upstream import Transform
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.nested import iter_nested_dicts

# These never write to `img`, so between them it may be a read-only view of the cache or an unrendered `Canvas`.
_LAZY_TRANSFORMS = {LoadPair, PairMosaic, PairAffine}
_TRAINING_TRANSFORMS = {PairMosaic, PairAffine, PairFlip} | (
    upstream.GEOMETRIC_TRANSFORMS - upstream.INVERTIBLE_TRANSFORMS
)
_MAX_RESAMPLE_COUNT = 1000


def check_pipeline_config(pipeline: Any) -> None:
    """Reject unsupported transforms before they are built, as their constructors may fail for other reasons."""
    for transform_config in iter_nested_dicts(pipeline):
        transform_type = transform_config.get("type")
        if isinstance(transform_type, str):
            with TRANSFORMS.switch_scope_and_registry(transform_config.get("_scope_")) as registry:
                upstream.check_transform_class(registry.get(transform_type))


def apply_transform(transform: Transform, sample: Sample) -> Sample | None:
    """Apply any transform to a pair: an upstream one by its kind, and every other one to all four channels."""
    if type(transform) in upstream.COLOR_TRANSFORMS:
        return upstream.apply_color_transform(transform, sample)
    if type(transform) in upstream.GEOMETRIC_TRANSFORMS:
        return upstream.apply_geometric_transform(transform, sample)
    result = transform(sample)
    image = result.get("img") if isinstance(result, dict) else None
    if isinstance(image, np.ndarray) and image.shape[2:] != (4,):
        name = getattr(transform, "__name__", type(transform).__name__)
        raise ConfigError(
            f"the transform {name} returned an img of shape {image.shape}, "
            "expected (height, width, 4): blue, green, red and infrared"
        )
    return result


class _NestedTransform:
    """Replaces a transform inside a container such as `RandomApply`, which would call it directly."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def __call__(self, sample: Sample | None) -> Sample | None:
        if sample is None:  # `RandAugment` passes on the None of a transform that discarded the sample.
            return None
        return apply_transform(self.transform, sample)


def _prepare_transform(transform: Any, test_mode: bool) -> None:
    """Check a transform. If it is a container, check its children and route them through `apply_transform`."""
    upstream.check_transform_class(type(transform))
    upstream.check_transform_arguments(transform, test_mode)
    if test_mode and type(transform) in _TRAINING_TRANSFORMS:
        raise ConfigError(
            f"{type(transform).__name__} cannot be in a pipeline with test_mode=True: detections are scored against "
            "the boxes on disk, and can be mapped back only through resizing and padding"
        )
    if type(transform) not in upstream.CONTAINER_TRANSFORMS:
        return
    if not isinstance(transform.transforms, list):  # `RandomApply` holds one `Compose`.
        _prepare_transform(transform.transforms, test_mode)
        return
    for index, child in enumerate(transform.transforms):
        if isinstance(child, _NestedTransform):
            child = child.transform
        _prepare_transform(child, test_mode)
        transform.transforms[index] = _NestedTransform(child)


def _make_image_writable(sample: Any) -> None:
    if isinstance(sample, dict) and sample.pop("lazy", False) and "img" in sample:
        image = render_image(sample["img"])
        sample["img"] = image if image.flags.writeable else image.copy()


class PairPipeline(Compose):
    """MMEngine's `Compose` for pairs; see `apply_transform`.

    Args:
        transforms: Transforms, or their configs.
        test_mode: Reject transforms through which detections cannot be mapped back to the original image.
    """

    def __init__(self, transforms: Sequence[Any], test_mode: bool = False) -> None:
        super().__init__(transforms)
        for transform in self.transforms:
            _prepare_transform(transform, test_mode)

    def __call__(self, data: Sample, sample_data_info: Callable[[], Sample] | None = None) -> Any:
        """Return the transformed sample, or None if a transform discarded it.

        Args:
            sample_data_info: Returns a random pair's data info. Without it, `PairMosaic` is disabled.
        """
        sample = self._run_transforms(data, len(self.transforms), sample_data_info)
        _make_image_writable(sample)
        return sample

    def _run_transforms(self, sample: Any, count: int, sample_data_info: Callable[[], Sample] | None) -> Any:
        for index, transform in enumerate(self.transforms[:count]):
            if type(transform) in _LAZY_TRANSFORMS:
                sample["lazy"] = True
            else:
                _make_image_writable(sample)
            if sample_data_info and "record" in sample:
                sample["load_another"] = partial(self._load_another, index, sample_data_info)
            sample = apply_transform(transform, sample)
            if sample is None:
                return None
        return sample

    def _load_another(self, count: int, sample_data_info: Callable[[], Sample]) -> Sample:
        """Return a random pair after the first `count` transforms, so that all tiles of a mosaic are treated alike."""
        for _ in range(_MAX_RESAMPLE_COUNT):
            sample = self._run_transforms(sample_data_info(), count, sample_data_info)
            if sample is not None:
                return sample
        raise ConfigError(f"the transforms before PairMosaic discarded {_MAX_RESAMPLE_COUNT} samples in a row")
