"""Data loader workers under each start method."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from operator import itemgetter

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from mmxspec import apis
from mmxspec.datasets import LoadPair, PairDataset
from mmxspec.engine.workers import configure_start_method

CONFIG = """_base_ = "mmxspec::xspec/yolov11_rgbt_flir.py"
custom_imports = dict(imports=["worker_probe"])
_base_.train_dataloader.dataset.pipeline.insert(1, dict(type="WorkerProbe"))
val_cfg = val_dataloader = val_evaluator = None
"""
PROBE = """import cv2
from mmengine.registry import TRANSFORMS
@TRANSFORMS.register_module()
class WorkerProbe:
    def __call__(self, results):
        assert cv2.getNumThreads() == 1
        return results
"""


@pytest.mark.parametrize("start_method, has_memfd", [("fork", True), ("forkserver", True), ("spawn", False)])
def test_workers_fill_the_cache_of_their_parent(night_set, tmp_path, monkeypatch, start_method, has_memfd):
    if not has_memfd:  # as on Windows and macOS
        monkeypatch.delattr(os, "memfd_create", raising=False)
    data_root = shutil.copytree(night_set, tmp_path / "data")
    dataset = PairDataset(data_root, pipeline=[LoadPair(64, cache_gib=1), itemgetter("img")])
    expected = list(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=start_method))
    shutil.rmtree(data_root)
    assert len(expected) == 12 and all(np.array_equal(dataset[index], pair) for index, pair in enumerate(expected))


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's kernels are not deterministic")
def test_spawned_workers_train_the_same_weights_with_a_custom_transform(night_set, tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    (tmp_path / "worker_probe.py").write_text(PROBE)
    weights = []
    for start_method in "spawn", "fork":
        options = {"env_cfg.mp_cfg.mp_start_method": start_method, "train_dataloader.num_workers": 1}
        cfg = apis.load_config(tmp_path / "config.py", data=night_set, img_size=64, epochs=1, options=options)
        weights.append(torch.load(apis.train(cfg, tmp_path / start_method))["state_dict"])
        assert multiprocessing.get_start_method() == start_method
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_forkserver_workers_exit_when_the_run_is_killed(night_set, tmp_path):
    flags = f"--data {night_set} --img-size 64 --epochs 999 --work-dir {tmp_path} --cfg-options".split()
    options = "env_cfg.mp_cfg.mp_start_method=forkserver", "train_dataloader.num_workers=2"
    command = sys.executable, "-m", "mmxspec", "train", "yolov11_rgbt_flir", *flags, *options
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("epoch") for line in process.stdout)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    survivors = psutil.wait_procs(descendants, timeout=30)[1]
    assert len(descendants) >= 3 and all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)


@pytest.mark.parametrize("platform, expected", [("linux", "fork"), ("darwin", "spawn"), ("win32", "spawn")])
def test_the_default_start_method_depends_on_the_platform(monkeypatch, platform, expected):
    env_cfg = apis.load_config("yolov11_plus_flir").env_cfg
    monkeypatch.setattr(sys, "platform", platform)
    assert configure_start_method(env_cfg)["mp_cfg"] == dict(mp_start_method=expected, opencv_num_threads=0)
