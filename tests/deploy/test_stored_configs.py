import sys
from collections import OrderedDict
from functools import reduce
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.registry import MODELS

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint, write_checkpoint
from mmxspec.config.loading import list_shipped_configs
from mmxspec.config.resolution import resolve_config
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.deploy.sanitizing import sanitize_config
from mmxspec_core.utils.errors import InputError

CONFIG = "yolov11_tard_sscf_flir"
PROJECT_CONFIGS = [
    name for name, path in list_shipped_configs().items() if path.parent.name == "configs" and name.endswith("_flir")
]


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that importing the module `planted` or `PackPair` would create."""
    monkeypatch.chdir(tmp_path)
    for name in "planted", "PackPair":
        Path(f"{name}.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path / "imported"


@pytest.mark.parametrize(
    "key_path, value, is_rejected",
    [
        ("custom_imports", dict(imports=["planted"]), False),
        ("default_scope", "planted", False),
        ("model.backbone.init_cfg", dict(type="planted.Init"), False),
        ("model.neck.type", "planted.Neck", True),
        ("model.neck._scope_", "planted", True),
        ("model.test_cfg.nms.type", "__import__('planted')", True),
        ("model.neck", dict(type="mmdet.KnowledgeDistillationSingleStageDetector", teacher_config="planted.py"), True),
        ("test_dataloader.dataset.pipeline", [{}, dict(type="planted.Transform")], True),
    ],
)
def test_stored_config_imports_nothing(run, checkpoint, night_set, marker, key_path, value, is_rejected):
    Path("PackPair.py").unlink()
    content = read_checkpoint(checkpoint)
    *parents, key = key_path.split(".")
    reduce(dict.get, parents, content["config"])[key] = value
    content["meta"].update(cfg="import planted", config="import planted")
    torch.save(content, "model.pth")
    pair = [night_set / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    assert run("test", CONFIG, "model.pth", "--data", night_set, "--work-dir", "out")[0] == 0
    status, _, error = run("predict", "model.pth", *pair)
    assert (status, "--config" in error) == (is_rejected, is_rejected)
    assert run("predict", "model.pth", *pair, "--config", CONFIG)[0] == 0
    assert not marker.exists()


@pytest.mark.parametrize(
    "config",
    [
        dict(type="mmdet.ResNet", plugins=[dict(cfg=dict(type="planted.Plugin"))]),
        dict(type="mmdet.ResNet", norm_cfg=[("type", "planted.Norm")]),
        dict(type="mmdet.SingleRoIExtractor", roi_layer=dict(type="get_compiler_version")),
        dict(type="mmdet.planted.Backbone"),
        dict(type="ExportedDetector", path="model.onnx"),
        dict(type="PairDetector", neck=dict(type="PackPair")),
        dict(type=["PairDetector"]),
    ],
)
def test_undeclared_type_is_rejected(marker, config):
    with pytest.raises(InputError, match=r"model\.pth: names .* --config"):
        sanitize_config(config, "model.pth")
    assert not marker.exists()


@pytest.mark.parametrize("backbone_type", ["mmdet.ResNet", "mmdet.SwinTransformer"])
def test_pretrained_weights_are_not_requested(backbone_type):
    config = dict(type=backbone_type, pretrained="weights.pth", init_cfg=dict(type="Pretrained", checkpoint="a.pth"))
    assert sanitize_config(config, "model.pth") == dict(type=backbone_type, pretrained=None)


def test_pickled_dict_cannot_hide_its_content(checkpoint, tmp_path):
    content = read_checkpoint(checkpoint)
    loss = dict(type="os.mkdir", path=str(tmp_path / "created"))
    head = OrderedDict(content["config"]["model"]["bbox_head"], loss_cls=loss)
    head.values = set
    content["config"]["model"]["bbox_head"] = head
    torch.save(content, tmp_path / "model.pth")
    with pytest.raises(InputError, match=r"names os.mkdir"):
        apis.PairInferencer(tmp_path / "model.pth")
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("name", PROJECT_CONFIGS)
def test_shipped_project_is_safe(name):
    model = apis.load_config(name).to_dict()["model"]
    assert sanitize_config(model, name)["type"] == model["type"]


def test_faster_rcnn_predicts_without_config(checkpoint, night_set, tmp_path):
    options = {"model.backbone.backbone.depth": 18, "model.neck.in_channels": [64, 128, 256, 512]}
    options |= {"model.test_cfg.rpn.max_per_img": 10}
    cfg = apis.load_config("faster_rcnn_r50_flir", data=night_set, img_size=64, options=options)
    resolve_config(cfg)
    content = read_checkpoint(checkpoint)
    content.update(config=cfg.to_dict(), state_dict=MODELS.build(cfg.model).state_dict())
    write_checkpoint(content, tmp_path / "model.pth")
    pair = [night_set / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    (detections,) = apis.PairInferencer(tmp_path / "model.pth")(*pair, score_thr=0.01)["predictions"]
    assert detections["scores"]


def test_shipped_projects_are_imported_on_demand(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("mmxspec_projects.")]:
        monkeypatch.delitem(sys.modules, name)
    other_classes = {
        name: cls for name, cls in MODELS.module_dict.items() if not cls.__module__.startswith("mmxspec_projects.")
    }
    monkeypatch.setattr(MODELS, "_module_dict", other_classes)
    assert "GAFF" not in MODELS.module_dict
    sanitize_config(dict(type="GAFF"), "model.pth")
    assert {"GAFF", "CSSA", "CFTFusion", "ICAFusion"} <= MODELS.module_dict.keys()


def test_stored_timm_name_is_not_looked_up(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    cfg = Config(dict(model=sanitize_config(dict(backbone=dict(type="TimmBackbone", model_name=str(tmp_path))), "x")))
    adapt_upstream_model(cfg)
    with pytest.raises(InputError, match="not in timm's registry"):
        MODELS.build(cfg.model.backbone)
