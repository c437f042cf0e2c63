import math

import pytest
import torch
from mmengine.hooks import Hook

from mmxspec.apis import PairInferencer, explain, load_config, train
from mmxspec.engine import PairRunner
from mmxspec.engine.machine import choose_precision, choose_worker_count, set_thread_count
from mmxspec.engine.recipe import fit_optimizer

NO_VALIDATION = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])


class Recorder(Hook):
    priority = "NORMAL"  # before the scheduler steps

    def before_train(self, runner):
        self.initial = {name: tensor.clone() for name, tensor in runner.model.named_parameters()}
        self.rows = []

    def after_train_iter(self, runner, **_):
        weights, _, biases = runner.optim_wrapper.optimizer.param_groups
        self.rows.append(
            dict(
                lr=weights["lr"],
                bias_lr=biases["lr"],
                momentum=weights.get("momentum"),
                stepped=runner.optim_wrapper.pending_batch_count == 0,
                mosaic=next(iter(runner.train_dataloader.sampler)).mosaic,
                stem=runner.model.backbone.stem.conv.weight.detach().cpu().clone(),
            )
        )

    def get_column(self, key):
        return [row[key] for row in self.rows]


def record_run(cfg, work_dir):
    cfg.work_dir = str(work_dir)
    runner, recorder = PairRunner.from_cfg(cfg), Recorder()
    runner.register_hook(recorder)
    runner.train()
    return runner, recorder


@pytest.mark.parametrize("precision", ["auto", "bf16", "fp16"])
def test_every_parameter_is_optimized_and_moves(tiny_config, tmp_path, precision):
    if precision == "fp16" and not torch.cuda.is_available():
        pytest.skip("fp16 is for GPUs")
    # Without decay only a gradient moves a weight. At 128 px with 64 picks a box, every level gets boxes to learn.
    options = {"optim_wrapper.precision": precision, "short_run.optimizer.weight_decay": 0, **NO_VALIDATION}
    options["model.train_cfg.assigner.topk"] = 64
    cfg = tiny_config(options=options, img_size=128, batch_size=3, epochs=6 if precision == "fp16" else 1)
    runner, recorder = record_run(cfg, tmp_path)
    optimized = [id(weight) for group in runner.optim_wrapper.optimizer.param_groups for weight in group["params"]]
    parameters = dict(runner.model.named_parameters())
    assert sorted(optimized) == sorted(map(id, parameters.values()))
    assert any(name.startswith("data_preprocessor.tard.") for name in parameters)
    assert [name for name, weight in parameters.items() if torch.equal(weight, recorder.initial[name])] == []
    assert all(weight.isfinite().all() for weight in parameters.values())


def test_the_sgd_schedule_follows_the_length_of_the_run(tiny_config, tmp_path):
    options = {"short_run": None, "optim_wrapper.nominal_batch_size": 12, **NO_VALIDATION}
    options["default_hooks.checkpoint.interval"] = 5
    _, recorder = record_run(tiny_config("rgbt", options, epochs=5), tmp_path)  # 15 batches, 3 of warm-up
    decayed = [0.01 * (1 - 0.99 * epoch / 5) for epoch in range(1, 5) for _ in range(3)]
    assert recorder.get_column("lr") == pytest.approx([0.01 / 3, 0.02 / 3, 0.01, *decayed])
    assert recorder.get_column("bias_lr")[:3] == pytest.approx([0.07, 0.04, 0.01])
    assert recorder.get_column("momentum")[1:4] == pytest.approx([0.8 + 0.137 * 2 / 3, 0.937, 0.937])
    assert [index for index, row in enumerate(recorder.rows) if row["stepped"]] == [1, 2, 5, 8, 11, 14]
    assert recorder.get_column("mosaic") == [True] * 9 + [False] * 6

    average = recorder.initial["backbone.stem.conv.weight"].cpu()
    for step, weights in enumerate((row["stem"] for row in recorder.rows if row["stepped"]), start=1):
        decay = 0.9999 * (1 - math.exp(-step / (5 / 4)))
        average = decay * average + (1 - decay) * weights
    saved = torch.load(tmp_path / "epoch_5.pth", weights_only=True)
    torch.testing.assert_close(saved["state_dict"]["backbone.stem.conv.weight"], average)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU's sums are not repeatable")
