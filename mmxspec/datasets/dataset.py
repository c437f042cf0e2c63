"""The dataset of visible and infrared pairs."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.dataset import BaseDataset, Compose
from mmengine.registry import DATASETS

from mmxspec.datasets.batching import SampleKey
from mmxspec.datasets.pipeline import PairPipeline, check_pipeline_config
from mmxspec.datasets.transforms.loading import LoadPair
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.exclusion import get_frame_key
from mmxspec_core.dataset_readers.fingerprint import compute_fingerprint
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.official import compare_with_official, is_official_test_split, is_test_split
from mmxspec_core.dataset_readers.signatures import compute_signature
from mmxspec_core.imaging.decoding import PairReader, read_visible, read_visible_size
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.garbage_collection import pause_garbage_collection


class SignedFrame(NamedTuple):
    key: str  # its line in an exclude list
    image: str
    signature: bytes


def _check_classes(index: DatasetIndex, split: str, classes: Sequence[str]) -> list[str]:
    """Return warnings about the classes that only the split or only the model has. Raise if they share none."""
    model_names = {name.casefold() for name in classes}
    labeled_names = {box.name.casefold() for record in index.splits[split] for box in record.boxes if not box.ignored}
    if not labeled_names:
        raise InputError(f"the {split} split has no boxes", index.root)
    unknown_classes = ", ".join(name for name in index.classes if name.casefold() in labeled_names - model_names)
    if not labeled_names & model_names:
        reason = f"its classes ({unknown_classes}) include none of the model's ({', '.join(classes)})"
        raise InputError(reason, index.root)
    absent_classes = ", ".join(name for name in classes if name.casefold() not in labeled_names)
    warnings = []
    if unknown_classes:
        warnings.append(f"{split}: left out, as the model has no such class: {unknown_classes}")
    if absent_classes:
        warnings.append(f"{split}: no boxes match these classes of the model: {absent_classes}")
    return warnings


@DATASETS.register_module()
class PairDataset(BaseDataset):
    """One split of a dataset of pairs, in any supported layout. It raises for any error that indexing finds.

    Args:
        data_root: The dataset's directory, or its YOLO data file.
        split: `train`, `val`, `test` or `holdout`; see `DatasetIndex.resolve_split`.
        classes: The model's classes; by default the dataset's own. They are matched by name, case-insensitively.
        holdout, train_list, test_list, exclude_list: As the flags of those names.
        pipeline: `LoadPair`, any other transforms, and `PackPair`; see `PairPipeline`.
        metainfo: As in MMDetection. Its `classes` apply if the argument `classes` is None.
        kwargs: As for MMEngine's `BaseDataset`, except `ann_file` and `data_prefix`. `filter_cfg` takes MMDetection's
            `filter_empty_gt` and `min_size`.

    Attributes:
        warnings: Messages for the user about the split.
        fingerprint: Identifies the split wherever it is stored, from its names, boxes and some file sizes.
        is_test_split, is_official_test_split: See the functions of these names.
        adds_signatures: Whether each data sample gets a `signed_frame`.
    """

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        classes: Sequence[str] | None = None,
        holdout: float | None = None,
        train_list: str | None = None,
        test_list: str | None = None,
        pipeline: Sequence[Any] = (),
        exclude_list: str | None = None,
        metainfo: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        for key in "ann_file", "data_prefix":
            if kwargs.get(key):
                raise ConfigError(f"{key} is not supported: the layout of data_root and the split locate the files")
        self.split_settings: dict[str, Any] = dict(
            holdout=holdout, train_list=train_list, test_list=test_list, exclude_list=exclude_list
        )
        self.adds_signatures = False
        self.split = split
        self.warnings: list[str] = []
        check_pipeline_config(pipeline)
        metainfo = dict(metainfo or {})
        metainfo["classes"] = tuple(classes or metainfo.get("classes") or ())
        super().__init__(data_root=str(data_root), metainfo=metainfo, pipeline=pipeline, **kwargs)

    @property
    def pipeline(self) -> PairPipeline:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Compose) -> None:
        """`BaseDataset` and MMDetection's `PipelineSwitchHook` assign a plain `Compose`."""
        self._pipeline = PairPipeline(pipeline.transforms, self.test_mode)

    @property
    def load_transform(self) -> LoadPair:
        for transform in self.pipeline.transforms:
            if isinstance(transform, LoadPair):
                return transform
        raise ConfigError(f"the pipeline of the {self.split} split has no LoadPair")

    @property
    def reader(self) -> PairReader:
        return self.load_transform.reader

    def load_pair(self, index: int) -> np.ndarray:
        """Return the (height, width, 4) uint8 image that `LoadPair` outputs for a pair, without augmentation."""
        return self.load_transform(self.get_data_info(index))["img"]

    def _decode_and_sign(self, data_info: dict[str, Any]) -> SignedFrame:
        """Also store the decoded pair in `data_info`, so that `LoadPair` does not decode it again."""
        record = data_info["record"]
        visible, infrared = read_visible(record.visible), self.reader.read_infrared(record.infrared)
        data_info["pair"] = self.reader.join(visible, infrared, record.infrared)
        return SignedFrame(get_frame_key(self.split, record), record.visible, compute_signature(visible, infrared))

    def sign_frame(self, index: int) -> SignedFrame:
        """Return the signature of a pair, and add the pair to the cache of `LoadPair`."""
        data_info = self.get_data_info(index)
        frame = self._decode_and_sign(data_info)
        self.load_transform.load_image(data_info)
        return frame

    def _run_pipeline(self, data_info: dict[str, Any], sample_data_info: Callable[[], dict[str, Any]] | None) -> Any:
        frame = self._decode_and_sign(data_info) if self.adds_signatures else None
        sample = self.pipeline(data_info, sample_data_info)
        if frame and sample:
            sample["data_samples"].set_field(frame, "signed_frame", field_type="metainfo")
        return sample

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        with pause_garbage_collection():
            super().full_init()
        for transform in self.pipeline.transforms:
            if isinstance(transform, LoadPair):
                transform.reserve_cache(len(self))
                transform(self.get_data_info(0))  # Report mismatched modalities now, not at the first validation.

    def load_data_list(self) -> list[dict[str, Any]]:
        index = read_dataset(self.data_root, **self.split_settings)
        self.split = split = index.resolve_split(self.split)
        index.raise_split_errors(split)
        records = index.splits[split]
        if not records and self.split_settings["exclude_list"]:
            raise InputError(f"leaves no pair in the {split} split", self.split_settings["exclude_list"])
        classes = self._metainfo["classes"] or tuple(index.classes)
        category_ids = {name.casefold(): category_id for name, category_id in index.get_category_ids(split).items()}
        self._metainfo.update(classes=classes, category_ids=[category_ids.get(name.casefold()) for name in classes])

        self.fingerprint = compute_fingerprint(records)
        self.is_test_split = is_test_split(index, split)
        self.is_official_test_split = is_official_test_split(index, split)
        self.warnings = [f"{split}: {count:,} {kind}" for kind, count in index.handled[split].items()]
        self.warnings += [f"{split}: {note}" for note in index.sources.get(split, [])]
        if self.is_official_test_split:  # Its labels may still be another release.
            self.warnings += compare_with_official(index)
        self.warnings += _check_classes(index, split, classes)

        labels = {name.casefold(): label for label, name in enumerate(classes)}
        data_list = []
        for record_index, record in enumerate(records):
            boxes = [box for box in record.boxes if box.name.casefold() in labels]
            data_info = dict(
                img_id=record.get_image_id(record_index),
                img_path=record.visible,
                record=record._replace(boxes=boxes),
                labels=[labels[box.name.casefold()] for box in boxes],
            )
            data_list.append(data_info)
        return data_list

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        data_list = self.data_list
        if self.filter_cfg.get("filter_empty_gt"):
            data_list = [info for info in data_list if not all(box.ignored for box in info["record"].boxes)]
        if min_size := self.filter_cfg.get("min_size"):
            data_list = [info for info in data_list if min(read_visible_size(info["img_path"])) >= min_size]
        if not data_list:
            raise ConfigError(f"filter_cfg={self.filter_cfg} leaves no pair in the {self.split} split")
        return data_list

    def get_cat_ids(self, idx: int) -> list[int]:
        """Return the labels of a pair's boxes, without ignore regions, for `ClassBalancedDataset`."""
        data_info = self.get_data_info(idx)
        labeled_boxes = zip(data_info["labels"], data_info["record"].boxes, strict=True)
        return [label for label, box in labeled_boxes if not box.ignored]

    def __getitem__(self, index: int | SampleKey) -> Any:
        if not isinstance(index, SampleKey):
            return super().__getitem__(index)
        # Upstream transforms use the global generators. Seeding them makes a sample independent of its worker.
        seed = [index.seed, index.epoch, index.get_sampler_index()]
        np.random.seed(seed)
        random.seed(str(seed))
        sample_data_info = self._sample_data_info if index.mosaic else None
        data_info = self.get_data_info(index.pair_index)
        for _ in range(self.max_refetch + 1):
            sample = self._run_pipeline(data_info, sample_data_info)
            if sample is not None:
                return sample
            data_info = self._sample_data_info()
        raise ConfigError(f"the {self.split} pipeline discarded over max_refetch={self.max_refetch} samples in a row")

    def prepare_data(self, idx: int) -> Any:
        return self._run_pipeline(self.get_data_info(idx), self._sample_data_info)

    def _sample_data_info(self) -> dict[str, Any]:
        return self.get_data_info(self._rand_another())
