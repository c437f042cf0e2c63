import shutil

import cv2
import numpy as np
import pytest

from mmxspec_core.dataset_readers import official, read_dataset
from mmxspec_core.dataset_readers.exclusion import write_exclude_list
from mmxspec_core.dataset_readers.signatures import compute_signature, match_signatures, read_signature
from mmxspec_core.dataset_readers.validation import check_dataset
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.imaging.synthetic import generate_night_scene


def encode_jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_UNCHANGED)


CONVERSIONS = {
    "lossless": lambda image: image,
    "jpeg_50": lambda image: encode_jpeg(image, 50),
    "jpeg_95": lambda image: encode_jpeg(image, 95),
    "smaller": lambda image: encode_jpeg(cv2.resize(image, (240, 180)), 85),
    "larger": lambda image: cv2.resize(image, (400, 300)),
}


@pytest.fixture(scope="module")
def scenes():
    pairs = [generate_night_scene(np.random.default_rng(seed), 320)[0] for seed in range(16)]
    return [(pair[..., :3].copy(), pair[..., 3].copy()) for pair in pairs]


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_copies_match_their_originals_and_other_frames_do_not(scenes, convert):
    train = [compute_signature(*pair) for pair in scenes[:10]]
    held_out = [compute_signature(*map(convert, pair)) for pair in scenes[6:]]
    assert match_signatures(held_out, train) == dict(zip(held_out[:4], train[6:], strict=True))


def test_copies_of_one_frame_do_not_hide_each_other(scenes):
    train = [compute_signature(*pair) for pair in scenes[:10]]
    held_out = [
        compute_signature(*(encode_jpeg(image, quality) for image in pair))
        for pair in scenes[6:]
        for quality in (70, 75, 80)
    ]
    assert set(match_signatures(held_out, train)) == set(held_out[:12])


def test_black_pairs_are_no_copies(scenes):
    black = compute_signature(*map(np.zeros_like, scenes[0]))
    assert match_signatures([black], [black, compute_signature(*scenes[0])]) == {}


def test_exclude_list_is_never_replaced(tmp_path):
    first, repeated, other = (write_exclude_list([key], tmp_path, []) for key in ("val/a", "val/a", "val/b"))
    assert first == repeated and (first.read_text(), other.read_text()) == ("val/a\n", "val/b\n")


def test_signature_is_stable():
    """Checkpoints store signatures, so this value must never change."""
    rows, columns = np.indices((48, 64))
    infrared = ((rows * 5 + columns * columns) % 256).astype(np.uint8)
    signature = compute_signature(np.dstack([infrared[::-1]] * 3), infrared)
    assert signature.hex() == (
        "6e4d98e97009d67dcabdcd6aa1dc070aad2cb9d67d5807ce8d93cbb1457578f61c692059dc8e02b6cdccfd472191149f"
    )
    assert 20_000 * len(signature) < 1e6


def test_a_shared_black_modality_is_no_match(scenes):
    signatures = [compute_signature(np.zeros_like(visible), infrared) for visible, infrared in scenes]
    assert match_signatures(signatures[:8], signatures[8:]) == {}


def test_fixed_camera_blocks_are_no_copies(real_data):
    captures = [
        cv2.VideoCapture(str(real_data / "videos" / name / "0113_1714.mp4")) for name in ("visible", "infrared")
    ]
    blocks = [], []
    for frame_index in range(560):  # 30 frames a second
        visible, infrared = (capture.read()[1] for capture in captures)
        blocks[frame_index // 150 % 2].append(compute_signature(visible, cv2.cvtColor(infrared, cv2.COLOR_BGR2GRAY)))
    assert match_signatures(*blocks) == {}
    assert len(match_signatures(blocks[0] + blocks[1][:7], blocks[1])) == 7


@pytest.mark.parametrize("name", ["msrs", "llvip-256", "llvip-full"])
def test_real_splits_have_no_copies(real_data, name):
    index = read_dataset(real_data / name)
    held_out, train = (
        [read_signature(PairReader(), record) for record in index.splits[split]]
        for split in (index.resolve_split("test"), "train")
    )
    assert match_signatures(held_out, train) == {}


@pytest.fixture
def leaky_set(night_set, tmp_path):
    """Two train pairs are in val too: one under its own name, and one renamed and re-encoded."""
    root = shutil.copytree(night_set, tmp_path / "data")
    for path in list(root.glob("*/train/train_0001.*")):
        shutil.copy(path, path.parent.with_name("val"))
    for path in list(root.glob("*/train/train_0002.png")):
        cv2.imwrite(str(path.parent.with_name("val") / "copy.jpg"), cv2.imread(str(path)))
    shutil.copy(root / "visible/train/train_0002.txt", root / "visible/val/copy.txt")
    return root


def test_data_check_counts_copies_and_its_exclude_list_removes_them(run, leaky_set, tmp_path):
    status, output, _ = run("data", "check", leaky_set, "--out", tmp_path / "out")
    exclude_list = tmp_path / "out/training_frames.txt"
    assert status == 1 and "2 of its 7 pairs are training frames" in output and "Problems: 2" in output
    assert f"--exclude-list {exclude_list}" in output
    assert run("data", "check", leaky_set, "--out", tmp_path / "out", "--exclude-list", exclude_list)[0] == 0
    records = read_dataset(leaky_set, exclude_list=str(exclude_list)).splits["val"]
    assert [(record.name, record.image_id) for record in records] == [(f"val_{i:04d}", i + 2) for i in range(5)]


def test_official_split_is_not_rejected(leaky_set, tmp_path, monkeypatch):
    for path in list(leaky_set.glob("*/val/train_0001.*")):
        path.unlink()
    monkeypatch.setitem(official._REPACKAGED_PAIR_COUNTS, "benchmark", [12, 6])
    report = check_dataset(leaky_set, tmp_path / "out")
    assert report["problems"] == [] and "1 of its 6 pairs are training frames" in report["notes"][-1]
