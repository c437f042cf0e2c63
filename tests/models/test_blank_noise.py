from io import BytesIO

import cv2
import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.datasets.transforms.corruptions import CORRUPTION_NAMES, CameraFault
from mmxspec.models import BlankNoise, PairDataPreprocessor
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.imaging.registration import Homography
from mmxspec_core.imaging.synthetic import generate_night_scene
from mmxspec_core.inference.runtimes import Runtime
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.extras import get_openvino_core, import_optional

MODALITY_SLICES = [slice(0, 3), slice(3, 4), slice(0, 4)]


def make_scene(seed, width=320):
    return generate_night_scene(np.random.default_rng(seed), width)[0]


def replace_channels(pair, channels, image):
    pair = pair.copy()
    pair[..., channels] = np.clip(image, 0, 255)
    return pair


def make_batch(*pairs, padding=((0, 0), (0, 0))):
    padded = [np.pad(pair, (*padding, (0, 0)), constant_values=114) for pair in pairs]
    return torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2)


def is_unchanged(pairs):
    return torch.equal(BlankNoise().eval()(pairs), pairs)


@pytest.mark.parametrize("seed", range(24))
def test_noise_of_any_level_size_and_padding_turns_black(seed):
    rng, channels = np.random.default_rng(seed), MODALITY_SLICES[seed % 3]
    pair = make_scene(seed, int(rng.choice([96, 320, 640])))
    sensor = np.multiply(pair.shape[:2], rng.choice([0.25, 0.5, 1] if pair.shape[1] == 640 else [1])).astype(int)
    noise = rng.normal(rng.uniform(40, 200), rng.uniform(4, 20), (*sensor, 4))
    corrupted = replace_channels(pair, channels, cv2.resize(noise, pair.shape[1::-1])[..., channels])
    padding = rng.integers(0, 50, (2, 2)) * rng.integers(0, 2, (2, 1))
    actual = BlankNoise().eval()(make_batch(corrupted, pair, padding=padding))
    assert torch.equal(actual, make_batch(replace_channels(pair, channels, 0), pair, padding=padding))


@pytest.mark.parametrize(
    "matrix", [[[1, 0, 12], [0, 1, 6]], [[0.85, 0, 40], [0, 0.85, 30]], [[1, 0.05, 0], [-0.05, 1, 9]]]
)
@pytest.mark.parametrize("level", [60, 128, 200])
def test_the_border_of_a_homography_hides_no_noise(matrix, level):
    pair, size = make_scene(0, 640), (640, 480)
    noise = np.random.default_rng(0).normal(level, 20, pair.shape[:2]).clip(0, 255).astype(np.uint8)
    warped = Homography(np.array([*matrix, [0, 0, 1]], float), size, size).warp(noise, size, "noise")
    assert torch.equal(
        BlankNoise().eval()(make_batch(replace_channels(pair, 3, warped))), make_batch(replace_channels(pair, 3, 0))
    )


@pytest.mark.parametrize("fault", [None, *(fault for fault in CORRUPTION_NAMES if "noise" not in fault)])
def test_blank_noise_keeps_degraded_image(fault):
    assert is_unchanged(make_batch(*(CameraFault(fault)(dict(img=make_scene(seed)))["img"] for seed in range(8))))


@pytest.mark.parametrize("seed", range(12))
def test_blank_noise_keeps_small_faint_object(seed):
    rng, pair = np.random.default_rng(seed), make_scene(seed, 640)
    sky, (top, left) = rng.normal(30, 5, pair.shape[:2]), rng.integers(0, 400, 2)
    sky[top : top + 12, left : left + 6] += 15
    assert is_unchanged(make_batch(replace_channels(pair, 3, sky), padding=((16, 16), (0, 0))))


def test_blank_noise_keeps_noisy_scene_and_single_noisy_channel():
    pair, rng = make_scene(0), np.random.default_rng(0)
    grainy = replace_channels(pair, MODALITY_SLICES[2], pair + rng.normal(0, 2 * pair.std(axis=(0, 1)), pair.shape))
    assert is_unchanged(make_batch(grainy, replace_channels(pair, 0, rng.integers(0, 256, pair.shape[:2]))))


