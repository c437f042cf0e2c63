import math
from inspect import signature
from types import SimpleNamespace

import mmcv.ops
import numpy as np
import pytest
import torch
import torchvision
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmengine.config import ConfigDict
from mmengine.registry import MODELS
from mmyolo.models.dense_heads import YOLOv5Head

from mmxspec.apis import load_config
from mmxspec.models.task_modules.selection import get_input_geometry, select_detections
from mmxspec_core.inference.nms import apply_nms, apply_soft_nms
from mmxspec_core.inference.postprocessing import parse_test_cfg, postprocess_candidates, select_candidates
from mmxspec_core.utils.errors import ConfigError

NMS = dict(type="nms", iou_threshold=0.5)
TEST_CFG = dict(score_thr=0.05, nms_pre=500, multi_label=True, nms=NMS, max_per_img=400)
IMG_META = dict(ori_shape=(400, 600), scale_factor=(0.5, 0.25), pad_param=np.array([8, 8, 4, 4], np.float32))

# Every key that the heads of MMDetection and MMYOLO read from `test_cfg`, and that MMCV reads from its `nms`.
OBEYED_SETTINGS = [
    dict(score_thr=0.9),
    dict(nms_pre=40),
    dict(max_per_img=7),
    dict(multi_label=False),
    dict(min_bbox_size=90),
    dict(yolox_style=True, max_per_img=7),
    dict(nms=None),
    dict(nms=dict(iou_threshold=0.2)),
    dict(nms=NMS | dict(class_agnostic=True)),
    dict(nms=NMS | dict(offset=1)),
    dict(nms=NMS | dict(score_threshold=0.8)),
    dict(nms=NMS | dict(max_num=5)),
    dict(nms=NMS | dict(split_thr=10)),
]
SOFT_NMS_KEYS = {"iou_threshold", "sigma", "min_score", "method", "offset"}
REJECTED_KEYS = """
    chunked_size conf_thr corner_topk decode_with_angle distance_threshold fast_test filter_thr kernel
    local_maximum_kernel mask_thr mask_thr_binary nms_across_levels panoptic rcnn rpn scale_factor sigma
    subdivision_num_points subdivision_steps top_k topk iou_thr
""".split()  # noqa: SIM905


def generate_boxes(rng, count):
    """Return clusters of overlapping boxes inside the unpadded area of `IMG_META`."""
    centers = rng.uniform((50, 50), (250, 65), (12, 2))[rng.integers(12, size=count)] + rng.uniform(-6, 6, (count, 2))
    half_sizes = rng.uniform(5, 30, (count, 2))
    return np.hstack([centers - half_sizes, centers + half_sizes]).astype(np.float32)


@pytest.mark.parametrize("seed", range(30))
def test_nms_matches_torchvision(seed):
    rng = np.random.default_rng(seed)
    count = [0, 1, 127, 128, 129, 3000][seed % 6]
    bboxes, labels = generate_boxes(rng, count), rng.integers(rng.integers(1, 5), size=count)
    bboxes[5::50, 2:] = bboxes[5::50, :2]  # Empty boxes have no IoU.
    iou_threshold, max_count = float(rng.choice([0, 0.3, 0.7, 1])), int(rng.choice([1, 300, 5000]))
    scores, expected = torch.linspace(1, 0, count), []
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        kept = torchvision.ops.nms(torch.from_numpy(bboxes[indices]), scores[indices], iou_threshold)
        expected += indices[kept.numpy()].tolist()
    assert apply_nms(bboxes, labels, iou_threshold, max_count).tolist() == sorted(expected)[:max_count]


@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_soft_nms_matches_the_published_algorithm(method, seed):
    """Figure 2 of Bodla et al. (2017), with MMCV's `min_score`. mmcv-lite has no Soft-NMS op to compare with."""
    rng = np.random.default_rng(seed)
    bboxes, scores, labels = generate_boxes(rng, 80), rng.uniform(0.1, 1, 80).astype("f4"), rng.integers(2, size=80)
    ious = torchvision.ops.box_iou(*[torch.from_numpy(bboxes)] * 2).tolist()
    pending, expected = dict(enumerate(scores.tolist())), {}
    while pending:
        best = max(pending, key=pending.get)
        expected[best] = pending.pop(best)
        for index in pending:
            iou = ious[best][index] if labels[index] == labels[best] else 0
            if method == "gaussian":
                pending[index] *= math.exp(-(iou**2) / 0.4)
            elif iou >= 0.3:
                pending[index] *= 1 - iou if method == "linear" else 0
        pending = {index: score for index, score in pending.items() if score >= 0.05}
    kept, actual_scores = apply_soft_nms(bboxes, scores, labels, 0.3, 1000, method, 0.4, 0.05)
    assert kept.tolist() == list(expected) and len(kept) < 80
    np.testing.assert_allclose(actual_scores, list(expected.values()), rtol=1e-4)


