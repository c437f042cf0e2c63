import json
import struct
import zlib

import cv2
import numpy as np
import pytest
import sample_layouts as sample
from PIL import Image

from mmxspec import apis
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.imaging.decoding import PairReader, read_visible, read_visible_size
from mmxspec_core.imaging.offset import estimate_offset
from mmxspec_core.utils.errors import InputError

SCENE = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 4), np.uint8), (160, 120))
VISIBLE, INFRARED = np.ascontiguousarray(SCENE[..., :3]), np.ascontiguousarray(SCENE[..., 3])


@pytest.fixture
def save_image(tmp_path):
    def write(name, image):
        assert cv2.imwrite(str(tmp_path / name), image)
        return tmp_path / name

    return write


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "jpg"])
@pytest.mark.parametrize("channels", [1, 3])
def test_formats(save_image, suffix, channels):
    pair = PairReader()(save_image(f"v.{suffix}", VISIBLE), save_image(f"i.{suffix}", cv2.merge([INFRARED] * channels)))
    assert np.abs(pair.astype(int) - SCENE).mean() <= (4 if suffix == "jpg" else 0)


def test_visible_as_grayscale_with_alpha_or_in_16_bits(save_image):
    assert np.array_equal(read_visible(save_image("gray.png", INFRARED)), cv2.merge([INFRARED] * 3))
    assert np.array_equal(read_visible(save_image("alpha.png", SCENE)), VISIBLE)
    assert np.array_equal(read_visible(save_image("deep.png", VISIBLE.astype(np.uint16) * 257)), VISIBLE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_header_size_follows_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(VISIBLE).save(path := tmp_path / f"v.{suffix}", exif=exif)
    assert read_visible_size(path) == read_visible(path).shape[1::-1]


@pytest.mark.parametrize("name", ["raw.png", "raw.tiff", "raw3.png", "celsius.tiff"])
def test_raw_thermal_gets_full_contrast_despite_dead_pixels(save_image, name):
    raw = 7000 + 3 * INFRARED.astype(np.uint16)
    raw[0, :3] = 0, 16383, 65535
    stored = raw.astype(np.float32) / 300 if "celsius" in name else cv2.merge([raw] * 3) if "3" in name else raw
    low, high = np.percentile(raw, [0.1, 99.9])
    expected = ((raw - low) / (high - low) * 255).clip(0, 255)
    np.testing.assert_allclose(PairReader().read_infrared(save_image(name, stored)), expected, atol=0.6)


def test_flat_raw_frames_stay_flat(save_image):
    assert np.ptp(PairReader().read_infrared(save_image("flat.png", np.full((9, 9), 8000, np.uint16)))) == 0
    assert np.ptp(PairReader().read_infrared(save_image("noise.png", 8000 + INFRARED.astype(np.uint16) % 4))) <= 12


def test_a_fixed_thermal_range(save_image):
    path = save_image("raw.png", np.array([[0, 7000, 7200, 8000, 9000]], np.uint16))
    assert PairReader((7000, 8000)).read_infrared(path).tolist() == [[0, 0, 51, 255, 255]]
    with pytest.raises(InputError, match="none within the thermal range"):
        PairReader((20, 40)).read_infrared(path)
    with pytest.raises(InputError, match="low < high"):
        PairReader((8000, 7000))


def test_infrared_is_resized_only_at_equal_aspect_ratio(save_image):
    visible = save_image("v.png", VISIBLE)
    assert (
        np.abs(PairReader()(visible, save_image("half.png", cv2.resize(INFRARED, (80, 60)))).astype(int) - SCENE).mean()
        < 1
    )
    with pytest.raises(InputError, match=r"wide.png: is 160 x 90 .* aspect ratios need a homography"):
        PairReader()(visible, save_image("wide.png", INFRARED[:90]))


@pytest.mark.parametrize("suffix", ["png", "bmp", "tiff", "jpg"])
@pytest.mark.parametrize("kept_ratio", [0, 0.5, 0.97])
def test_truncated_image_is_rejected(save_image, suffix, kept_ratio):
    path = save_image(f"v.{suffix}", VISIBLE)
    path.write_bytes(path.read_bytes()[: int(kept_ratio * path.stat().st_size)])
    with pytest.raises(InputError, match=f"v.{suffix}: .*truncated"):
        read_visible(path)


@pytest.mark.parametrize("side", [9000, 60000])
def test_oversized_image_is_rejected_by_its_header(save_image, side):
    path = save_image("v.png", VISIBLE)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit of 64 megapixels"):
        read_visible(path)


@pytest.mark.parametrize("seed", range(5))
def test_a_fitted_homography_undoes_another_field_of_view(save_image, tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = np.float32([[0, 0], [160, 0], [160, 120], [0, 120]])
    wider = np.float32(rng.uniform(-12, 12, (4, 2)) + frame + (20, 50))
    to_infrared = cv2.getPerspectiveTransform(frame, wider)
    points = np.float32([[20, 15], [140, 20], [135, 100], [25, 105], [70, 60]])
    rows = np.hstack([points, cv2.perspectiveTransform(points[None], to_infrared)[0]])
    np.savetxt(tmp_path / "points.csv", rows, delimiter=",", header="x1,y1,x2,y2", comments="")
    infrared = cv2.warpPerspective(INFRARED, to_infrared, (200, 200), borderMode=cv2.BORDER_REPLICATE)
    paths = save_image("v.png", VISIBLE), save_image("i.png", infrared)

    assert max(apis.align(*paths, tmp_path / "points.csv", tmp_path / "out")) < 0.01
    reader = PairReader(homography=json.loads((tmp_path / "out/homography.json").read_text()))
    assert np.abs(reader(*paths)[..., 3].astype(int) - INFRARED).mean() < 1
    assert (
        np.abs(
            reader(paths[0], save_image("big.png", cv2.resize(infrared, (400, 400))))[..., 3].astype(int) - INFRARED
        ).mean()
        < 1
    )
    with pytest.raises(InputError, match="the homography is for 200 x 200"):
        reader(paths[0], paths[0])


@pytest.mark.parametrize(
    "rows, cause",
    [
        ("1 1 1 1\n9 9 9 9\n", "at least 4"),
        ("1 1 1 1\n9 9 9 9\n20 20 20 20\n50 50 50 50", "one line"),
        ("900 1 1 1", "outside"),
    ],
)
def test_invalid_points_are_rejected(save_image, tmp_path, rows, cause):
    sample.write(tmp_path / "points.txt", rows)
    with pytest.raises(InputError, match=cause):
        apis.align(
            save_image("v.png", VISIBLE), save_image("i.png", INFRARED), tmp_path / "points.txt", tmp_path / "out"
        )


def shift_infrared(pair, right, down):
    return np.dstack([pair[..., :3], np.roll(pair[..., 3], (down, right), (0, 1))])


def test_the_offset_of_inverted_scenes_and_of_unrelated_ones():
    rng = np.random.default_rng(0)
    scenes = [255 * (cv2.resize(rng.random((12, 16)), (320, 240)) > 0.5).astype(np.uint8) for _ in range(8)]
    pairs = [np.dstack([scene] * 3 + [255 - scene // 2]) for scene in scenes]
    assert estimate_offset(shift_infrared(pair, 7, -3) for pair in pairs) == pytest.approx((7, -3), abs=0.5)
    assert estimate_offset(sample.generate_pixels(frame) for frame in range(8)) is None
    assert estimate_offset([np.zeros((64, 64, 4), np.uint8)]) is None


def test_the_offset_follows_a_shift_of_real_pairs(real_data):
    pairs = [PairReader()(row.visible, row.infrared) for row in read_dataset(real_data / "msrs").splits["train"][::12]]
    actual = np.subtract(estimate_offset(shift_infrared(pair, -12, 9) for pair in pairs), estimate_offset(pairs))
    assert actual == pytest.approx((-12, 9), abs=1)
