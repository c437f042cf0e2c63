import re
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.models import PairDataPreprocessor, Realign
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.extras import get_openvino_core, import_optional


def make_scene(seed, height=240, width=320):
    """Discs whose brightness in one spectrum says nothing about that in the other."""
    rng, pair = np.random.default_rng(seed), np.full((height, width, 4), 60, np.uint8)
    for _ in range(80):
        center = rng.integers(0, (width, height)).tolist()
        cv2.circle(pair, center, int(rng.integers(4, 30)), rng.integers(0, 256, 4).tolist(), -1)
    return pair


def shift_infrared(pair, down, right):
    wide = np.pad(pair[..., 3], 32, mode="edge")
    return np.dstack([pair[..., :3], np.roll(wide, (down, right), (0, 1))[32:-32, 32:-32]])


def make_batch(*pairs):
    return torch.from_numpy(np.stack(pairs)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("shape", [(240, 320), (320, 192)])
def test_realign_undoes_each_shift(shape):
    pairs, shifts = [make_scene(seed, *shape) for seed in range(5)], [(0, 0), (0, 6), (-8, 0), (4, -6), (-2, 8)]
    fixed = Realign().eval()(
        make_batch(*(shift_infrared(pair, *shift) for pair, shift in zip(pairs, shifts, strict=True)))
    )
    assert torch.equal(fixed[..., 8:-8, 8:-8], make_batch(*pairs)[..., 8:-8, 8:-8])


def test_random_shifts_are_found_within_a_pixel_despite_padding():
    shifts = np.random.default_rng(0).integers(3, 8, (12, 2)) * np.random.default_rng(1).choice([-1, 1], (12, 2))
    pairs = [shift_infrared(make_scene(seed), *shift) for seed, shift in enumerate(shifts)]
    padded = make_batch(*(np.pad(pair, ((40, 40), (0, 0), (0, 0)), constant_values=114) for pair in pairs))
    assert np.abs(Realign().offsets(padded.float()).numpy() - shifts).max() <= 1


@pytest.mark.parametrize("size", [64, 320])
@pytest.mark.parametrize("channels", [slice(0, 3), slice(3, 4)])
def test_realign_ignores_failed_modality(size, channels):
    pairs = make_batch(*(make_scene(seed, size, size) for seed in range(12)))
    pairs[:, channels] = torch.randint_like(pairs[:, channels], 256)
    pairs[0, channels], pairs[1, channels], pairs[2] = 0, 128, 114
    assert torch.equal(Realign().eval()(pairs), pairs)


def test_realign_ignores_shift_beyond_reach():
    pairs = make_batch(shift_infrared(make_scene(0), 0, 12))
    assert torch.equal(Realign().eval()(pairs), pairs)


def test_realign_accepts_extreme_aspect_ratio():
    pairs = make_batch(make_scene(0, 32, 8192))
    assert torch.equal(Realign().eval()(pairs), pairs)


@pytest.mark.parametrize(("misaligned_count", "outcome"), [(0, "on"), (2, "off")])
def test_realign_is_off_after_training_on_misaligned_pairs(tiny_config, tmp_path, capsys, misaligned_count, outcome):
    for modality, channels in ("visible", slice(0, 3)), ("infrared", 3):
        (directory := tmp_path / "data" / modality / "train").mkdir(parents=True)
        for seed in range(4):
            pair = shift_infrared(make_scene(seed, 120, 160), 0, 4 * (seed < misaligned_count))
            cv2.imwrite(str(directory / f"{seed}.png"), pair[..., channels])
            (tmp_path / f"data/visible/train/{seed}.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "data/data.yaml").write_text("train: visible/train\nnames: [disc]")
    options = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    last = apis.train(tiny_config("plus", options, data=tmp_path / "data", img_size=160, epochs=1), tmp_path / "run")
    assert (
        f"{misaligned_count / 4:.0%} of 4 train pairs look out of register; realignment is {outcome}"
        in capsys.readouterr()[0]
    )

    page = (Path(__file__).parents[2] / "docs/recipe.md").read_text()
    (config := tmp_path / "off.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    tested = make_batch(shift_infrared(make_scene(0, 120, 160), 4, 0))
    as_trained, off = (apis.PairInferencer(last, cfg, device="cpu").model.data_preprocessor for cfg in (None, config))
    assert torch.equal(as_trained.realign(tested), tested) == (outcome == "off")
    assert torch.equal(off.realign(tested), tested)


def test_realign_requires_both_modalities():
    with pytest.raises(ConfigError, match="realign requires modality='rgbt'"):
        PairDataPreprocessor("ir", realign=dict(type="Realign"))


def test_real_night_pairs(real_data):
    paths = sorted(real_data.glob("llvip-full/visible/train/*"))[:3]
    pairs = [PairReader()(str(path), str(path).replace("visible", "infrared")) for path in paths]
    assert not Realign().offsets(make_batch(*pairs).float()).any()
    offsets = Realign().offsets(make_batch(*(shift_infrared(pair, -14, 20) for pair in pairs)).float())
    assert (offsets - torch.tensor([-14, 20])).abs().max() <= 4


def test_runtimes_move_the_same_pixels(onnxruntime):
    core, openvino = get_openvino_core(), import_optional("openvino", "openvino")
    pairs = (
        make_batch(*(shift_infrared(make_scene(0, 96, 160), *shift) for shift in [(0, 0), (3, -2), (0, 4)]))
        .float()
        .contiguous()
    )
    realign, any_batch = Realign().eval(), ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(realign, (pairs[:2],), dynamic_shapes=any_batch, opset_version=18)
    model, expected = program.model_proto.SerializeToString(), realign(pairs).numpy()
    assert (expected != pairs.numpy()).any()
    np.testing.assert_array_equal(onnxruntime.InferenceSession(model).run(None, {"pairs": pairs.numpy()})[0], expected)
    compiled = core.compile_model(openvino.convert_model(BytesIO(model)), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    np.testing.assert_array_equal(compiled(pairs.numpy())[0], expected)
