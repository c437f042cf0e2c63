"""The transforms of MMCV, MMDetection and MMYOLO in the pipeline of a `PairDataset`."""

import random

import cv2
import mmdet.registry
import mmyolo.registry
import numpy as np
import pytest
from mmengine.dataset import Compose
from mmengine.registry import TRANSFORMS

from mmxspec.datasets import PairDataset
from mmxspec.datasets.batching import SampleKey
from mmxspec.datasets.pipeline import PairPipeline
from mmxspec.datasets.transforms import upstream
from mmxspec_core.utils.errors import ConfigError

LOAD = dict(type="LoadPair", img_size=64, cache_gib=1)
PACK = dict(type="PackPair")
HSV = dict(type="mmdet.YOLOXHSVRandomAug", saturation_delta=100, value_delta=100)
ARGUMENTS = dict(
    CenterCrop=dict(crop_size=(40, 30)),
    CutOut=dict(n_holes=3, cutout_shape=(9, 9), fill_in=(7, 7, 7)),
    FilterAnnotations=dict(min_gt_bbox_wh=(15, 15)),
    FixScaleResize=dict(scale=(40, 40), keep_ratio=True),
    FixShapeResize=dict(width=50, height=50, keep_ratio=True),
    LetterResize=dict(scale=(96, 96), pad_val=dict(img=114)),
    Pad=dict(size=(80, 80), pad_val=dict(img=(114, 114, 114))),
    RandomChoiceResize=dict(scales=[(40, 40), (80, 60)]),
    RandomCrop=dict(crop_size=(30, 30)),
    RandomErasing=dict(n_patches=2, ratio=0.3),
    RandomFlip=dict(prob=0.7, direction=["horizontal", "vertical"]),
    RandomGrayscale=dict(prob=0.5, keep_channels=True),
    RandomResize=dict(scale=(64, 64), ratio_range=(0.5, 2)),
    RandomShift=dict(max_shift_px=8),
    Resize=dict(scale=(50, 70), backend="pillow"),
    ResizeShortestEdge=dict(scale=32),
    YOLOv5KeepRatioResize=dict(scale=(32, 32)),
)


def parametrize_classes(classes):
    def get_id(cls):
        return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"

    return pytest.mark.parametrize("cls", sorted(classes, key=get_id), ids=get_id)


def build_transform(cls):
    return cls(**ARGUMENTS.get(cls.__name__, {}))


def make_image():
    return np.random.default_rng(0).integers(40, 200, (48, 64, 4), np.uint8)


def run_seeded(transform, image, seed):
    np.random.seed(seed)
    random.seed(seed)
    sample = dict(
        img=image.copy(),
        img_shape=image.shape[:2],
        gt_bboxes=np.array([[8, 6, 40, 36], [30, 20, 42, 40]], np.float32),
        gt_bboxes_labels=np.array([0, 1]),
        gt_ignore_flags=np.array([False, True]),
    )
    return transform(sample)


def test_every_upstream_transform_is_classified_once():
    registered = set()
    for registry in TRANSFORMS, mmdet.registry.TRANSFORMS, mmyolo.registry.TRANSFORMS:
        registry.import_from_location()
        registered |= {
            cls for cls in registry.module_dict.values() if cls.__module__.startswith(("mmcv", "mmdet", "mmyolo"))
        }
    classified = [
        *upstream.COLOR_TRANSFORMS,
        *upstream.GEOMETRIC_TRANSFORMS,
        *upstream.CONTAINER_TRANSFORMS,
        *upstream.PACKING_TRANSFORMS,
        *upstream.UNSUPPORTED_TRANSFORMS,
        mmyolo.registry.TRANSFORMS.get("RemoveDataElement"),  # It does not read the image.
    ]
    assert set(classified) == registered and len(classified) == len(registered)


@parametrize_classes(upstream.COLOR_TRANSFORMS)
def test_color_transform_matches_upstream_on_visible_and_keeps_infrared(cls):
    transform, pair = build_transform(cls), make_image()
    changed = False
    for seed in range(6):
        expected = run_seeded(transform, pair[..., :3], seed)["img"]
        actual = run_seeded(PairPipeline([transform]), pair, seed)["img"]
        assert actual.dtype == np.uint8 and actual.flags.c_contiguous
        np.testing.assert_allclose(actual[..., :3], expected.clip(0, 255), atol=0.5, rtol=0)
        np.testing.assert_array_equal(actual[..., 3], pair[..., 3])
        changed |= not np.array_equal(actual, pair)
    assert changed


@parametrize_classes(upstream.GEOMETRIC_TRANSFORMS)
def test_geometric_transform_matches_upstream_on_both_modalities(cls):
    transform, pair = build_transform(cls), make_image()
    pair[..., 3] = pair[..., 1]  # Any misalignment or wrong fill value makes the two channels differ.
    changed = False
    for seed in range(6):
        expected = run_seeded(transform, pair[..., :3], seed)
        next_random_number = np.random.random()
        actual = run_seeded(PairPipeline([transform]), pair, seed)
        assert np.random.random() == next_random_number
        np.testing.assert_array_equal(actual["img"], expected["img"][..., [0, 1, 2, 1]])
        has_area = (expected["gt_bboxes"][:, 2:] > expected["gt_bboxes"][:, :2]).all(axis=1)
        for key in "gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags":
            np.testing.assert_allclose(actual[key], expected[key][has_area], atol=1e-4)
        changed |= not np.array_equal(actual["img"], pair) or len(actual["gt_bboxes"]) < 2
    assert changed


