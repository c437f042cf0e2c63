import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.datasets import CameraFault, RandomCameraFault
from mmxspec.datasets.transforms.corruptions import CORRUPTION_NAMES
from mmxspec_core.utils.errors import ConfigError, InputError

CONFIG = "yolov11_tard_sscf_flir"
PAIR = np.random.default_rng(0).integers(20, 100, (48, 64, 4), np.uint8)


@pytest.mark.parametrize("fault", CORRUPTION_NAMES)
def test_corruption_changes_one_modality_deterministically(fault):
    corrupted, repeated = (CameraFault(fault)({"img": PAIR})["img"] for _ in range(2))
    changed = (corrupted != PAIR).any(axis=(0, 1)).tolist()
    assert changed == [fault.startswith("visible")] * 3 + [fault.startswith("infrared")]
    assert np.array_equal(corrupted, repeated)


def test_corruption_magnitudes():
    dark = CameraFault("visible_dark")({"img": PAIR})["img"]
    flat = CameraFault("infrared_flat")({"img": PAIR})["img"]
    glare = CameraFault("visible_glare")({"img": PAIR})["img"]
    assert dark[..., :3].mean() == pytest.approx(PAIR[..., :3].mean() / 5, rel=0.02)
    assert flat[..., 3].std() == pytest.approx(PAIR[..., 3].std() / 10, rel=0.02)
    assert (glare >= PAIR).all() and 0.02 < (glare[..., 0] == 255).mean() < 0.4


def test_shift_is_relative_to_640_px():
    shifted = CameraFault(shift=(30, -10))({"img": PAIR})["img"]
    assert np.array_equal(shifted[:-1, 3:, 3], PAIR[1:, :-3, 3]) and np.array_equal(shifted[..., :3], PAIR[..., :3])


def test_random_corruptions_keep_probabilities_and_padding():
    padded = np.pad(PAIR, ((8, 8), (0, 0), (0, 0)), constant_values=114)
    transform = RandomCameraFault(dict(visible_black=0.1, infrared_black=0.3), shift_prob=0.5)
    np.random.seed(0)
    pairs = np.array([transform({"img": padded})["img"] for _ in range(500)])
    is_black = ~pairs[:, 8:-8].any(axis=(1, 2))
    assert is_black.mean(axis=0) == pytest.approx([0.1, 0.1, 0.1, 0.3], abs=0.05) and not is_black.all(axis=1).any()
    assert (pairs[:, :8] == 114).all()
    with pytest.raises(ConfigError, match=r"faults has 'visible_blak'.*did you mean visible_black"):
        RandomCameraFault(dict(visible_blak=0.1))


def test_report_matches_testing_on_corrupted_files(run, trained_run, tmp_path):
    data = shutil.copytree(trained_run.data, tmp_path / "data")
    for path in sorted(data.glob("*/val/*"), key=lambda path: path.stem)[9:]:
        path.unlink()
    command = "test", CONFIG, trained_run.checkpoint, "--data", data, "--work-dir", tmp_path / "out", "--json"
    report = json.loads(run(*command, "--robustness")[1])
    assert all((tmp_path / f"out/robustness.{suffix}").exists() for suffix in ("json", "md", "png"))
    direction_aps = [
        value for key, value in report.items() if key.startswith("robustness/shift_16_") and key.endswith("mAP")
    ]
    assert len(direction_aps) == 8 and report["robustness/shift_16/bbox_mAP"] == pytest.approx(np.mean(direction_aps))

    for path in data.glob("infrared/val/*"):
        cv2.imwrite(str(path), np.zeros((72, 96), np.uint8))
    black_infrared_ap = json.loads(run(*command)[1])["coco/bbox_mAP"]
    assert report["robustness/infrared_black/bbox_mAP"] == black_infrared_ap < report["robustness/clean/bbox_mAP"]


def test_single_modality_is_rejected_unless_trained_for(run, trained_run, tmp_path):
    status, _, errors = run("predict", trained_run.checkpoint, "none", trained_run.pair[1], "--out", tmp_path)
    assert status == 1 and "was not trained to work from the infrared camera alone" in errors
    with pytest.raises(InputError, match="visible camera alone"):
        apis.PairInferencer(trained_run.checkpoint)([trained_run.pair[0]] * 2, [trained_run.pair[1], None])


def test_missing_modality_equals_black_image(run, trained_run, night_set, tmp_path):
    page = (Path(__file__).parents[2] / "docs/configs.md").read_text()
    example = next(block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "faults=dict" in block)
    (tmp_path / "faulty.py").write_text(example.replace(", infrared_black=0.1", ""))
    cfg = apis.load_config(tmp_path / "faulty.py", data=night_set, epochs=1, img_size=64)
    content = torch.load(trained_run.checkpoint)  # Its weights give detections.
    content["config"]["train_dataloader"] = torch.load(apis.train(cfg, tmp_path / "run"))["config"]["train_dataloader"]
    torch.save(content, model := tmp_path / "model.pth")
    inferencer, infrared = apis.PairInferencer(model), cv2.imread(str(trained_run.pair[1]))
    (expected,) = inferencer(np.zeros_like(infrared), infrared, 0.01)["predictions"]
    assert expected["scores"] and inferencer(infrared=infrared, score_thr=0.01)["predictions"] == [expected]
    assert inferencer.spec.standalone_modalities == ["infrared"]

    (tmp_path / "frames").mkdir()
    shutil.copy(trained_run.pair[1], tmp_path / "frames")
    video = cv2.VideoWriter(str(tmp_path / "infrared.mkv"), cv2.VideoWriter.fourcc(*"FFV1"), 10, (96, 72))
    video.write(infrared)
    video.release()
    for source in trained_run.pair[1], tmp_path / "frames", tmp_path / "infrared.mkv":
        output_directory = tmp_path / f"out_{source.stem}"
        assert run("predict", model, "none", source, "--out", output_directory, "--score-thr", 0.01)[0] == 0
        detections = json.loads((output_directory / "predictions.json").read_text())
        assert [item["score"] for item in detections] == pytest.approx(expected["scores"], abs=1e-5)


def test_infrared_is_not_shifted_when_visible_is_replaced():
    transform = RandomCameraFault(dict(visible_black=0.5, visible_noise=0.5), shift_prob=1)
    assert all((transform({"img": PAIR})["img"][..., 3] == PAIR[..., 3]).all() for _ in range(10))
