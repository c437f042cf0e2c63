import pickle

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from mmxspec.apis import load_config
from mmxspec.config.resolution import resolve_config
from mmxspec.datasets import PairDataset, PairJitter
from mmxspec.datasets.batching import SampleKey
from mmxspec.datasets.cache import PairCache

SIZES = [(128, 96), (96, 128), (201, 77), (64, 64), (333, 250), (128, 128)]


@pytest.fixture(scope="module")
def markers(tmp_path_factory):
    """Black pairs of odd sizes, each with one white rectangle that is exactly its box."""
    root, rng = tmp_path_factory.mktemp("markers"), np.random.default_rng(0)
    for split in "train", "val":
        for modality in "visible", "infrared":
            (root / modality / split).mkdir(parents=True)
        for index, (width, height) in enumerate(SIZES):
            w, h = rng.integers(width // 5, width // 3), rng.integers(height // 4, height // 2)
            x, y = rng.integers(width - w), rng.integers(height - h)
            image = np.zeros((height, width), np.uint8)
            image[y : y + h, x : x + w] = 255
            for modality in "visible", "infrared":
                cv2.imwrite(str(root / modality / split / f"{split}{index}.png"), image)
            row = f"0 {(x + w / 2) / width} {(y + h / 2) / height} {w / width} {h / height}"
            (root / "visible" / split / f"{split}{index}.txt").write_text(row)
    (root / "data.yaml").write_text("train: visible/train\nval: visible/val\nnames: [marker]")
    return root


def build_shipped_dataset(root, loader="train_dataloader", **changes):
    cfg = load_config("yolov11_rgbt_flir", data=root, img_size=128)
    resolve_config(cfg)
    settings = cfg[loader].dataset
    for transform in settings.pipeline:
        transform.update(changes.get(transform.type, {}))
    settings.pop("type")
    return PairDataset(**settings)


def assert_markers_fill_their_boxes(sample, tight):
    pair, boxes = sample["inputs"].numpy(), sample["data_samples"].gt_instances.bboxes.numpy()
    visible, infrared = pair[1] > 200, pair[3] > 200
    assert np.array_equal(visible, infrared)
    rows, columns = np.indices(visible.shape) + 0.5
    covered = np.zeros_like(visible)
    for x1, y1, x2, y2 in boxes:
        covered |= (columns > x1 - 0.6) & (columns < x2 + 0.6) & (rows > y1 - 0.6) & (rows < y2 + 0.6)
        if tight:
            assert visible[(columns > x1 + 2) & (columns < x2 - 2) & (rows > y1 + 2) & (rows < y2 - 2)].all()
    assert not (visible & ~covered).any()
    return len(boxes)


@pytest.mark.parametrize("mosaic", [True, False])
@pytest.mark.parametrize("degrees", [0, 30])
def test_marker_stays_in_its_box_in_both_modalities(markers, mosaic, degrees):
    dataset = build_shipped_dataset(
        markers,
        PairAffine=dict(degrees=degrees, min_side=0, min_visible=0),  # so that no marker loses its box
        PairJitter=dict(value=0, infrared=0),  # so that one threshold finds it in both
    )
    keys = [SampleKey(index % len(SIZES), 0, index, mosaic) for index in range(150)]
    box_count = sum(assert_markers_fill_their_boxes(dataset[key], tight=not degrees) for key in keys)
    if mosaic:
        assert box_count > 150
    else:
        assert 100 < box_count <= 150


@pytest.mark.parametrize("frame_size, shape", [(None, (128, 128)), ((640, 480), (96, 128)), ((9, 20), (128, 64))])
def test_letterboxed_boxes_map_back_to_the_original(markers, frame_size, shape):
    dataset = build_shipped_dataset(markers, "val_dataloader", PairLetterbox=dict(frame_size=frame_size))
    for index in range(len(dataset)):
        sample = dataset[index]
        assert sample["inputs"].shape == (4, *shape) and sample["inputs"].dtype == torch.uint8
        assert_markers_fill_their_boxes(sample, tight=True)
        meta = sample["data_samples"]
        top, _, left, _ = meta.pad_param
        restored = (meta.gt_instances.bboxes.numpy() - [left, top] * 2) / (meta.scale_factor * 2)
        x, y, w, h = cv2.boundingRect(cv2.imread(meta.img_path, cv2.IMREAD_GRAYSCALE))
        np.testing.assert_allclose(restored[0], [x, y, x + w, y + h], atol=1e-3)


def test_jitter_gains_are_independent_between_modalities():
    pair = np.random.default_rng(0).integers(30, 150, (16, 16, 4), np.uint8)
    np.random.seed(0)
    gains = []
    for _ in range(60):
        jittered = PairJitter(hue=0)({"img": pair.copy()})["img"].astype(float)
        infrared_gain = jittered[..., 3].mean() / pair[..., 3].mean()
        np.testing.assert_allclose(jittered[..., 3], pair[..., 3] * infrared_gain, atol=1)
        gains.append([jittered[..., :3].max(axis=2).mean() / pair[..., :3].max(axis=2).mean(), infrared_gain])
    assert (np.ptp(gains, axis=0) > [0.6, 0.3]).all() and (np.abs(np.subtract(gains, 1)) < [0.41, 0.21]).all()
    assert abs(np.corrcoef(np.transpose(gains))[0, 1]) < 0.4


@pytest.mark.parametrize("hue", [0.015, 0.5])
def test_jitter_matches_hsv_conversion(hue):
    pair = np.random.default_rng(0).integers(90, 180, (16, 16, 4), np.uint8)  # Nothing is clipped.
    before = cv2.cvtColor(pair[..., :3].astype(np.float32), cv2.COLOR_BGR2HSV)
    for seed in range(20):
        jitter = PairJitter(hue)
        np.random.seed(seed)
        hue_shift, saturation, value, _ = np.random.uniform(-jitter.limits, jitter.limits)
        np.random.seed(seed)
        after = cv2.cvtColor(jitter({"img": pair.copy()})["img"][..., :3].astype(np.float32), cv2.COLOR_BGR2HSV)
        assert abs(np.median((after[..., 0] - before[..., 0] - 360 * hue_shift + 180) % 360 - 180)) < 1.5
        np.testing.assert_allclose(
            np.median(after / before.clip(1e-3), axis=(0, 1))[1:], [1 + saturation, 1 + value], rtol=0.12
        )


@pytest.mark.parametrize("degrees", [0, 45])
def test_lazy_canvas_matches_rendered_mosaic(night_set, degrees):
    def check_rendered(sample):
        assert sample["img"].shape == (256, 256, 4)
        return sample

    mosaic = [dict(type="LoadPair", img_size=128), dict(type="PairMosaic", img_size=128)]
    affine = [dict(type="PairAffine", img_size=128, degrees=degrees, shift=0.9), dict(type="PackPair")]
    lazy = PairDataset(night_set, pipeline=[*mosaic, *affine])
    rendered = PairDataset(night_set, pipeline=[*mosaic, check_rendered, *affine])
    for epoch in range(60):
        key = SampleKey(epoch % 12, 0, epoch, True)
        torch.testing.assert_close(lazy[key]["inputs"], rendered[key]["inputs"], rtol=0, atol=8)


def test_sample_depends_only_on_its_key(night_set):
    keys = [SampleKey(index, 7, epoch, True) for epoch in range(2) for index in range(3)]
    uncached = build_shipped_dataset(night_set, LoadPair=dict(cache_gib=0))
    expected = [uncached[key]["inputs"] for key in keys]
    loader = DataLoader(build_shipped_dataset(night_set), batch_size=None, sampler=keys[::-1], num_workers=2)
    torch.testing.assert_close([sample["inputs"] for sample in loader][::-1], expected)
    assert not torch.equal(expected[0], expected[3])


def test_cache_stays_within_max_gib():
    cache, pair = PairCache(64, pair_count=100, max_gib=3.5 * 64 * 64 * 4 / 2**30), np.ones((48, 64, 4), np.uint8)
    for index in range(100):
        cache.put(index, pair, (96, 128))
    assert [index for index in range(100) if cache.get(index)] == [0, 1, 2]
    assert pickle.loads(pickle.dumps(cache)).get(0) is None
