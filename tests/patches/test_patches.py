import pytest
import torch
import torchvision
from mmcv import ops
from mmcv.utils.ext_loader import check_ops_exist
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss
from mmengine.config import Config
from mmengine.registry import MODELS
from mmengine.utils.dl_utils import mmcv_full_available


def test_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    scores = torch.tensor([0.5, 0.9, 0.7])
    assert ops.nms(boxes, scores, 0.5)[1].tolist() == [1, 2]
    # The first two overlap by 81/119, or by 100/142 when both ends count as pixels.
    assert ops.nms(boxes, scores, 0.69)[1].tolist() == [1, 2, 0]
    assert ops.nms(boxes, scores, 0.69, offset=1)[1].tolist() == [1, 2]


def assert_same_with_gradients(actual, expected, source):
    torch.testing.assert_close(actual, expected)
    weights = torch.rand_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(output, source, weights) for output in (actual, expected)))


def test_roi_align():
    features, rois = torch.rand(2, 3, 12, 12, requires_grad=True), torch.tensor([[0.0, 1, 2, 15, 20], [1, 3, 3, 9, 9]])
    expected = torchvision.ops.roi_align(features, rois, (3, 4), 0.5, 2, aligned=True)
    assert_same_with_gradients(ops.RoIAlign((3, 4), 0.5, 2)(features, rois), expected, features)


def test_focal_loss():
    logits, labels = torch.randn(5, 3, requires_grad=True), torch.tensor([0, 2, 3, 1, 3])
    expected = py_sigmoid_focal_loss(logits, torch.nn.functional.one_hot(labels)[:, :3], reduction="none")
    assert_same_with_gradients(ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, "none"), expected, logits)


def test_missing_op_error_names_the_op():
    with pytest.raises(NotImplementedError, match="bbox_overlaps needs compiled mmcv"):
        ops.bbox_overlaps(torch.rand(2, 4), torch.rand(2, 4))


def test_upstream_config_accepts_mmxspec_modules(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "_base_ = 'mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py'\n"
        "custom_imports = dict(imports=['mmxspec'])\n"
        "model = dict(\n"
        "    data_preprocessor=dict(_delete_=True, type='TARDDataPreprocessor'),\n"
        "    backbone=dict(_delete_=True, type='YOLO11Backbone'),\n"
        "    neck=dict(_delete_=True, type='SSCF'),\n"
        ")\n"
    )
    model = MODELS.build(Config.fromfile(path).model).eval()
    cls_scores, _ = model(**model.data_preprocessor({"inputs": torch.zeros(1, 4, 64, 64, dtype=torch.uint8)}))
    assert [tuple(level.shape) for level in cls_scores] == [(1, 80, 8, 8), (1, 80, 4, 4), (1, 80, 2, 2)]


def test_a_config_inherits_a_shipped_one(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("_base_ = 'mmxspec::xspec/yolov11_ir_llvip.py'\nmodel = dict(arch='s')\n")
    assert MODELS.build(Config.fromfile(path).model).backbone.stem.conv.weight.shape == (32, 1, 3, 3)


def test_compiled_mmcv_ops_are_reported_as_absent():
    assert (mmcv_full_available(), check_ops_exist()) == (False, False)


def test_soft_nms_decays_the_score_of_an_overlapping_box():
    boxes, scores = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]), torch.tensor([0.5, 0.9, 0.7])
    detections, indices = ops.batched_nms(boxes, scores, torch.zeros(3), dict(type="soft_nms", iou_threshold=0.5))
    assert indices.tolist() == [1, 2, 0]
    assert detections[:, 4].tolist() == pytest.approx([0.9, 0.7, 0.5 * (1 - 81 / 119)])
