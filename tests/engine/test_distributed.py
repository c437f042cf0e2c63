"""Two gloo processes on loopback. Run as a script, this file is one of them."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.dist import get_rank, get_world_size

from mmxspec import apis
from mmxspec.datasets.batching import SampleKey
from mmxspec.engine import PairRunner, SafeCheckpointHook
from mmxspec_core.imaging.synthetic import write_night_set

CONFIG = "yolov11_tard_sscf_flir"
pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these are for gloo")


def compute_frozen_bn_gradients(checkpoint, data, work_dir, launcher):
    """The gradients of six pairs, shared among the ranks."""
    options = {"launcher": launcher, "work_dir": str(work_dir), "optim_wrapper.precision": "fp32"}
    runner = PairRunner.from_cfg(apis.load_config(CONFIG, data=data, img_size=96, options=options))
    runner.detector.load_state_dict(torch.load(checkpoint)["state_dict"])
    loader = runner.train_dataloader
    batch = loader.collate_fn(
        [loader.dataset[SampleKey(n, 0, 0, True)] for n in range(get_rank(), 6, get_world_size())]
    )
    losses = runner.model.eval()(**runner.detector.data_preprocessor(batch, training=True), mode="loss")
    sum(losses.values()).backward()
    return {name: weight.grad for name, weight in runner.detector.named_parameters()}


def run_rank(checkpoint, data):
    gradients = compute_frozen_bn_gradients(checkpoint, data, "gradients", "pytorch")
    final = {}
    save = SafeCheckpointHook.after_train
    SafeCheckpointHook.after_train = lambda hook, runner: (
        final.update(runner.detector.state_dict()) or save(hook, runner)
    )
    options = {"launcher": "pytorch", "short_run": None, "optim_wrapper.nominal_batch_size": 24}
    apis.train(apis.load_config(CONFIG, data=data, epochs=2, img_size=64, batch_size=6, options=options))
    torch.save(dict(gradients=gradients, final=final), f"rank{get_rank()}.pth")


@pytest.fixture
def environment():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {
        **os.environ,
        "PORT": str(port),
        "PYTHON": sys.executable,
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def test_ranks_agree_with_each_other_and_with_one_process(trained_run, tmp_path, environment):
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={environment['PORT']}"
    )
    command = sys.executable, *torchrun.split(), __file__, trained_run.checkpoint, trained_run.data
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"rank{rank}.pth") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first["final"]["data_preprocessor.tard.strength.weight"].any()
    assert [path.name for path in (tmp_path / "work_dirs").iterdir()] == [CONFIG]

    for name, expected in compute_frozen_bn_gradients(
        trained_run.checkpoint, trained_run.data, tmp_path / "alone", "none"
    ).items():
        assert (first["gradients"][name] - expected).norm() <= 1e-3 * expected.norm() + 1e-7, name


def test_two_ranks_count_each_pair_once(run, trained_run, tmp_path, environment):
    write_night_set(tmp_path / "data", train_pairs=1, val_pairs=5, width=96, seed=1)
    script = Path(__file__).parents[2] / "tools/dist_test.sh"
    flags = "--data", tmp_path / "data", "--batch-size", "1", "--work-dir"
    subprocess.run(
        [script, CONFIG, trained_run.checkpoint, "2", *flags, tmp_path / "two"],
        env=environment,
        check=True,
        timeout=300,
    )
    alone = json.loads(run("test", CONFIG, trained_run.checkpoint, *flags, tmp_path / "one", "--json")[1])
    assert alone["coco/bbox_mAP"] > 0.1
    assert json.loads((tmp_path / "two/metrics.json").read_text()) == pytest.approx(alone, abs=1e-6)
    assert len(json.loads((tmp_path / "two/annotations.json").read_text())["images"]) == 5


if __name__ == "__main__":
    run_rank(*sys.argv[1:])
