import json

import numpy as np
import pytest
import torch
from mmengine.dataset import BaseDataset, RepeatDataset
from mmengine.registry import DATASETS
from mmengine.structures import InstanceData

from mmxspec import apis
from mmxspec.datasets import PairSampler
from mmxspec.datasets.batching import SampleKey
from mmxspec.datasets.wrappers import get_dataset_fingerprint, list_pair_datasets
from mmxspec.evaluation import PairCocoMetric
from mmxspec_core.utils.errors import ConfigError

LOAD, PACK = dict(type="LoadPair", img_size=96), dict(type="PackPair")
AUGMENTATIONS = [dict(type="PairMosaic", img_size=96), dict(type="PairAffine", img_size=96)]
CONCAT_TYPES = ["ConcatDataset", "mmdet.ConcatDataset"]


def make_config(data_root, split, transforms=(), **arguments):
    return dict(type="PairDataset", data_root=data_root, split=split, pipeline=[LOAD, *transforms, PACK], **arguments)


def test_repeats_get_different_augmentation(night_set):
    config = make_config(night_set, "val", AUGMENTATIONS)
    plain, repeated = DATASETS.build(config), DATASETS.build(dict(type="RepeatDataset", dataset=config, times=2))
    samples = [repeated[key] for key in PairSampler(repeated, shuffle=False, seed=3)]
    assert len(samples) == 2 * len(plain)
    for index, (first, second) in enumerate(zip(samples, samples[len(plain) :], strict=False)):
        assert first["inputs"].equal(plain[SampleKey(index, 3, 0, True)]["inputs"])
        assert second["data_samples"].img_path == first["data_samples"].img_path
        assert not second["inputs"].equal(first["inputs"])


@pytest.mark.parametrize("concat_type", CONCAT_TYPES)
def test_nested_wrappers_yield_every_pair_and_pass_the_mosaic_switch(night_set, concat_type):
    train, val = (make_config(night_set, split, AUGMENTATIONS) for split in ("train", "val"))
    inner = dict(type="RepeatDataset", dataset=dict(type=concat_type, datasets=[val]), times=2)
    dataset = DATASETS.build(dict(type=concat_type, datasets=[train, inner]))
    assert [pair_dataset.split for pair_dataset in list_pair_datasets(dataset)] == ["train", "val"]
    sampler = PairSampler(dataset, seed=0)
    sampler.mosaic_epochs = 1
    assert all("mosaic_paths" in dataset[key]["data_samples"] for key in sampler)
    sampler.set_epoch(1)
    data_samples = [dataset[key]["data_samples"] for key in sampler]
    assert not any("mosaic_paths" in data_sample for data_sample in data_samples)
    expected_paths = [*night_set.glob("visible/train/*.png"), *list(night_set.glob("visible/val/*.png")) * 2]
    assert sorted(data_sample.img_path for data_sample in data_samples) == sorted(map(str, expected_paths))


@pytest.mark.parametrize("concat_type", CONCAT_TYPES)
def test_concatenated_splits_are_scored_under_unique_ids(night_set, concat_type):
    configs = [make_config(night_set, split, test_mode=True) for split in ("train", "val")]
    dataset = DATASETS.build(dict(type=concat_type, datasets=configs))
    metric = PairCocoMetric()
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        data_sample = dataset[index]["data_samples"]
        assert data_sample.img_id == dataset.get_data_info(index)["img_id"] == index
        targets = data_sample.gt_instances
        data_sample.pred_instances = InstanceData(**targets.to_dict(), scores=torch.ones(len(targets)))
        metric.process(None, [data_sample.to_dict()])
    assert metric.evaluate(len(dataset))["coco/bbox_mAP"] == pytest.approx(1)


def test_concat_merges_category_ids_and_rejects_other_classes(night_set):
    first, second = (DATASETS.build(make_config(night_set, "val", classes=["person", "car", "ufo"])) for _ in range(2))
    second._metainfo["category_ids"] = [None, 70, None]
    concat_config = dict(type="ConcatDataset", datasets=[first, second])
    assert DATASETS.build(concat_config).metainfo["category_ids"] == [1, 2, None]
    with pytest.raises(ConfigError, match=r"datasets.1 has classes=\('car',\)"):
        DATASETS.build(dict(concat_config, datasets=[first, make_config(night_set, "val", classes=["car"])]))


def test_class_balanced_dataset_repeats_as_lvis_does(night_set):
    config = make_config(night_set, "train")
    plain = DATASETS.build(config)
    label_sets = [set(plain[index]["data_samples"].gt_instances.labels.tolist()) for index in range(len(plain))]
    frequencies = {label: np.mean([label in labels for labels in label_sets]) for label in set().union(*label_sets)}
    expected = [int(np.ceil(max(np.sqrt(3 / frequencies[label]) for label in labels))) for labels in label_sets]
    dataset = DATASETS.build(dict(type="ClassBalancedDataset", dataset=config, oversample_thr=3))
    names = [dataset[key]["data_samples"].record.name for key in PairSampler(dataset, seed=0)]
    assert np.unique(names, return_counts=True)[1].tolist() == expected


def test_fingerprint_covers_order_and_repeats(night_set):
    train, val = (DATASETS.build(make_config(night_set, split)) for split in ("train", "val"))
    configs = [
        dict(type="ConcatDataset", datasets=[train, val]),
        dict(type="ConcatDataset", datasets=[val, train]),
        dict(type="RepeatDataset", dataset=train, times=2),
        dict(type="RepeatDataset", dataset=train, times=3),
    ]
    fingerprints = [get_dataset_fingerprint(DATASETS.build(config)) for config in configs]
    assert len({fingerprint["sha256"] for fingerprint in fingerprints}) == len(configs)
    assert [fingerprint["pairs"] for fingerprint in fingerprints] == [17, 17, 24, 36]
    assert get_dataset_fingerprint(train) == train.fingerprint


def test_wrappers_leave_other_datasets_unchanged():
    class NumberDataset(BaseDataset):
        def load_data_list(self):
            return [dict(img_id=7), dict(img_id=9)]

    repeated = dict(type="RepeatDataset", dataset=NumberDataset(), times=2)
    dataset = DATASETS.build(dict(type="ConcatDataset", datasets=[repeated]))
    assert [dataset[index]["img_id"] for index in range(len(dataset))] == [7, 9, 7, 9]
    assert get_dataset_fingerprint(dataset) is None


def test_sampler_rejects_wrappers_that_cannot_take_its_keys(night_set):
    config = make_config(night_set, "val")
    with pytest.raises(ConfigError, match='use type="RepeatDataset"'):
        PairSampler(RepeatDataset(config, 2))
    with pytest.raises(ConfigError, match="put PairMosaic in the pipeline"):
        PairSampler(DATASETS.build(dict(type="mmdet.MultiImageMixDataset", dataset=config, pipeline=[])))


def test_wrapped_datasets_train_validate_and_test(tiny_config, tmp_path):
    cfg = tiny_config("rgbt", epochs=1, batch_size=8)
    for loader in cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader:
        dataset = loader.dataset.to_dict()
        repeated = dict(type="RepeatDataset", dataset=dataset, times=2)
        loader.update(num_workers=0)
        loader.dataset = dict(type="ConcatDataset", datasets=[dataset, repeated])
    apis.test(cfg, apis.train(cfg, tmp_path / "run"), tmp_path / "test")
    assert json.loads((tmp_path / "run/run.json").read_text())["data"]["pairs"] == 36
    images = json.loads((tmp_path / "test/annotations.json").read_text())["images"]
    assert [image["id"] for image in images] == list(range(15))
