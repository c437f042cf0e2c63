"""Windows and macOS, simulated on the machine that runs the tests."""

import json
import stat
import subprocess
import sys
import sysconfig

import psutil
import pytest
import torch

from mmxspec.engine.machine import select_device
from mmxspec.studies.scheduling import Worker
from mmxspec_core.cli.interruptions import format_command
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import create_staging_directory

TRAIN = "train", "yolov11_rgbt_flir", "--epochs", 1, "--img-size", 64


def test_training_needs_no_c_compiler(run, night_set, tmp_path, monkeypatch):
    """Windows has no CC variable, so MMEngine asks setuptools for Visual C++, which raises on this machine too."""
    get_config_var = sysconfig.get_config_var
    monkeypatch.setattr(sysconfig, "get_config_var", lambda name: None if name == "CC" else get_config_var(name))
    assert run(*TRAIN, "--data", night_set, "--work-dir", tmp_path)[0] == 0
    assert f"PyTorch: {torch.__version__}" in next(tmp_path.glob("*/*.log")).read_text()


def test_a_study_worker_runs_behind_a_launcher(tmp_path, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    job = dict(kind="cost", config="yolov11_ir_flir", settings=dict(img_size=64), latency=False)
    worker = Worker({})
    try:
        assert worker.run(job | dict(log=str(tmp_path / "log")))["result"]["params"] > 2e6
    finally:
        for child in psutil.Process(worker._process.pid).children() if worker._process else ():
            child.terminate()  # A real launcher's job object does this.
        worker.close()


@pytest.mark.parametrize("argument", [r"C:\My Data\msrs", "C:\\My Data\\", 'say "hi"', 'a \\"b', "", r"C:\data\msrs"])
def test_the_resume_command_is_quoted_as_subprocess_does_on_windows(monkeypatch, argument):
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command(["mmxspec", argument]) == subprocess.list2cmdline(["mmxspec", argument])


def test_the_resume_command_quotes_windows_shell_operators(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert format_command([r"C:\R&D", "betas=(0.9,0.99)", "a=1"]) == r'"C:\R&D" "betas=(0.9,0.99)" a=1'


def test_the_staging_directory_has_default_permissions(tmp_path):
    """Python sets an owner-only ACL on Windows exactly when a directory is created with the mode 0o700."""
    (tmp_path / "plain").mkdir()
    with create_staging_directory(tmp_path) as directory:
        assert stat.S_IMODE(directory.stat().st_mode) == stat.S_IMODE((tmp_path / "plain").stat().st_mode)
        (directory / "draft").touch()
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


def test_apple_silicon_uses_the_cpu_unless_mps_is_named(run, night_set, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "mps")
    assert run(*TRAIN, "--data", night_set, "--work-dir", tmp_path)[0] == 0
    assert json.loads((tmp_path / "run.json").read_text())["device"] == "cpu"
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert select_device("mps") == torch.device("mps")


def test_the_device_flag_overrides_the_default(run, night_set, tmp_path, monkeypatch):
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cuda")
    flags = "--data", night_set, "--device", "cpu"
    assert run(*TRAIN, *flags, "--work-dir", tmp_path)[0] == run("test", TRAIN[1], tmp_path, *flags)[0] == 0
    assert json.loads((tmp_path / "run.json").read_text())["device"] == "cpu"
    assert "device" not in (tmp_path / "yolov11_rgbt_flir.py").read_text(), "the saved config runs on any machine"


@pytest.mark.parametrize("name, cause", [("gpu", "expected one device"), ("cuda:99", "not available"), ("0,1", "one")])
def test_an_invalid_device_is_named(name, cause):
    with pytest.raises(InputError, match=f"device={name}: .*{cause}"):
        select_device(name)
