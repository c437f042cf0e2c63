"""MMEngine's dataset wrappers, extended to take a `SampleKey` and to give each pair a unique image id.

They are registered over the upstream wrappers, and behave as those do around any dataset other than a `PairDataset`.
"""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import mmdet.datasets
import mmdet.registry
import mmengine.dataset
from mmengine.registry import DATASETS

from mmxspec.datasets.batching import SampleKey
from mmxspec.datasets.dataset import PairDataset
from mmxspec_core.utils.errors import ConfigError


def _list_children(dataset: Any) -> Sequence[Any]:
    if isinstance(dataset, mmengine.dataset.ConcatDataset):
        return dataset.datasets
    if isinstance(dataset, mmengine.dataset.RepeatDataset | mmengine.dataset.ClassBalancedDataset):
        return [dataset.dataset]
    return []


def list_pair_datasets(dataset: Any) -> list[PairDataset]:
    """Return the `PairDataset`s inside any nesting of wrappers, in order. A repeated one is listed once."""
    if isinstance(dataset, PairDataset):
        return [dataset]
    return [pair_dataset for child in _list_children(dataset) for pair_dataset in list_pair_datasets(child)]


def get_dataset_fingerprint(dataset: Any) -> dict[str, Any] | None:
    """Return the fingerprint of a possibly wrapped dataset, or None unless it consists of `PairDataset`s alone."""
    if isinstance(dataset, PairDataset):
        return dataset.fingerprint
    children = [get_dataset_fingerprint(child) for child in _list_children(dataset)]
    if not children or None in children:
        return None
    repeat_indices = dataset.repeat_indices if isinstance(dataset, mmengine.dataset.ClassBalancedDataset) else None
    content = json.dumps([children, len(dataset), repeat_indices], sort_keys=True)
    box_count = sum(pair_dataset.fingerprint["boxes"] for pair_dataset in list_pair_datasets(dataset))
    return dict(pairs=len(dataset), boxes=box_count, sha256=hashlib.sha256(content.encode()).hexdigest())


class _PairWrapperMixin:
    """Passes a `SampleKey` on to the wrapped dataset, and replaces each pair's image id with its index here."""

    dataset: Any
    _get_ori_dataset_idx: Any

    def _locate_sample(self, index: int) -> tuple[Any, int]:
        """Return the wrapped dataset that holds a sample, and the sample's index in it."""
        return self.dataset, self._get_ori_dataset_idx(index)

    @cached_property
    def _has_pairs(self) -> bool:
        return bool(list_pair_datasets(self))

    def __getitem__(self, index: int | SampleKey) -> Any:
        if isinstance(index, SampleKey):
            child, child_index = self._locate_sample(index.pair_index)
            sample = child[index._replace(pair_index=child_index, sampler_index=index.get_sampler_index())]
            image_id = index.pair_index
        else:
            child, child_index = self._locate_sample(index)
            sample = child[child_index]
            image_id = index
        if self._has_pairs and "data_samples" in sample:
            sample["data_samples"].set_field(image_id, "img_id", field_type="metainfo")
        return sample

    def get_data_info(self, idx: int) -> dict[str, Any]:
        child, child_index = self._locate_sample(idx)
        data_info = child.get_data_info(child_index)
        if self._has_pairs:
            data_info["img_id"] = idx
        return data_info

    def get_cat_ids(self, idx: int) -> list[int]:
        child, child_index = self._locate_sample(idx)
        return child.get_cat_ids(child_index)


@DATASETS.register_module(force=True)
class RepeatDataset(_PairWrapperMixin, mmengine.dataset.RepeatDataset):
    """MMEngine's `RepeatDataset`, with its arguments. Each repeat of a pair gets its own augmentation."""


@DATASETS.register_module(force=True)
class ClassBalancedDataset(_PairWrapperMixin, mmengine.dataset.ClassBalancedDataset):
    """MMEngine's `ClassBalancedDataset`, with its arguments. Ignore regions do not count as instances."""


def _merge_category_ids(datasets: Sequence[Any]) -> list[int | None]:
    """Return a COCO category id for each class: the datasets' own if they agree, else the label plus 1."""
    metainfos = [dataset.metainfo for dataset in datasets]
    expected_classes = metainfos[0].get("classes")
    for index, metainfo in enumerate(metainfos):
        if "category_ids" not in metainfo:
            raise ConfigError(f"ConcatDataset: datasets.{index} must be a PairDataset, as another of its datasets is")
        if metainfo["classes"] != expected_classes:
            raise ConfigError(
                f"ConcatDataset: datasets.{index} has classes={metainfo['classes']}, expected those of datasets.0, "
                f"{expected_classes}; set classes at the top level of the config"
            )
    id_lists = [metainfo["category_ids"] for metainfo in metainfos]
    if all(category_ids == id_lists[0] for category_ids in id_lists):
        return id_lists[0]
    merged_ids: list[int | None] = []
    for label, class_ids in enumerate(zip(*id_lists, strict=True)):
        is_annotated = any(category_id is not None for category_id in class_ids)
        merged_ids.append(label + 1 if is_annotated else None)
    return merged_ids


class _PairConcatMixin(_PairWrapperMixin):
    datasets: list[Any]
    _metainfo: Any

    @property
    def ignore_keys(self) -> list[str]:
        """The metainfo keys that the upstream constructor does not compare. `full_init` handles those of pairs."""
        if self._has_pairs:
            return [*self._ignore_keys, "classes", "category_ids", "cumulative_sizes"]
        return self._ignore_keys

    @ignore_keys.setter
    def ignore_keys(self, keys: list[str]) -> None:
        self._ignore_keys = keys

    def full_init(self) -> None:
        super().full_init()  # type: ignore[misc]
        if self._has_pairs:
            self._metainfo = {**self.datasets[0].metainfo, "category_ids": _merge_category_ids(self.datasets)}

    def _locate_sample(self, index: int) -> tuple[Any, int]:
        dataset_index, child_index = self._get_ori_dataset_idx(index)
        return self.datasets[dataset_index], child_index


@DATASETS.register_module(force=True)
class ConcatDataset(_PairConcatMixin, mmengine.dataset.ConcatDataset):
    """MMEngine's `ConcatDataset`, with its arguments. A mosaic takes its four pairs from one of the datasets."""


@mmdet.registry.DATASETS.register_module(name="ConcatDataset", force=True)
class MMDetConcatDataset(_PairConcatMixin, mmdet.datasets.ConcatDataset):
    """MMDetection's `ConcatDataset`, with its arguments, extended in the same way."""
