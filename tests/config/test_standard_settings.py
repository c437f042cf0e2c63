"""MMEngine's and MMDetection's standard settings are obeyed, or rejected with their key."""

import inspect
import json
import logging
import math
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS as MMDET_MODELS
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS, VISBACKENDS
from mmengine.runner import Runner
from mmengine.visualization import LocalVisBackend

from mmxspec import apis
from mmxspec.datasets import pair_collate
from mmxspec.errors import InputError

NO_VALIDATION = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
TINY_FLAGS = "--epochs", 1, "--img-size", 64, "--batch-size", 6
BASE = '_base_ = "mmxspec::xspec/yolov11_rgbt_flir.py"\n'


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def build_runner(tiny_config):
    """Return a runner with its optimizer and schedulers built."""

    def build(options, variant="rgbt", **flags):
        runner = RUNNERS.build(tiny_config(variant, {"work_dir": "run", **options}, **flags))
        runner.build_training_components()
        return runner

    return build


def load(path):
    return torch.load(path, map_location="cpu")


def test_every_key_that_mmengine_reads_is_obeyed_or_rejected():
    from mmxspec.config.validation import TOP_LEVEL_KEYS

    keys = set(re.findall(r"\bcfg(?:\.get\(\s*|\[)'(\w+)'", inspect.getsource(Runner)))
    assert len(keys) > 30 and keys <= set(TOP_LEVEL_KEYS)


OBEYED_SETTINGS = {
    "auto_scale_lr": (
        dict(enable=True, base_batch_size=8),
        lambda r: r.optim_wrapper.optimizer.defaults["lr"] == 0.001,
    ),
    "custom_hooks": ([dict(type="EmptyCacheHook")], lambda r: "EmptyCacheHook" in r.get_hooks_info()),
    "default_hooks.ema": (None, lambda r: "EMA" not in r.get_hooks_info()),
    "default_hooks.checkpoint.type": ("CheckpointHook", lambda r: "SafeCheckpointHook" in r.get_hooks_info()),
    "default_scope": ("mmdet", lambda r: r.default_scope.scope_name == "mmdet"),
    "env_cfg.resource_limit": (2048, lambda r: r.cfg.env_cfg.resource_limit == 2048),
    "experiment_name": ("named", lambda r: r.experiment_name.startswith("named_")),
    "log_level": ("INFO", lambda r: r.logger.handlers[0].level == logging.INFO),
    "log_processor": (dict(window_size=7), lambda r: r.log_processor.window_size == 7),
    "optim_wrapper.type": ("OptimWrapper", lambda r: type(r.optim_wrapper).__name__ == "OptimWrapper"),
    "optim_wrapper.accumulative_counts": (2, lambda r: r.optim_wrapper._accumulative_counts == 2),
    "param_scheduler": (None, lambda r: r.optim_wrapper.get_lr()["lr"] == [0.002] * 3),
    "randomness.seed": (5, lambda r: r.seed == r.train_dataloader.sampler.seed == 5),
    "train_cfg": (dict(_delete_=True, by_epoch=True, max_epochs=7), lambda r: r.max_epochs == 7),
    "train_dataloader.drop_last": (True, lambda r: r.train_dataloader.drop_last),
    "train_dataloader.sampler.type": ("DefaultSampler", lambda r: next(iter(r.train_dataloader.sampler)).mosaic),
    "train_dataloader.dataset.metainfo.classes": (("car",), lambda r: r.detector.bbox_head.num_classes == 1),
    "val_cfg.fp16": (True, lambda r: r.val_loop.fp16),
    "val_dataloader.batch_size": (2, lambda r: r.val_dataloader.batch_size == 2),
    "val_evaluator.prefix": ("mine", lambda r: r.val_evaluator.metrics[0].prefix == "mine"),
    "work_dir": ("elsewhere", lambda r: Path(r.work_dir).name == "elsewhere"),
}


