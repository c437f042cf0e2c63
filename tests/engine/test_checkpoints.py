import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint


def test_every_checkpoint_opens_with_the_safe_loader(checkpoint):
    files = list(checkpoint.parent.glob("*.pth"))
    assert len(files) == 3  # the last two epochs and the best
    for file in files:
        content = torch.load(file, weights_only=True)
        assert content["format_version"] == 2
        assert content["classes"] == ["person", "car", "sign"]
        assert content["config"]["img_size"] == 64
        assert content["config"]["train_dataloader"]["dataset"]["pipeline"][1] == dict(type="PairMosaic", img_size=64)
        assert "data_preprocessor.tard.strength.weight" in content["state_dict"]
        assert "cfg" not in content["meta"], "MMEngine would execute it"


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(scope="module")
def invalid_files(checkpoint, tmp_path_factory):
    directory, content, raw = (
        tmp_path_factory.mktemp("invalid_files"),
        read_checkpoint(checkpoint),
        bytearray(checkpoint.read_bytes()),
    )
    (directory / "truncated.pth").write_bytes(raw[:100_000])
    raw[len(raw) // 2 : len(raw) // 2 + 256] = b"\xff" * 256
    (directory / "flipped.pth").write_bytes(raw)
    torch.save({**content, "meta": Marker(directory / "ran")}, directory / "code.pth")
    torch.save({**content, "format_version": 3}, directory / "newer.pth")
    torch.save({"weight": torch.ones(3)}, directory / "foreign.pth")
    return directory


def list_commands(model, data):
    pair = [data / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    return [
        ("test", "yolov11_tard_sscf_flir", model, "--data", data, "--work-dir", "out"),
        ("predict", model, *pair),
        ("explain", model, *pair),
        ("export", model, "--out", "model.xml"),
        ("train", "yolov11_tard_sscf_flir", "--data", data, "--img-size", 64, "--epochs", 1, "--pretrained", model),
    ]


@pytest.mark.parametrize(
    "name, cause",
    dict(truncated="damaged", flipped="damaged", code="", newer="format 3", foreign="mmxspec|none of").items(),
)
def test_every_command_rejects_an_invalid_file(run, invalid_files, night_set, tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    for argv in list_commands(invalid_files / f"{name}.pth", night_set):
        status, _, error = run(*argv)
        if (name, argv[0]) != ("code", "train"):  # --pretrained reads only the tensors.
            assert status == 1 and error.count("\n") == 1 and re.search(f"{name}.pth: .*({cause})", error)
    assert not (invalid_files / "ran").exists()


def test_format_1_gives_the_stored_detections():
    """The fixture has generated weights: strided views of one small pool of random numbers."""
    fixtures = Path(__file__).parents[1] / "fixtures"
    expected = json.loads((fixtures / "format_1.json").read_text())
    rows, columns = np.indices((48, 80))
    pair = np.dstack([(rows * step + columns * 3) % 256 for step in (1, 2, 5, 7)]).astype(np.uint8)
    inferencer = apis.PairInferencer(fixtures / "format_1.ckpt", device="cpu")
    (detections,) = inferencer(pair[..., :3], pair[..., 3], score_thr=expected["score_thr"])["predictions"]
    assert detections["names"] == expected["names"] and len(detections["names"]) > 3
    np.testing.assert_allclose(detections["scores"], expected["scores"], atol=1e-3)
    np.testing.assert_allclose(detections["bboxes"], expected["bboxes"], atol=0.1)