def test_blank_noise_keeps_dark_and_flat_real_pairs(real_data):
    for record in read_dataset(real_data / "msrs").splits["train"][::3]:
        pair = PairReader()(record.visible, record.infrared)
        degraded = (CameraFault(fault)(dict(img=pair))["img"] for fault in ("visible_dark", "infrared_flat"))
        assert is_unchanged(make_batch(pair, *degraded))


def test_plus_blanks_noise_only_in_eval_mode(build_model):
    preprocessor = build_model("plus").data_preprocessor
    noise, black = (
        make_batch(CameraFault(f"infrared_{kind}")(dict(img=make_scene(0)))["img"]) for kind in ("noise", "black")
    )
    torch.testing.assert_close(preprocessor.train().scale(noise), noise / 255)
    torch.testing.assert_close(preprocessor.eval().scale(noise), black / 255)


@pytest.fixture(scope="module")
def plus(tiny_config, tmp_path_factory):
    cfg = tiny_config("plus", dict(val_cfg=None, val_dataloader=None, val_evaluator=None), epochs=1, img_size=320)
    return apis.train(cfg, tmp_path_factory.mktemp("plus"))


def test_explain_names_the_blanked_camera(plus, tmp_path, monkeypatch):
    figures, pair = [], CameraFault("infrared_noise")(dict(img=make_scene(0)))["img"]
    monkeypatch.setattr("mmxspec.visualization.internals.save_figure", lambda figure, path: figures.append(figure))
    paths = tmp_path / "visible.png", tmp_path / "infrared.png"
    for path, channels in zip(paths, MODALITY_SLICES, strict=False):
        cv2.imwrite(str(path), pair[..., channels])
    apis.explain(apis.PairInferencer(plus), *paths, tmp_path)
    assert [axes.get_title() for axes in figures[0].axes[:2]] == ["visible", "infrared: noise alone, so taken as black"]


def test_a_bf16_export_blanks_faint_noise_on_a_bright_level(plus, tmp_path):
    runtime = Runtime(apis.export(plus, tmp_path, "openvino", "bf16")[0])
    pair = make_scene(0)
    images = 0, np.random.default_rng(0).normal(200, 2, pair.shape[:2]), 200
    pairs = make_batch(*(replace_channels(pair, 3, image) for image in images), padding=((40, 40), (0, 0)))
    black, noise, bright = np.concatenate(runtime(pairs.permute(0, 2, 3, 1).numpy()), axis=2)
    assert (noise == black).all() and (bright != black).any()


def test_blank_requires_both_modalities():
    with pytest.raises(ConfigError, match="blank requires modality='rgbt'"):
        PairDataPreprocessor("ir", blank=dict(type="BlankNoise"))


def test_runtimes_blank_the_same_pixels(onnxruntime):
    core, openvino = get_openvino_core(), import_optional("openvino", "openvino")
    pair, padding = make_scene(0, 160), ((3, 5), (0, 0))
    noise = np.random.default_rng(0).integers(0, 256, pair.shape)
    pairs = make_batch(
        pair, *(replace_channels(pair, channels, noise[..., channels]) for channels in MODALITY_SLICES), padding=padding
    ).float()
    expected = make_batch(
        pair, *(replace_channels(pair, channels, 0) for channels in MODALITY_SLICES), padding=padding
    ).numpy()
    any_batch = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(
        BlankNoise().eval(), (pairs[:2].contiguous(),), dynamic_shapes=any_batch, opset_version=18
    )
    model, pairs = program.model_proto.SerializeToString(), pairs.contiguous().numpy()
    np.testing.assert_array_equal(onnxruntime.InferenceSession(model).run(None, {"pairs": pairs})[0], expected)
    np.testing.assert_array_equal(core.compile_model(openvino.convert_model(BytesIO(model)), "CPU")(pairs)[0], expected)
