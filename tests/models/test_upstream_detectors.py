"""MMDetection and MMYOLO detectors on image pairs."""

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from mmxspec_projects.gaff.fusion import GAFF

from mmxspec.apis import load_config
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.models import YOLO11Head
from mmxspec.structures import pad_targets
from mmxspec_core.utils.errors import ConfigError

RTMDET = "mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
YOLOV8 = "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py"


@pytest.fixture
def load_upstream_config(tmp_path):
    def load(stock_model, fusion="SumFusion", options=None):
        (tmp_path / "upstream.py").write_text(
            "_base_ = ['mmxspec::_base_/schedules/stock.py', 'mmxspec::_base_/datasets/flir.py', "
            f"'mmxspec::_base_/runtime.py']\nstock_model = {stock_model!r}\n"
            f"model = dict(backbone=dict(fusion=dict(type={fusion!r})))\n"
        )
        return load_config(tmp_path / "upstream.py", options=options)

    return load


@pytest.mark.parametrize("stock_model", [RTMDET, YOLOV8])
def test_fusion_losses_train_on_upstream_detector(load_upstream_config, batch, stock_model):
    cfg = load_upstream_config(stock_model, "GAFF")
    adapted = cfg.to_dict()
    adapt_upstream_model(cfg)
    assert cfg.to_dict() == adapted
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    instances = InstanceData(bboxes=torch.tensor([[8.0, 8, 40, 50]]), labels=torch.tensor([0]))
    samples = [DetDataSample(gt_instances=instances, metainfo=dict(img_shape=(64, 64))) for _ in range(3)]
    data = model.data_preprocessor(dict(inputs=batch["inputs"], data_samples=samples), training=True)
    losses = model(**data, mode="loss")

    model.backbone(data["inputs"])
    per_level = [GAFF.loss(fusion, pad_targets(samples), (64, 64)) for fusion in model.backbone.fusions]
    assert "loss_cls" in losses
    for name in "loss_mask", "loss_choice":
        torch.testing.assert_close(losses[name], sum(terms[name] for terms in per_level))
    assert torch.autograd.grad(losses["loss_mask"], model.backbone.fusions[0].visible_mask.weight)[0].any()


@pytest.mark.parametrize("key", ["train_dataloader.collate_fn.training", "test_dataloader.dataset.pipeline.1.centred"])
def test_setting_that_the_head_does_not_accept_raises(load_upstream_config, key):
    with pytest.raises(ConfigError, match=f"{key.rpartition('.')[2]}=True"):
        load_upstream_config(RTMDET, options={key: True})


def test_head_subclass_keeps_padded_targets_and_centered_padding():
    class CustomHead(YOLO11Head):
        pass

    cfg = load_config("yolov11_rgbt_flir")
    del cfg.train_dataloader.collate_fn["training"]
    cfg.model.bbox_head = dict(type=CustomHead, head_module=dict(type="CustomHeadModule"))
    adapt_upstream_model(cfg)
    assert cfg.train_dataloader.collate_fn.training
    assert "centred" not in cfg.test_dataloader.dataset.pipeline[1]