def test_prefetching_across_epochs_gives_the_same_weights(tiny_config, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # so that the workers leave the number of threads alone
    weights, is_prefetching = [], []
    for workers in 0, 2:
        options = {"train_dataloader.num_workers": workers, "default_hooks.checkpoint.interval": 3, **NO_VALIDATION}
        cfg = tiny_config("rgbt", options, epochs=3, batch_size=5)  # 5, 5 and 2 pairs; the last epoch has no mosaic
        cfg.work_dir = str(tmp_path / str(workers))
        runner = PairRunner.from_cfg(cfg)
        weights.append(runner.train().state_dict())
        is_prefetching.append(not isinstance(runner.train_dataloader, torch.utils.data.DataLoader))
    assert is_prefetching == [False, True]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("pairs", [4129, 8956, 12025])
def test_the_papers_runs_keep_the_papers_recipe(pairs):
    cfg = load_config("yolov11_tard_sscf_flir")
    fitted, message = fit_optimizer(cfg.optim_wrapper, cfg.short_run, pairs, epochs=120, batch_size=10)
    assert message is None
    assert (fitted.optimizer.type, fitted.optimizer.lr, fitted.accumulative_counts) == ("AutoSGD", 0.01, 6)
    assert fitted.optimizer.weight_decay == pytest.approx(0.001 * 60 / 64)


def test_a_short_run_gets_adamw_unless_the_user_chose():
    cfg = load_config("yolov11_tard_sscf_flir")
    fitted, message = fit_optimizer(cfg.optim_wrapper, cfg.short_run, pair_count=300, epochs=100, batch_size=16)
    assert fitted.optimizer.type == "AdamW" and "468 steps" in message
    cfg = load_config("yolov11_tard_sscf_flir", options={"optim_wrapper.optimizer.lr": 0.02})
    fitted, message = fit_optimizer(cfg.optim_wrapper, cfg.short_run, pair_count=300, epochs=100, batch_size=16)
    assert (fitted.optimizer.type, fitted.optimizer.lr, message) == ("AutoSGD", 0.02, None)


@pytest.mark.parametrize("pairs, batches", [(300, 1), (4129, 6)])
def test_plus_keeps_its_optimizer_at_any_rate_and_length(pairs, batches):
    cfg = load_config("yolov11_plus_flir", options={"optim_wrapper.optimizer.lr": 0.02})
    fitted, _ = fit_optimizer(cfg.optim_wrapper, cfg.short_run, pairs, epochs=120, batch_size=10)
    assert (fitted.optimizer.type, fitted.optimizer.lr) == ("MuonAdamW", 0.02)
    assert fitted.get("accumulative_counts", 1) == batches


def test_plus_lowers_its_lr_when_pretrained_and_accepts_either_modality(tiny_config, checkpoint, night_set, tmp_path):
    last = train(tiny_config("plus", NO_VALIDATION, epochs=1, pretrained=checkpoint), tmp_path)
    groups = torch.load(last)["optimizer"]["param_groups"]
    assert [group["initial_lr"] for group in groups] == pytest.approx([0.0018] * 3)
    detect = PairInferencer(last)
    assert detect.spec.standalone_modalities == ["visible", "infrared"]
    pair = [night_set / side / "val/val_0000.png" for side in detect.spec.standalone_modalities]
    assert explain(detect, *pair, tmp_path) == [tmp_path / "realign.png"] == list(tmp_path.glob("realign.*"))


def test_a_plus_run_without_blanking_resumes_with_it_and_gains_it_from_a_config(tiny_config, tmp_path):
    without = tiny_config("plus", NO_VALIDATION, epochs=2)
    del without.model.data_preprocessor["blank"]
    last = train(without, tmp_path)
    assert PairInferencer(last, device="cpu").model.data_preprocessor.blank is None
    assert PairInferencer(last, "yolov11_plus_flir", device="cpu").model.data_preprocessor.blank is not None
    unbroken = torch.load(last, map_location="cpu")["state_dict"]
    last.unlink()
    resumed = train(tiny_config("plus", NO_VALIDATION, epochs=2), tmp_path, resume=True)
    torch.testing.assert_close(torch.load(resumed, map_location="cpu")["state_dict"], unbroken)


@pytest.mark.parametrize("native, expected", [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_gets_bf16_only_if_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_precision("auto", torch.device("cpu")) == expected


@pytest.mark.parametrize(
    "core_count, on_gpu, expected", [(1, True, 0), (8, True, 7), (64, True, 12), (2, False, 0), (32, False, 4)]
)
def test_the_default_worker_count_is_the_documented_one(core_count, on_gpu, expected):
    assert choose_worker_count(core_count, on_gpu) == expected


def test_threads_take_the_cores_that_workers_leave(monkeypatch):
    thread_counts = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("mmxspec.engine.machine._DEFAULT_THREADS", 8)
    monkeypatch.setattr("mmxspec.engine.machine.count_usable_cores", lambda: 10)
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    for worker_count in 0, 4, 999, 0:
        set_thread_count(worker_count)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    set_thread_count(0)
    assert thread_counts == [8, 6, 1, 8]


def test_tensorboard_through_mmengines_setting(tiny_config, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"visualizer.vis_backends": [dict(type="TensorboardVisBackend")]}
    train(tiny_config("rgbt", options, epochs=1), tmp_path)
    log = events.EventAccumulator(str(next(tmp_path.rglob("events.out.*")))).Reload()
    assert {"loss_cls", "coco/bbox_mAP"} <= set(log.Tags()["scalars"])
