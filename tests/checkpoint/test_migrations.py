"""Format-1 configs that the stored fixtures do not cover."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
from mmengine.config import Config
from mmxspec_projects.gaff.fusion import GAFF

from mmxspec.checkpoint.migrations.config import upgrade_config
from mmxspec.checkpoint.resuming import describe_changes
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec_core.inference.export_format import parse_export_metadata


def build_format_1_config(backbone, fusion="SumFusion"):
    model = dict(
        type="mmdet.RetinaNet",
        data_preprocessor=dict(type="PairDataPreprocessor"),
        backbone=dict(type="TwoStreamBackbone", backbone=backbone, fusion=dict(type=fusion)),
    )
    return dict(model=model, default_hooks=dict(param_scheduler=dict(type="YOLO11ScheduleHook")))


def adapt_config(config):
    cfg = Config(deepcopy(config))
    adapt_upstream_model(cfg)
    return cfg.to_dict()


@pytest.mark.parametrize("source", ["torchvision://resnet18", "weights.pth"])
def test_pretrained_backbone_keeps_the_normalization_it_was_trained_with(source):
    config = build_format_1_config(dict(type="mmdet.ResNet", init_cfg=dict(type="Pretrained", checkpoint=source)))
    upgrade_config(config)
    assert adapt_config(config)["model"]["data_preprocessor"] == dict(type="PairDataPreprocessor", bgr_to_rgb=False)


def test_upstream_detector_with_a_fusion_loss_resumes():
    stored = build_format_1_config(dict(type="mmdet.ResNet"), fusion=GAFF.__name__)
    upgrade_config(stored)
    current = adapt_config(stored)
    assert current["model"]["type"] == "FusionLossDetector"
    assert describe_changes(dict(config=stored, data=None), dict(config=current, data=None)) == ""


def test_ignored_test_cfg_keys_are_dropped_from_checkpoints_and_exports():
    expected = dict(score_thr=0.1, nms_pre=50, max_per_img=9, nms=dict(type="nms", iou_threshold=0.6))
    stored = expected | dict(class_agnostic=True, score_thrr=0.5, nms=dict(type="nms", iou_threshold=0.6, sigma=1))
    config = build_format_1_config({}) | dict(model=dict(type="PairDetector", test_cfg=stored))
    upgrade_config(config)
    assert config["model"]["test_cfg"] == expected

    metadata = dict(format_version=1, classes=["person"], img_size=64, precision="fp32", dynamic_batch=False)
    text = json.dumps(metadata | dict(thermal_range="auto", homography=None, test_cfg=stored))
    assert parse_export_metadata(text, Path("model.onnx")).test_cfg == expected