@pytest.mark.parametrize("key", OBEYED_SETTINGS)
def test_setting_is_obeyed(build_runner, key):
    value, is_obeyed = OBEYED_SETTINGS[key]
    assert is_obeyed(build_runner({key: value}, **({"epochs": None} if key == "train_cfg" else {})))


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(activation_checkpointing=["backbone"]), "activation_checkpointing is not supported"),
        (dict(efficient_conv_bn_eval=["backbone"]), "efficient_conv_bn_eval is not supported"),
        (dict(data_preprocessor=dict(type="PairDataPreprocessor")), "set model.data_preprocessor"),
        ({"train_cfg.type": "IterBasedTrainLoop"}, "training by iteration is not supported"),
        ({"default_hooks.checkpoint.by_epoch": False}, "by_epoch=False"),
        ({"default_hooks.checkpoint.rule": "highest"}, "rule=highest"),
        ({"default_hooks.checkpoint.save_best": "accuracy"}, "save_best=accuracy is not a metric"),
        ({"default_hooks.param_scheduler": None}, "needs a ParamSchedulerHook"),
        (dict(custom_hooks=[dict(type="EMAHook")]), "two EMA hooks"),
        ({"train_dataloader.dataset.ann_file": "train.json"}, "ann_file is not supported"),
        ({"train_dataloader.dataset.data_prefix.img": "images"}, "data_prefix is not supported"),
        ({"train_dataloader.dataset.filter_cfg.bbox_min_size": 2}, "unknown key .*filter_cfg.bbox_min_size"),
        ({"train_dataloader.dataset.filter_cfg.min_size": 1000}, "leaves no pair"),
        ({"model.bbox_head.num_classes": 2}, "unknown key model.bbox_head.num_classes"),
        ({"val_evaluator.classwise": True}, "unknown key val_evaluator.classwise"),
        ({"optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mul": 0.1}, "did you mean .*backbone.lr_mult"),
        ({"optim_wrapper.paramwise_cfg.custom_keys.bakcbone.lr_mult": 0.1}, "did you mean backbone"),
        ({"train_dataloader.dataset.classes": ["car"], "classes": None}, "set classes at the top level"),
    ],
)
def test_setting_is_rejected(tiny_config, options, message):
    with pytest.raises(InputError, match=message):
        cfg = tiny_config("rgbt", options)
        if "classes" in options:
            cfg.classes = ["person"]
            cfg.train_dataloader.dataset.classes = ["car"]
        apis.train(cfg, "run")


