"""Sampling the pairs of an epoch, and collating them into batches."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mmdet.datasets
import torch
from mmengine.dataset import ClassBalancedDataset, ConcatDataset, DefaultSampler, RepeatDataset
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS

from mmxspec.structures import pad_targets
from mmxspec_core.utils.errors import ConfigError

# These accept only an integer index. Their subclasses in `wrappers.py` are registered under the same names.
_UPSTREAM_WRAPPERS = (ClassBalancedDataset, ConcatDataset, RepeatDataset, mmdet.datasets.ConcatDataset)


class SampleKey(NamedTuple):
    """Everything that determines a training sample. It replaces the index, so it reaches persistent workers too."""

    pair_index: int
    seed: int
    epoch: int
    mosaic: bool
    sampler_index: int | None = None  # the index in the outermost dataset, once a wrapper has changed `pair_index`

    def get_sampler_index(self) -> int:
        """Return the index that the sampler drew. It seeds the augmentation, so repeats of a pair differ."""
        return self.pair_index if self.sampler_index is None else self.sampler_index


@DATA_SAMPLERS.register_module()
class PairSampler(DefaultSampler):
    """MMEngine's `DefaultSampler`, with its arguments, yielding a `SampleKey` instead of each index.

    Attributes:
        mosaic_epochs: The number of epochs, from the first, in which `PairMosaic` is enabled.
    """

    mosaic_epochs: float = math.inf

    def __init__(self, dataset: Any, shuffle: bool = True, seed: int | None = None, round_up: bool = True) -> None:
        if type(dataset) in _UPSTREAM_WRAPPERS:
            name = type(dataset).__name__
            raise ConfigError(f'PairSampler cannot index the upstream {name} class; use type="{name}", as a string')
        if isinstance(dataset, mmdet.datasets.MultiImageMixDataset):
            raise ConfigError("MultiImageMixDataset mixes three-channel images; put PairMosaic in the pipeline instead")
        super().__init__(dataset, shuffle, seed, round_up)

    def __iter__(self) -> Iterator[SampleKey]:
        mosaic = self.epoch < self.mosaic_epochs
        return (SampleKey(index, int(self.seed), self.epoch, mosaic) for index in super().__iter__())


@FUNCTIONS.register_module()
def pair_collate(samples: Sequence[dict[str, Any]], training: bool = False) -> dict[str, Any]:
    """Stack pairs of one size into `inputs`, a uint8 tensor of shape (batch, 4, height, width) in channels-last memory.

    Args:
        training: Pad the ground truth into `Targets`, and list the batch's image paths under `files`.
    """
    images = [sample["inputs"].permute(1, 2, 0) for sample in samples]
    if len(shapes := {tuple(image.shape[:2]) for image in images}) > 1:
        raise ConfigError(f"a batch has pairs of the sizes {sorted(shapes)}; end the pipeline with PairLetterbox")
    # Copying a single pair would wake PyTorch's threads, which then compete with those of an export's runtime.
    inputs = images[0][None] if len(images) == 1 else torch.utils.data.default_collate(images)
    data_samples = [sample["data_samples"] for sample in samples]
    batch = {"inputs": inputs.permute(0, 3, 1, 2), "data_samples": data_samples}
    if training:
        paths: list[Any] = []
        for data_sample in data_samples:
            paths += data_sample.get("mosaic_paths") or [data_sample.get("img_path")]
        batch.update(data_samples=pad_targets(data_samples), files=list(dict.fromkeys(map(str, paths))))
    return batch