@pytest.mark.parametrize(
    "config",
    [
        dict(type="RandomApply", transforms=[HSV], prob=0.8),
        dict(type="RandomChoice", transforms=[[HSV], [dict(type="RandomApply", transforms=HSV, prob=1.0)]]),
        dict(type="mmdet.RandomOrder", transforms=[HSV, dict(type="YOLOv5HSVRandomAug")]),
        dict(type="mmdet.RandAugment", _scope_="mmdet"),
        dict(type="mmdet.AutoAugment", _scope_="mmdet"),
    ],
    ids=lambda config: config["type"],
)
def test_container_matches_upstream_on_visible(config):
    pipeline, expected_transform, pair = PairPipeline([config]), TRANSFORMS.build(config), make_image()
    for seed in range(8):
        actual = run_seeded(pipeline, pair, seed)["img"]
        np.testing.assert_array_equal(actual[..., :3], run_seeded(expected_transform, pair[..., :3], seed)["img"])
        assert actual.shape[2] == 4


@pytest.mark.parametrize("name", ["mmdet.YOLOXHSVRandomAug", "YOLOv5HSVRandomAug", "mmdet.PhotoMetricDistortion"])
@pytest.mark.parametrize("is_switched", [False, True])
def test_dataset_applies_color_transform_to_visible_only(night_set, name, is_switched):
    plain = PairDataset(night_set, pipeline=[LOAD, PACK])
    augmented = PairDataset(night_set, pipeline=[LOAD, dict(type=name), PACK])
    if is_switched:  # as MMDetection's PipelineSwitchHook does
        augmented.pipeline = Compose([LOAD, dict(type=name), PACK])
    keys = [SampleKey(0, 0, epoch, False) for epoch in range(5)]
    expected = plain[keys[0]]["inputs"]
    samples = [augmented[key]["inputs"] for key in keys]
    assert all(sample.shape == expected.shape and sample[3].equal(expected[3]) for sample in samples)
    assert any(not sample[:3].equal(expected[:3]) for sample in samples)


def test_transform_before_mosaic_applies_to_every_tile(night_set):
    def fill_infrared(sample):
        sample["img"][..., 3] = 7  # in place, which must not reach the cache
        return sample

    dataset = PairDataset(night_set, pipeline=[LOAD, fill_infrared, dict(type="PairMosaic", img_size=64), PACK])
    original = dataset.load_pair(0)
    assert set(dataset[SampleKey(0, 0, 0, True)]["inputs"][3].unique().tolist()) == {7, 114}
    np.testing.assert_array_equal(dataset.load_pair(0), original)


def test_discarded_sample_is_replaced_without_enabling_mosaic(night_set):
    def discard_first_pair(sample):
        return sample if sample["sample_idx"] else None

    dataset = PairDataset(night_set, pipeline=[LOAD, dict(type="PairMosaic", img_size=64), discard_first_pair, PACK])
    data_sample = dataset[SampleKey(0, 0, 0, False)]["data_samples"]
    assert data_sample.img_id != 0 and "mosaic_paths" not in data_sample


@parametrize_classes(upstream.INVERTIBLE_TRANSFORMS)
def test_boxes_map_back_through_test_transform(night_set, cls):
    letterbox = dict(type="PairLetterbox", img_size=64)
    dataset = PairDataset(night_set, "val", test_mode=True, pipeline=[LOAD, letterbox, build_transform(cls)])
    np.random.seed(0)
    sample = dataset[0]
    height, width = cv2.imread(sample["img_path"]).shape[:2]
    expected = np.array([box.corners for box in sample["record"].get_pixel_boxes(width, height)])
    top, _, left, _ = sample["pad_param"]
    restored = (sample["gt_bboxes"] - [left, top, left, top]) / np.tile(sample["scale_factor"], 2)
    assert len(restored) and (np.abs(restored[:, None] - expected).max(axis=2).min(axis=1) < 1e-3).all()


@pytest.mark.parametrize(
    "config, test_mode, message",
    [
        (dict(type="Mosaic"), False, "Mosaic cannot .* use PairMosaic"),
        (dict(type="mmdet.Albu", transforms=[dict(type="Blur")]), False, "Albu cannot"),
        (dict(type="LoadAnnotations"), False, "LoadPair loads"),
        (dict(type="Normalize", mean=[0] * 3, std=[1] * 3), False, "data_preprocessor"),
        (dict(type="RandomApply", transforms=[dict(type="mmdet.CopyPaste")]), False, "instance masks"),
        (dict(type="RandomChoice", transforms=[[dict(type="RandomGrayscale")]]), False, "keep_channels=False"),
        (dict(type="RandomApply", transforms=[dict(type="mmdet.RandomFlip", prob=1.0)]), True, "test_mode=True"),
        (dict(type="PairFlip"), True, "test_mode=True"),
        (dict(type="mmdet.PackDetInputs"), True, "meta_keys lacks .*record"),
    ],
)
def test_unsupported_transform_is_rejected(night_set, config, test_mode, message):
    with pytest.raises(ConfigError, match=message):
        PairDataset(night_set, pipeline=[LOAD, config], test_mode=test_mode)


@pytest.mark.parametrize("is_nested", [False, True])
def test_custom_transform_must_return_four_channels(is_nested):
    def drop_infrared(sample):
        assert sample["img"].shape == (48, 64, 4)
        return {**sample, "img": sample["img"][..., :3]}

    transform = dict(type="RandomApply", transforms=[drop_infrared], prob=1.0) if is_nested else drop_infrared
    with pytest.raises(ConfigError, match=r"drop_infrared returned an img of shape \(48, 64, 3\)"):
        run_seeded(PairPipeline([transform]), make_image(), 0)
