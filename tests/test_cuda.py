import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.datasets.transforms.corruptions import CameraFault
from mmxspec.engine.cuda_graph import CUDAGraphRunner
from mmxspec_core.imaging.synthetic import generate_night_scene

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def replays(monkeypatch):
    graphs, real = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: graphs.append(id(graph)) or real(graph))
    return graphs


@pytest.mark.parametrize("variant", ["tard_sscf", "rgbt"])
def test_cuda_graph_steps_match_eager_steps(tiny_config, replays, tmp_path, variant):
    options = {"short_run": None, "optim_wrapper.precision": "fp32", "optim_wrapper.optimizer.lr": 1e-9}
    options |= {"param_scheduler.warmup_bias_lr": 0, "default_hooks.checkpoint.interval": 18}
    runs = []
    for graphs in False, None:
        assert not replays
        cfg = tiny_config(variant, options | dict(cuda_graphs=graphs), epochs=18, batch_size=5)  # 5, 5 and 2 pairs
        runs.append(read_checkpoint(apis.train(cfg, tmp_path / str(graphs))))
    assert len(replays) > 12 and len(set(replays)) > 1
    losses = ([epoch["loss_cls"] + epoch["loss_bbox"] for epoch in run["runtime_info"]["history"]] for run in runs)
    np.testing.assert_allclose(*losses, rtol=2e-3)
    eager, captured = (
        torch.cat([entry["momentum_buffer"].flatten() for entry in run["optimizer"]["state"].values()]) for run in runs
    )
    assert (eager - captured).norm() < 0.02 * eager.norm()
    torch.testing.assert_close(*(run["state_dict"] for run in runs), rtol=1e-3, atol=1e-4)


def test_cuda_graph_predictions_match_the_cpu_on_any_thread(trained_run, replays):
    pairs = list(
        zip(*(sorted(trained_run.data.glob(f"{side}/val/*.png")) for side in ("visible", "infrared")), strict=True)
    )
    cpu, gpu = (apis.PairInferencer(trained_run.checkpoint, device=name) for name in ("cpu", "cuda"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: gpu(*pair, 0.01), pairs * 3))
    assert len(replays) > len(pairs)
    for pair, result in zip(pairs * 3, results, strict=True):
        (expected,), (actual,) = cpu(*pair, 0.01)["predictions"], result["predictions"]
        np.testing.assert_allclose(actual["scores"][:1], expected["scores"][:1], atol=0.01)


def test_cuda_graph_is_captured_on_thread_other_than_warm_up_thread(replays):
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.Linear(14, 5)).cuda().requires_grad_(False)
    captured, batches = (
        CUDAGraphRunner(lambda batch: (model(batch),), torch.device("cuda")),
        torch.rand(3, 1, 4, 16, 16),
    )
    with ExitStack() as stack:  # Threads stay alive, so that none reuses the cuDNN or cuBLAS handle of another.
        for batch in batches:
            (actual,) = stack.enter_context(ThreadPoolExecutor(1)).submit(captured, batch).result()
            torch.testing.assert_close(actual, model(batch.cuda()))
    assert len(replays) == 1


def test_gpu_detections_match_the_cpu(trained_run):
    cpu, gpu = (apis.PairInferencer(trained_run.checkpoint, device=name)(*trained_run.pair) for name in ("cpu", "cuda"))
    (expected,), (actual,) = cpu["predictions"], gpu["predictions"]
    assert actual["labels"] == expected["labels"] != []
    np.testing.assert_allclose(actual["bboxes"], expected["bboxes"], atol=0.5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_plus_trains_and_validates(tiny_config, replays, tmp_path, precision):
    last = apis.train(tiny_config("plus", {"optim_wrapper.precision": precision}, epochs=15), tmp_path)
    assert replays
    saved = torch.load(last, map_location="cpu")
    assert any("average" in state for state in saved["optimizer"]["state"].values())
    assert all(weight.isfinite().all() for weight in saved["state_dict"].values())


def test_plus_predictions_from_cuda_graph_match_cpu(tiny_config, night_set, replays, tmp_path):
    checkpoint = apis.train(tiny_config("plus"), tmp_path)
    paths = [sorted(night_set.glob(f"{modality}/val/*.png")) for modality in ("visible", "infrared")]
    expected, actual = (
        [prediction["scores"][:3] for prediction in inferencer(*paths, 1e-5)["predictions"]]
        for inferencer in (apis.PairInferencer(checkpoint, device=device) for device in ("cpu", "cuda"))
    )
    assert replays and all(expected)
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_plus_blanks_and_realigns_in_a_graph_as_on_the_cpu(build_model, replays):
    preprocessor, pair = (
        build_model("plus").data_preprocessor.eval(),
        generate_night_scene(np.random.default_rng(0), 320)[0],
    )
    faults = {}, dict(shift=(12, -8)), dict(fault="infrared_noise"), dict(fault="visible_noise")
    batches = [torch.from_numpy(CameraFault(**fault)(dict(img=pair))["img"]).permute(2, 0, 1)[None] for fault in faults]
    expected = [preprocessor.scale(batch) for batch in batches]
    preprocessor.cuda()
    captured = CUDAGraphRunner(lambda pairs: (preprocessor.scale(pairs),), torch.device("cuda"))
    for batch, scaled in zip(batches * 3, expected * 3, strict=True):
        torch.testing.assert_close(captured(batch)[0].cpu(), scaled)
    assert replays


def test_nccl_trains(night_set, tmp_path):
    launch = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1", "-m", "mmxspec"
    flags = "--data", night_set, "--epochs", "2", "--img-size", "64", "--work-dir", tmp_path, "--launcher", "pytorch"
    subprocess.run([*launch, "train", "yolov11_tard_sscf_flir", *flags], check=True)
    assert json.loads((tmp_path / "run.json").read_text())["device"] == torch.cuda.get_device_name()
    assert (tmp_path / "epoch_2.pth").exists()