def test_soft_nms_has_the_arguments_and_defaults_of_mmcv():
    config = parse_test_cfg(TEST_CFG | dict(nms=dict(type="soft_nms"))).nms
    parameters = signature(mmcv.ops.soft_nms).parameters
    assert parameters.keys() - {"boxes", "scores"} == SOFT_NMS_KEYS
    assert all(getattr(config, key) == parameters[key].default for key in SOFT_NMS_KEYS)


def predict_with_mmyolo(bboxes, logits, test_cfg):
    count, class_count = logits.shape
    head = SimpleNamespace(
        num_classes=class_count,
        num_base_priors=1,
        featmap_sizes=[torch.Size([1, count])],
        featmap_strides=[1],
        mlvl_priors=[torch.zeros(count, 2)],
        bbox_coder=SimpleNamespace(decode=lambda priors, predictions, strides: predictions),
        _bbox_post_process=lambda **arguments: BaseDenseHead._bbox_post_process(None, **arguments),
    )
    outputs = [logits.T[None, :, None]], [bboxes.T[None, :, None].clone()]
    return YOLOv5Head.predict_by_feat(head, *outputs, batch_img_metas=[IMG_META], cfg=ConfigDict(test_cfg))[0]


@pytest.mark.parametrize("setting", [{}, *OBEYED_SETTINGS], ids=str)
def test_setting_is_applied_as_in_mmyolo(setting):
    bboxes, logits = torch.from_numpy(generate_boxes(np.random.default_rng(0), 300)), torch.randn(300, 3)
    expected = predict_with_mmyolo(bboxes, logits, TEST_CFG | setting)
    config, scores = parse_test_cfg(TEST_CFG | setting), logits.sigmoid()
    candidates = select_candidates(bboxes.numpy(), scores.numpy(), config)
    from_numpy = postprocess_candidates(candidates, config, get_input_geometry(IMG_META))
    for actual in from_numpy, select_detections(bboxes, scores, config, IMG_META):
        assert actual.labels.tolist() == expected.labels.tolist() != []
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-6)
        np.testing.assert_allclose(actual.bboxes, expected.bboxes, atol=1e-3)


@pytest.mark.parametrize("key", REJECTED_KEYS)
def test_key_of_another_head_is_rejected(key):
    with pytest.raises(ConfigError, match=f"test_cfg.{key} is not a supported key"):
        parse_test_cfg(TEST_CFG | {key: 1})


@pytest.mark.parametrize(
    "setting, message",
    [
        (dict(score_thrr=0.1), "did you mean score_thr?"),
        (dict(class_agnostic=True), "did you mean model.test_cfg.nms.class_agnostic?"),
        (dict(soft_nms=True), "nms.type='soft_nms'"),
        (dict(score_thr=25), "score_thr"),
        (dict(score_thr=math.nan), "score_thr"),
        (dict(max_per_img=-2), "max_per_img"),
        (dict(nms=dict(type="nms")), "iou_threshold"),
        (dict(nms=dict(iou_treshold=0.5)), "did you mean iou_threshold?"),
        (dict(nms=NMS | dict(sigma=0.5)), "nms.sigma is not a supported key"),
        (dict(nms=NMS | dict(type="nms_rotated")), "expected one of nms, soft_nms"),
        (dict(nms=dict(type="soft_nms", method="cubic")), "cubic"),
    ],
)
def test_invalid_setting_is_rejected(setting, message):
    with pytest.raises(ConfigError) as error:
        parse_test_cfg(TEST_CFG | setting)
    assert message in str(error.value)


def test_head_rejects_a_mistyped_key_when_it_is_built():
    model = load_config("yolov11_rgbt_flir").model
    model.test_cfg.score_thrr = 0.1
    with pytest.raises(ConfigError, match="did you mean score_thr"):
        MODELS.build(model)