class ScheduleRecorder(Hook):
    def __init__(self):
        self.lrs, self.bn_momenta, self.stepped_iters = [], [], []

    def before_train_iter(self, runner, **_):
        self.lrs.append(runner.optim_wrapper.optimizer.param_groups[0]["lr"])

    def after_train_iter(self, runner, **_):
        self.bn_momenta.append(runner.model.backbone.stem.bn.momentum)
        if runner.model.backbone.stem.conv.weight.grad is None:
            self.stepped_iters.append(runner.iter)


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's kernels are not deterministic")
def test_param_scheduler_replaces_the_schedule_and_resumes_exactly(tiny_config):
    schedulers = [
        dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=4),
        dict(type="CosineAnnealingLR", T_max=3, by_epoch=True),
    ]
    options = {"param_scheduler": schedulers, "short_run": None, "optim_wrapper.nominal_batch_size": 8, **NO_VALIDATION}
    options |= {"work_dir": "run", "default_hooks.checkpoint.max_keep_ckpts": -1}
    runner, recorder = RUNNERS.build(tiny_config("rgbt", options, epochs=3)), ScheduleRecorder()
    runner.register_hook(recorder)
    runner.train()
    expected = [0.01 * min(0.1 + 0.3 * n, 1) * (1 + math.cos(math.pi * (n // 3) / 3)) / 2 for n in range(9)]
    assert recorder.lrs == pytest.approx(expected)
    assert recorder.bn_momenta == pytest.approx([1 / n for n in range(1, 10)])
    assert recorder.stepped_iters == [1, 2, 4, 5, 7, 8]

    resumed = apis.train(tiny_config("rgbt", options, epochs=3), "resumed", resume="run/epoch_1.pth")
    torch.testing.assert_close(load(resumed)["state_dict"], load("run/epoch_3.pth")["state_dict"], rtol=0, atol=0)
    with pytest.raises(InputError, match="param_scheduler depends on that"):
        apis.train(tiny_config("rgbt", options, epochs=3, batch_size=6), "other", resume="run/epoch_1.pth")


def test_a_single_scheduler_in_a_config_file_replaces_the_schedule(night_set):
    Path("cosine.py").write_text(BASE + 'param_scheduler = dict(type="CosineAnnealingLR", T_max=2)')
    apis.train(apis.load_config("cosine.py", data=night_set, epochs=2, img_size=64, options=NO_VALIDATION), "run")
    assert load("run/epoch_1.pth")["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.002 / 2)


@pytest.mark.parametrize("build", [RUNNERS.build, Runner.from_cfg])
def test_mmengines_runner_gives_the_score_of_the_command(run, trained_run, build):
    flags = "--data", trained_run.data, "--work-dir", "command", "--json"
    expected = json.loads(run("test", "yolov11_tard_sscf_flir", trained_run.checkpoint, *flags)[1])
    cfg = apis.load_config("yolov11_tard_sscf_llvip", data=trained_run.data)
    cfg.load_from, cfg.work_dir = str(trained_run.checkpoint), "runner"
    runner = build(cfg)
    assert expected["coco/bbox_mAP_50"] > 0.5 and runner.test() == runner.val() == expected
    with pytest.raises(InputError, match="cannot train"):
        runner.train()


def test_testing_after_training_scores_the_averaged_weights(trained_run, tiny_config):
    options = {"work_dir": "run", "default_hooks.ema.ramp_steps": 0.1}  # The average stays at the pretrained weights.
    options |= {"short_run.optimizer.lr": 0.1}
    flags = dict(data=trained_run.data, img_size=96, epochs=1, batch_size=16, pretrained=trained_run.checkpoint)
    runner = RUNNERS.build(tiny_config(options=options, **flags))
    runner.train()
    expected = json.loads(Path("run/metrics.json").read_text())
    assert expected["coco/bbox_mAP_50"] > 0.5 and runner.test() == pytest.approx(expected, abs=1e-3)


def test_sgd_with_the_papers_values_is_kept_in_a_short_run(build_runner):
    assert type(build_runner({}).optim_wrapper.optimizer) is torch.optim.AdamW
    optimizer = build_runner({"optim_wrapper.optimizer.type": "SGD"}).optim_wrapper.optimizer
    assert (type(optimizer), optimizer.defaults["lr"], optimizer.defaults["momentum"]) == (torch.optim.SGD, 0.01, 0.937)


@pytest.mark.parametrize("classes", [["person"], ["sign", "car"]])
def test_classes_of_the_config_survive_the_data_flag(night_set, classes):
    Path("subset.py").write_text(BASE.replace("flir", "llvip") + f"classes = {classes}")
    runner = RUNNERS.build(apis.load_config("subset.py", data=night_set, img_size=64))
    assert list(runner.train_dataloader.dataset.metainfo["classes"]) == classes
    assert runner.model.bbox_head.num_classes == len(classes)


def test_trained_test_cfg_holds_in_test_and_a_differing_config_is_named(run, trained_run):
    checkpoint = load(trained_run.checkpoint)
    checkpoint["config"]["model"]["test_cfg"]["max_per_img"] = 2
    torch.save(checkpoint, "model.pth")
    Path("mine.py").write_text(BASE.replace("rgbt", "tard_sscf") + "model = dict(test_cfg=dict(max_per_img=3))")
    shipped, override = "yolov11_tard_sscf_flir", ("--cfg-options", "model.test_cfg.max_per_img=1")
    for arguments, expected_count, message in (
        (["model.pth"], 2, ""),
        ([shipped, "model.pth"], 2, "max_per_img was 2, is 300 in the config; using the trained value"),
        ([shipped, "model.pth", *override], 1, "max_per_img was 2, is 1"),
        (["mine.py", "model.pth"], 3, "max_per_img was 2, is 3 in the config; using the config's value"),
    ):
        shutil.rmtree("out", ignore_errors=True)
        status, output, _ = run("test", *arguments, "--data", trained_run.data, "--work-dir", "out")
        assert status == 0 and message in output and ("max_per_img" in output) == bool(message)
        assert len(json.loads(Path("out/detections.json").read_text())) == 8 * expected_count


def test_profile_takes_a_run(run, checkpoint):
    expected = run("profile", "yolov11_tard_sscf_flir", "--img-size", 64, "--json")[1]
    assert run("profile", checkpoint.parent, "--json")[:2] == (0, expected)


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN's kernels are not deterministic")
def test_resume_with_load_from_continues_that_run_in_a_new_work_dir(tiny_config, checkpoint, capsys):
    options = dict(resume=True, load_from=str(checkpoint.with_name("epoch_1.pth")))
    last = apis.train(tiny_config(options=options), "new")
    assert "Resumed after epoch 1" in capsys.readouterr().out
    torch.testing.assert_close(load(last)["state_dict"], load(checkpoint)["state_dict"], rtol=0, atol=0)
    apis.train(tiny_config(options=options), "new")
    assert "Resumed after epoch 2" in capsys.readouterr().out, "a requeued command keeps its progress"


def test_resume_flag_takes_a_path_and_spares_another_run(run, checkpoint, night_set):
    command = "train", "yolov11_tard_sscf_flir", "--data", night_set, "--img-size", 64, "--batch-size", 4, "--epochs", 2
    assert "Resumed after epoch 2" in run(*command, "--resume", checkpoint, "--work-dir", "new")[1]
    other = load(checkpoint)
    other["runtime_info"]["history"][0]["loss_cls"] += 1
    Path("other").mkdir()
    torch.save(other, "other/epoch_2.pth")
    assert "does not continue" in run(*command, "--resume", checkpoint, "--work-dir", "other")[2]


@pytest.mark.parametrize(
    "key, value, named_key",
    [
        ("param_scheduler.type", "CosineAnnealingLR", None),
        ("param_scheduler.final_lr_factor", 0.1, None),
        ("default_hooks.ema.decay", 0.9, None),
        ("default_hooks.mosaic.last_epochs", 0, None),
        ("optim_wrapper.clip_grad.max_norm", 1, None),
        ("optim_wrapper.optimizer.type", "SGD", None),
        ("randomness.seed", 1, None),
        ("auto_scale_lr.enable", True, "auto_scale_lr"),
    ],
)
def test_resuming_with_another_recipe_is_rejected_with_the_key(tiny_config, checkpoint, key, value, named_key):
    with pytest.raises(InputError, match=f"cannot be resumed: {named_key or key} was"):
        apis.train(tiny_config(options={key: value}), checkpoint.parent, resume=True)


def test_resuming_accepts_settings_that_do_not_affect_the_weights(tiny_config, checkpoint):
    options = {"default_hooks.logger.interval": 1, "default_hooks.checkpoint.max_keep_ckpts": 5}
    options |= {"param_scheduler.warmup_epochs": 3, "custom_hooks": [dict(type="EmptyCacheHook")]}
    work_dir = shutil.copytree(checkpoint.parent, Path("run"))
    assert apis.train(tiny_config(options=options, batch_size=3), work_dir, resume=True).name == "epoch_2.pth"


@pytest.mark.parametrize(
    "settings, expected",
    [
        (dict(save_best="coco/bbox_mAP"), ["best_coco_bbox_mAP_epoch_2.pth"]),
        (dict(save_best="auto"), ["best_coco_bbox_mAP_epoch_2.pth"]),
        (dict(save_best="miss_rate/all"), ["best_miss_rate_all_epoch_3.pth"]),
        (dict(save_best="coco/bbox_mAP", rule="less"), ["best_coco_bbox_mAP_epoch_1.pth"]),
        (
            dict(save_best=["coco/bbox_mAP", "miss_rate/all"]),
            ["best_coco_bbox_mAP_epoch_2.pth", "best_miss_rate_all_epoch_3.pth"],
        ),
        (dict(save_best="coco/bbox_map"), "did you mean coco/bbox_mAP?"),
    ],
)
def test_save_best_keeps_the_right_epoch(tiny_config, settings, expected):
    options = {f"default_hooks.checkpoint.{key}": value for key, value in settings.items()}
    options |= {"work_dir": "run", "val_evaluator": [dict(type="PairCocoMetric"), dict(type="MissRateMetric")]}
    runner = RUNNERS.build(tiny_config("rgbt", options))
    runner.save_checkpoint = lambda directory, name, **_: Path(directory, name).touch()
    hook = runner.hooks[-1]
    hook.before_train(runner)

    def validate_epochs():
        for ap, miss_rate in (0.1, 60), (0.3, 90), (0.2, 40):
            runner.train_loop._epoch += 1
            hook.after_val_epoch(runner, {"coco/bbox_mAP": ap, "miss_rate/all": miss_rate})
            hook.before_train_epoch(runner)

    if isinstance(expected, str):
        with pytest.raises(InputError, match=re.escape(expected)):
            validate_epochs()
    else:
        validate_epochs()
        assert sorted(path.name for path in Path("run").glob("best*")) == expected


def test_filter_empty_gt_drops_pairs_without_boxes(build_runner, night_set):
    shutil.copytree(night_set, "data")
    label_files = sorted(Path("data").glob("visible/train/*.txt"))
    for file in label_files[:5]:
        file.write_text("")
    filter_cfg = dict(filter_empty_gt=True, min_size=32)
    runner = build_runner({"train_dataloader.dataset.filter_cfg": filter_cfg}, data="data")
    assert len(runner.train_dataloader.dataset) == sum(bool(file.read_text()) for file in label_files) > 0


def test_data_flag_keeps_a_separate_validation_set_and_moves_a_shared_one():
    for train_root, expected_val_root in ("old", "other"), ("other", None):
        roots = dict(train=train_root, val="other", test="other")
        lines = [f"{split}_dataloader = dict(dataset=dict(data_root={root!r}))" for split, root in roots.items()]
        Path("config.py").write_text(BASE + "\n".join(lines))
        cfg = apis.load_config("config.py", data="new")
        assert [cfg[f"{split}_dataloader"].dataset.get("data_root") for split in roots] == [
            None,
            expected_val_root,
            None,
        ]


def test_pairs_of_different_sizes_in_a_batch_are_rejected():
    with pytest.raises(InputError, match="end the pipeline with PairLetterbox"):
        pair_collate([dict(inputs=torch.zeros(4, size, size)) for size in (32, 64)])


def test_paramwise_cfg(build_runner):
    custom_keys = {
        "backbone": dict(lr_mult=0.1, decay_mult=2),
        "downsample4": dict(lr_mult=2),
        "absolute_pos_embed": {},
    }
    paramwise_cfg = dict(custom_keys=custom_keys, bias_lr_mult=3)
    runner = build_runner({"optim_wrapper.paramwise_cfg": paramwise_cfg}, "plus")
    groups = runner.optim_wrapper.optimizer.param_groups
    settings = {parameter: (g["initial_lr"], g["weight_decay"]) for g in groups for parameter in g["params"]}
    assert len(settings) == len(list(runner.model.parameters())) and len(groups) < 12
    for name, expected in {
        "backbone.stem.conv.weight": (0.0012, 0.1),
        "neck.downsample3.conv.weight": (0.012, 0.05),
        "neck.downsample3.bn.weight": (0.012, 0),
        "neck.downsample4.conv.weight": (0.024, 0.05),
        "neck.downsample4.bn.weight": (0.024, 0),
        "bbox_head.head_module.reg_preds.0.2.bias": (0.036, 0),
    }.items():
        assert settings[runner.model.get_parameter(name)] == pytest.approx(expected), name


@pytest.mark.parametrize(
    "variant, options, expected_lr",
    [
        ("plus", {}, 0.012 * 2),
        ("plus", dict(short_run=None), 0.012),  # 3 batches of 20 in a step, as many pairs as 6 of 10
        ("rgbt", {"short_run": None, "optim_wrapper.nominal_batch_size": None}, 0.01),  # The loss is a sum.
    ],
)
def test_auto_scale_lr_scales_once(build_runner, variant, options, expected_lr):
    runner = build_runner({"auto_scale_lr.enable": True, **options}, variant, batch_size=20)
    runner.scale_lr(runner.optim_wrapper, runner.auto_scale_lr)
    assert runner.optim_wrapper.optimizer.param_groups[0]["initial_lr"] == pytest.approx(expected_lr)


def test_amp_and_auto_scale_lr_flags(run, night_set):
    flags = "--amp", "--auto-scale-lr", "--cfg-options", *(f"{key}=None" for key in NO_VALIDATION)
    status, output, _ = run("train", "yolov11_rgbt_flir", "--data", night_set, "--work-dir", "run", *TINY_FLAGS, *flags)
    assert status == 0 and "float16" in output
    assert load("run/epoch_1.pth")["optimizer"]["param_groups"][0]["initial_lr"] == pytest.approx(0.002 * 6 / 10)


def test_dataset_wrappers_train_and_test(run, night_set):
    Path("wrapped.py").write_text(
        BASE.replace("rgbt", "plus")
        + "_train = _base_.train_dataloader.dataset\n"
        + "_repeated = dict(type='RepeatDataset', times=2, dataset=_train)\n"
        + "train_dataloader = dict(dataset=dict(_delete_=True, type='ConcatDataset', datasets=[_train, _repeated]))\n"
    )
    status, output, error = run("train", "wrapped.py", "--data", night_set, "--work-dir", "run", *TINY_FLAGS)
    assert status == 0 and "Training on 36 pairs of person, car, sign" in output, error
    assert "on the 5 pairs of the val split" in run("test", "run")[1]


def test_an_mmdet_module_needs_no_prefix_and_is_imported_from_the_working_directory(night_set):
    Path("configs").mkdir()
    Path("unprefixed_neck.py").write_text(
        "from mmdet.registry import MODELS\nfrom mmxspec.models import YOLO11PAFPN\n"
        "@MODELS.register_module()\nclass UnprefixedNeck(YOLO11PAFPN): pass\n"
    )
    Path("configs/mine.py").write_text(
        BASE + "custom_imports = dict(imports=['unprefixed_neck'])\nmodel = dict(neck=dict(type='UnprefixedNeck'))"
    )
    runner = RUNNERS.build(apis.load_config("configs/mine.py", data=night_set))
    assert type(runner.model.neck) is MMDET_MODELS.module_dict.pop("UnprefixedNeck")


def test_a_visualizer_backend_is_closed_once(tiny_config):
    closed = []

    @VISBACKENDS.register_module(force=True)
    class CountingBackend(LocalVisBackend):
        def close(self):
            closed.append(self)

    options = {"visualizer.vis_backends": [dict(type="CountingBackend")], **NO_VALIDATION}
    apis.train(tiny_config("rgbt", options, epochs=1), "run")
    assert len(closed) == 1
