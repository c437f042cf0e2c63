import errno
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import sample_layouts as sample
import torch

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.checkpoint.work_dir import lock_work_dir
from mmxspec.models import MutualInformationLoss, PairDataPreprocessor, PairDetector
from mmxspec_core.utils.errors import InputError

cpu_only = pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's kernels are not deterministic")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_run(one, other):
    one, other = read_checkpoint(one), read_checkpoint(other)
    for key in "state_dict", "ema_state_dict":
        torch.testing.assert_close(one[key], other[key], rtol=0, atol=0)
    torch.testing.assert_close(one["optimizer"]["state"], other["optimizer"]["state"], rtol=0, atol=0)
    assert one["runtime_info"]["best"] == other["runtime_info"]["best"] != {}


def start_command(argv, until):
    """Run the command in a process group of its own until it prints a line that starts so."""
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", "mmxspec", *argv],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads())},
    )
    assert any(line.startswith(until) for line in process.stdout), process.stderr.read()
    return process


@cpu_only
def test_a_run_stopped_by_signals_ends_like_an_uninterrupted_one(run, night_set):
    options = (
        "short_run=None optim_wrapper.nominal_batch_size=8 train_cfg.val_interval=2 train_dataloader.num_workers=1"
    )
    flags = "--epochs 6 --img-size 64 --batch-size 4"
    argv = f"train yolov11_tard_sscf_flir --data {night_set} {flags} --cfg-options {options}"
    assert run(*argv.split(), "--work-dir", "uninterrupted")[0] == 0

    process = start_command(argv.split(), until="epoch 2/6")
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGTERM)
    error = process.communicate()[1]
    assert process.returncode == 143 and "Traceback" not in error
    assert workers and not psutil.wait_procs(workers, timeout=2)[1]

    resume = shlex.split(error.splitlines()[-1])[1:]
    process = start_command(resume, until="epoch 4/6")  # The mosaic ends after this one.
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert run(*resume)[0] == 0
    assert_same_run("work_dirs/yolov11_tard_sscf_flir/epoch_6.pth", "uninterrupted/epoch_6.pth")


@cpu_only
def test_a_damaged_newest_checkpoint_falls_back_to_the_previous_one(tiny_config, checkpoint, capsys, night_set):
    moved = shutil.copytree(checkpoint.parent, Path("moved"))
    (moved / checkpoint.name).write_bytes(checkpoint.read_bytes()[:5000])
    assert_same_run(apis.train(tiny_config(data=shutil.copytree(night_set, "data")), moved, resume=True), checkpoint)
    out = capsys.readouterr().out
    assert "epoch_2.pth: is damaged" in out and "Resumed after epoch 1" in out


def test_resuming_another_run_is_rejected_with_the_difference(tiny_config, checkpoint, night_set):
    relabelled = shutil.copytree(night_set, Path("data"))
    (relabelled / "visible/train/train_0000.txt").write_text("")
    saved = checkpoint.with_name("yolov11_tard_sscf_flir.py").read_text()
    for cfg, difference in (
        (tiny_config("sscf"), "model.data_preprocessor.type was TARDDataPreprocessor, is PairDataPreprocessor"),
        (tiny_config(data=relabelled), r"train data.boxes was \d+, is \d+"),
        (tiny_config(img_size=96), "img_size was 64, is 96"),
        (tiny_config(epochs=3), "max_epochs was 2, is 3"),
    ):
        with pytest.raises(InputError, match=difference):
            apis.train(cfg, checkpoint.parent, resume=True)
    assert checkpoint.with_name("yolov11_tard_sscf_flir.py").read_text() == saved


def test_two_runs_cannot_share_a_work_dir(tiny_config):
    default = Path("work_dirs/yolov11_rgbt_flir")
    with lock_work_dir(default, wait=False):
        with pytest.raises(InputError, match="in use by another run"):
            apis.train(tiny_config("rgbt"), default)
        assert apis.train(tiny_config("rgbt", epochs=1)).parent.name == "yolov11_rgbt_flir_2"


