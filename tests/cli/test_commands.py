import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

from mmxspec.apis import load_config

ROOT = Path(__file__).parents[2]
CONFIG = "yolov11_tard_sscf_flir"


def test_a_run_learns_and_prints_a_short_log(tmp_path, trained_run):
    work, trained = trained_run.checkpoint.parent, trained_run.process
    assert trained.stderr == ""
    assert len(trained.stdout.splitlines()) < 24 + 22
    assert all(text in trained.stdout for text in ("AdamW", "epoch 24/24", "left", "AP50", "sign"))
    assert all((work / name).is_file() for name in ("curves.png", "pr_curve.png"))
    assert cv2.imread(str(work / "train_batch.jpg")).shape == (2 * (96 + 6), 2 * (2 * 96 + 6), 3), "four pairs"

    flags = "--data", trained_run.data, "--work-dir", "test", "--show-dir", "shown", "--json"
    command = (
        sys.executable,
        ROOT / "tools/test.py",
        ROOT / f"configs/xspec/{CONFIG}.py",
        trained_run.checkpoint,
        *flags,
    )
    tested = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    metrics = json.loads(tested.stdout)
    assert metrics["coco/bbox_mAP_50"] > 0.5
    assert metrics == json.loads((tmp_path / "test/metrics.json").read_text())
    assert metrics == pytest.approx(json.loads((work / "metrics.json").read_text()), abs=1e-3)
    assert {"image_id", "category_id", "bbox", "score"} == json.loads((tmp_path / "test/detections.json").read_text())[
        0
    ].keys()
    assert len(list((tmp_path / "shown").iterdir())) == 8


def test_classes_and_size_come_from_the_checkpoint(run, checkpoint, night_set, tmp_path):
    status, _, _ = run(
        "test", "yolov11_tard_sscf_llvip", checkpoint.parent, "--data", night_set, "--work-dir", tmp_path
    )
    assert status == 0
    assert "coco/sign_AP" in json.loads((tmp_path / "metrics.json").read_text())
    assert "img_size = 64" in (tmp_path / "yolov11_tard_sscf_llvip_tested.py").read_text()


def test_profile_prints_json_alone(run):
    status, out, _ = run("profile", "yolov11_rgbt_flir", "--json")
    assert status == 0 and json.loads(out) == pytest.approx(dict(params=2.583e6, gmacs=3.172), rel=0.02), "Table 5"


def test_help_does_not_load_torch():
    code = (
        "import sys, mmxspec_core.cli; mmxspec_core.cli.build_parser().format_help(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "argv, cause",
    [
        ("train yolov11_tard_scf_flir", f"did you mean {CONFIG}?"),
        ("train broken.py", "broken.py: "),
        ("train upstream.py", "upstream.py: is not an mmxspec config"),
        ("train CONFIG", "data/flir: no such dataset directory"),
        ("train CONFIG --data RUN", "not a known layout"),
        ("train CONFIG --data DATA --img-size 100", "multiple of 32"),
        ("train CONFIG --data DATA --cfg-options model.neck.type=Nope", "Nope is not in the"),
        ("train CONFIG --data DATA --cfg-options model.arch=q", "n, s, m, l, x"),
        ("train CONFIG --data DATA --cfg-options model.neck.type=YOLO11PAFPN", "model.loss_mi requires"),
        ("train CONFIG --data DATA --cfg-options optim_wrapper.precision=fp8", "precision is 'fp8'"),
        ("train CONFIG --data DATA --cfg-options classes=[tree]", "none of the model's"),
        ("train CONFIG --data DATA --work-dir RUN", "already holds a run"),
        ("train CONFIG --data DATA --resume", "no run to resume"),
        ("train CONFIG --data DATA --work-dir broken.py/run", "broken.py"),
        ("train CONFIG --data .", "inside the dataset"),
        ("test CONFIG --data DATA", "the usage is test [CONFIG] MODEL"),
        ("test CONFIG missing.pth --data DATA", "missing.pth: no such checkpoint"),
        ("test CONFIG broken.py --data DATA", "broken.py: is damaged"),
        ("test yolov11_rgbt_flir RUN --data DATA --work-dir out", "another model"),
    ],
)
def test_invalid_input_gives_a_one_line_error(run, checkpoint, night_set, tmp_path, monkeypatch, argv, cause):
    monkeypatch.chdir(tmp_path)
    Path("broken.py").write_text("model = dict(\n")
    Path("upstream.py").write_text("model = dict()\n")
    names = dict(CONFIG=CONFIG, DATA=night_set, RUN=checkpoint.parent)
    status, _, error = run(*(names.get(word, word) for word in argv.split()))
    assert status == 1
    assert error.startswith("mmxspec: error: ") and error.count("\n") == 1 and cause in error


def test_an_image_that_fails_in_a_worker_gets_one_line(run, night_set, tmp_path):
    data = shutil.copytree(night_set, tmp_path / "data")
    damaged = data / "infrared/train/train_0003.png"
    damaged.write_bytes(damaged.read_bytes()[:200])
    flags = "--data", data, "--img-size", 64, "--work-dir", tmp_path / "run"
    status, _, error = run("train", "yolov11_rgbt_flir", *flags, "--cfg-options", "train_dataloader.num_workers=1")
    assert status == 1 and error.startswith(f"mmxspec: error: {damaged}: ") and error.count("\n") == 1


def test_configs_and_results_are_never_overwritten(run, night_set, tmp_path):
    mine, text = tmp_path / "mine.py", "_base_ = 'mmxspec::xspec/yolov11_rgbt_flir.py'\n"
    mine.write_text(text)
    (tmp_path / ".partial-export").mkdir()
    (tmp_path / "model.onnx").write_text("stale")
    flags = "--data", night_set, "--work-dir", tmp_path, "--epochs", 1, "--img-size", 64
    assert run("train", mine, *flags)[0] == run("train", mine, *flags, "--resume")[0] == 0
    assert mine.read_text() == text
    saved = load_config(tmp_path / "mine_resolved.py")
    assert (saved.img_size, saved.load_from, saved.get("resume"), saved.get("work_dir")) == (64, None, None, None)
    for split in "val", "train":
        assert run("test", saved.filename, tmp_path, "--split", split)[0] == 0
    assert len(list(tmp_path.glob("test_*/metrics.json"))) == 2
    status, _, error = run(
        "test", mine, tmp_path, "--data", night_set / "data.yaml", "--show-dir", night_set / "visible/val"
    )
    assert status == 1 and "inside the dataset" in error


def test_a_killed_worker_gets_advice(run, night_set, tmp_path, monkeypatch):
    monkeypatch.setattr("mmxspec.datasets.PairFlip.transform", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    flags = "--data", night_set, "--img-size", 64, "--work-dir", tmp_path
    status, _, error = run("train", "yolov11_rgbt_flir", *flags, "--cfg-options", "train_dataloader.num_workers=1")
    assert status == 1 and "--shm-size" in error
