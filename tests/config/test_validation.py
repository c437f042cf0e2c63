import pytest

from mmxspec.apis import load_config, profile
from mmxspec.errors import InputError
from mmxspec.models import YOLO11PAFPN


@pytest.mark.parametrize(
    "key, nearest_key",
    [
        ("img_sise", "img_size"),
        ("optim_wraper.optimizer.lr", "optim_wrapper.optimizer.lr"),
        ("optim_wrapper.optimizer.weight_decy", "optim_wrapper.optimizer.weight_decay"),
        ("optim_wrapper.paramwise_cfg.custom_key", "optim_wrapper.paramwise_cfg.custom_keys"),
        ("model.test_cfg.score_thrr", "model.test_cfg.score_thr"),
        ("model.loss_mi.loss_wieght", "model.loss_mi.loss_weight"),
        ("model.test_cfgg.score_thr", "model.test_cfg"),
        ("train_cfg.max_epoch", "train_cfg.max_epochs"),
        ("train_dataloader.num_worker", "train_dataloader.num_workers"),
        ("train_dataloader.dataset.pipeline.3.probb", "train_dataloader.dataset.pipeline.3.prob"),
        ("default_hooks.checkpiont.interval", "checkpoint"),
        ("default_hooks.checkpoint.max_keep_ckpt", "default_hooks.checkpoint.max_keep_ckpts"),
        ("env_cfg.cudnn_benchmarks", "env_cfg.cudnn_benchmark"),
        ("param_scheduler.warmup_epoch", "param_scheduler.warmup_epochs"),
    ],
)
def test_a_mistyped_option_is_rejected_with_the_nearest_key(key, nearest_key):
    with pytest.raises(InputError) as error:
        load_config("yolov11_tard_sscf_flir", options={key: 1})
    assert str(error.value).endswith(f"did you mean {nearest_key}?")


def test_valid_keys_that_the_config_lacks_pass():
    options = {"find_unused_parameters": True, "train_dataloader.prefetch_factor": 4, "train_cfg.val_begin": 3}
    options |= {"model.test_cfg.min_bbox_size": 2, "model.neck.reduction": 2, "randomness.deterministic": True}
    options |= {"optim_wrapper.optimizer.dampening": 0, "default_hooks.logger.priority": "LOW"}
    assert load_config("yolov11_tard_sscf_flir", options=options).train_cfg.val_begin == 3


def test_a_config_file_may_define_variables_but_not_mistype_a_key(tmp_path):
    path, base = tmp_path / "mine.py", '_base_ = "mmxspec::xspec/yolov11_rgbt_flir.py"\n'
    names = "img_scale", "max_epochs", "class_name", "num_classes", "val_dataloader_night", "train_pipeline", "base_lr"
    path.write_text(base + "".join(f"{name} = 1\n" for name in names))
    assert load_config(path).img_scale == 1
    path.write_text(base + "img_sise = 320")
    with pytest.raises(InputError, match=r"mine.py: unknown key img_sise; did you mean img_size\?"):
        load_config(path)


def test_text_in_place_of_a_number_is_rejected():
    with pytest.raises(InputError, match=r"optimizer.lr='fast': expected a value of type float"):
        load_config("yolov11_plus_flir", options={"optim_wrapper.optimizer.lr": "fast"})


def test_a_bug_in_mmxspec_is_not_reported_as_a_config_error(monkeypatch):
    with pytest.raises(InputError, match=r"yolov11_rgbt_flir.py: .*unexpected keyword argument 'color'"):
        profile(load_config("yolov11_rgbt_flir", options={"model.bbox_head.loss_cls.color": 1}))
    monkeypatch.setattr(f"{YOLO11PAFPN.__module__}.C3k2", None)
    with pytest.raises(TypeError, match="not callable"):
        profile(load_config("yolov11_rgbt_flir"))