def test_a_run_records_how_to_repeat_it(checkpoint):
    record = json.loads(checkpoint.with_name("run.json").read_text())
    assert (record["seed"], record["data"]["pairs"], record["config"]["img_size"]) == (0, 12, 64)
    assert torch.__version__.startswith(record["versions"]["torch"])
    assert read_checkpoint(checkpoint)["meta"]["data"] == record["data"]


def corrupt_calls(monkeypatch, owner, method, calls, corrupt):
    """Pass the method's result through `corrupt` on these calls, counted from 1."""
    original, calls_made = getattr(owner, method), []

    def wrapped(*args, **kwargs):
        calls_made.append(None)
        return corrupt(original(*args, **kwargs)) if len(calls_made) in calls else original(*args, **kwargs)

    monkeypatch.setattr(owner, method, wrapped)


def assert_finite(path):
    assert all(tensor.isfinite().all() for tensor in read_checkpoint(path)["state_dict"].values())


def test_one_non_finite_batch_is_skipped(tiny_config, monkeypatch, capsys):
    corrupt_calls(monkeypatch, PairDataPreprocessor, "scale", {2}, lambda images: images * torch.nan)
    assert_finite(apis.train(tiny_config(epochs=1), "run"))
    assert "Skipped epoch 1, batch 2" in capsys.readouterr().out


def add_nan_gradient(loss):
    loss.register_hook(lambda gradient: gradient * torch.nan)
    return loss


@pytest.mark.parametrize(
    "corrupt, term", [(lambda loss: loss * torch.inf, "loss_mi"), (add_nan_gradient, "the gradient")]
)
def test_a_persistent_non_finite_loss_stops_the_run(tiny_config, monkeypatch, corrupt, term):
    corrupt_calls(monkeypatch, MutualInformationLoss, "forward", range(4, 99), corrupt)
    with pytest.raises(InputError, match=rf"^{term} stayed non-finite.* epoch 2, batch 3.*train_00\d\d\.png"):
        apis.train(tiny_config(epochs=3, options={"optim_wrapper.precision": "fp32"}), "run")
    assert [path.name for path in Path("run").glob("*.pth")] == ["epoch_1.pth"]
    assert_finite("run/epoch_1.pth")


def test_out_of_memory_suggests_a_batch_size(tiny_config, monkeypatch):
    corrupt_calls(
        monkeypatch,
        PairDetector,
        "loss",
        {1},
        lambda losses: torch.empty(2**60, dtype=torch.uint8, device=losses["loss_cls"].device),
    )
    with pytest.raises(InputError, match="out of memory at a batch size of 4; try --batch-size 2"):
        apis.train(tiny_config(), "run")


def test_a_full_disk_is_named_and_costs_no_checkpoint(tiny_config, monkeypatch):
    def raise_no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    corrupt_calls(monkeypatch, os, "fsync", {2}, raise_no_space)
    with pytest.raises(InputError, match=r"epoch_2.pth: cannot be written: the disk is full"):
        apis.train(tiny_config(epochs=3, options={"default_hooks.checkpoint.max_keep_ckpts": 1}), "run")
    assert [path.name for path in Path("run").glob("*epoch*")] == ["epoch_1.pth"]
    assert_finite("run/epoch_1.pth")


def test_an_image_deleted_during_a_run_is_named(tiny_config, night_set, monkeypatch):
    data = shutil.copytree(night_set, Path("data"))
    corrupt_calls(
        monkeypatch, PairDetector, "loss", {3}, lambda losses: (data / "infrared/val/val_0002.png").unlink() or losses
    )
    with pytest.raises(InputError, match=r"val_0002.png: no such file"):
        apis.train(tiny_config(data=data), "run")
    assert_finite("run/epoch_1.pth")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_black_frames_constant_infrared_and_single_pair_batches_train(tiny_config, capsys, precision):
    data = Path("data")
    sample.write_yolo(data)  # Its third pair has no boxes.
    for path in data.glob("*/train/*.jpg"):
        sample.write(path, torch.full((128, 160), 0 if "visible" in path.parts else 8000).numpy().astype("uint16"))
    options = {"optim_wrapper.precision": precision, "default_hooks.non_finite.patience": 1}
    assert_finite(apis.train(tiny_config(data=data, batch_size=1, options=options), "run"))
