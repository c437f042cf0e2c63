from copy import deepcopy

import pytest
import torch
from mmcv.cnn import ConvModule
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from mmyolo.models.task_modules.assigners import BatchTaskAlignedAssigner

from mmxspec.apis import load_config, profile
from mmxspec.models import YOLO11Assigner
from mmxspec.models.layers.conv import ConvBlock

DETECTION = {"loss_cls", "loss_bbox", "loss_dfl"}
TABLE_2 = {  # channels, TARD, SSCF, extra losses
    "rgb": (3, False, False, set()),
    "ir": (1, False, False, set()),
    "rgbt": (4, False, False, set()),
    "tard": (4, True, False, set()),
    "sscf": (4, False, True, set()),
    "tard_sscf_plain": (4, True, True, set()),
    "tard_sscf_mi": (4, True, True, {"loss_mi"}),
    "tard_sscf_cons": (4, True, True, {"loss_consistency"}),
    "tard_sscf": (4, True, True, {"loss_mi", "loss_consistency"}),
}


def compute_losses(model, batch):
    return model(**model.data_preprocessor(batch, training=True), mode="loss")


@pytest.mark.parametrize("variant", TABLE_2)
def test_each_row_of_table_2_has_its_modules_and_losses(build_model, batch, variant):
    channels, tard, sscf, extra = TABLE_2[variant]
    model = build_model(variant)
    assert model.backbone.stem.in_channels == channels
    assert (hasattr(model.data_preprocessor, "tard"), hasattr(model.neck, "fuse")) == (tard, sscf)
    losses = compute_losses(model, batch)
    assert losses.keys() == DETECTION | extra
    assert all(0 < loss < torch.inf for loss in losses.values())


@pytest.mark.parametrize("dataset, classes", [("flir", 3), ("kaist", 1), ("llvip", 1)])
def test_configs_have_the_papers_schedule(dataset, classes):
    for variant in TABLE_2:
        cfg = load_config(f"yolov11_{variant}_{dataset}")
        sgd = cfg.optim_wrapper.optimizer
        assert (sgd.type, sgd.lr, sgd.weight_decay) == ("AutoSGD", 0.01, 0.001)
        assert (cfg.train_dataloader.batch_size, cfg.train_cfg.max_epochs, cfg.img_size) == (10, 120, 640)
        assert cfg.model.bbox_head.head_module.num_classes == classes


def test_sizes_are_within_the_papers_table_5():
    baseline, plain, full = (
        profile(load_config(f"yolov11_{variant}_flir")) for variant in ("rgbt", "tard_sscf_plain", "tard_sscf")
    )
    assert round(baseline["params"] / 1e6, 3) == 2.583
    assert baseline["gmacs"] == pytest.approx(3.172, rel=0.02)
    assert full == plain, "the losses cost nothing at inference"
    for model in full, profile(load_config("yolov11_plus_flir")):
        assert model["params"] <= 3.055e6 and model["gmacs"] <= 4.539
    assert full["gmacs"] > profile(load_config("yolov11_sscf_flir"))["gmacs"] + 0.1, "TARD is counted"


@pytest.mark.parametrize("variant, channel_indices", [("rgb", [0, 1, 2]), ("ir", [3]), ("rgbt", [0, 1, 2, 3])])
def test_modality_selects_channels(build_model, batch, variant, channel_indices):
    inputs = build_model(variant).data_preprocessor(batch)["inputs"]
    torch.testing.assert_close(inputs, batch["inputs"][:, channel_indices] / 255)


def test_full_method_equals_baseline_at_initialization(build_model, batch):
    baseline, full = build_model("rgbt"), build_model("tard_sscf")
    full.init_weights()
    assert not full.load_state_dict(baseline.state_dict(), strict=False).unexpected_keys
    torch.testing.assert_close(full.forward_pairs(batch["inputs"]), baseline.forward_pairs(batch["inputs"]))


@pytest.mark.parametrize("on", ["probabilities", "features"])
def test_every_loss_scales_with_batch_size(build_model, batch, on):
    model = build_model("tard_sscf", **{"model.loss_consistency.on": on})
    for branch in model.bbox_head.head_module.reg_preds:  # boxes good enough to lift the target scores above 1
        branch[-1].bias.data = -0.5 * torch.arange(16.0).repeat(4)
    doubled_batch = dict(
        inputs=batch["inputs"].repeat(2, 1, 1, 1),
        data_samples={key: torch.cat([value, value]) for key, value in batch["data_samples"].items()},
    )
    single, double = compute_losses(model, batch), compute_losses(model, doubled_batch)
    single["loss_mi"] += 3 * 0.7 * torch.tensor(2.0).log()  # Every key now occurs twice.
    torch.testing.assert_close(double, {name: 2 * loss for name, loss in single.items()}, rtol=1e-3, atol=1e-7)


def test_ignore_regions_are_not_background(build_model, batch):
    head = build_model("rgbt").bbox_head
    cls_scores = [torch.zeros(3, 3, side, side, requires_grad=True) for side in (8, 4, 2)]
    bbox_dist_preds = [torch.zeros(3, 64, side, side) for side in (8, 4, 2)]
    targets = {**batch["data_samples"], "ignored": torch.tensor([[[0.0, 0, 64, 64]], [[0] * 4], [[0, 0, 32, 64]]])}
    head.loss_terms(cls_scores, bbox_dist_preds, targets)[0]["loss_cls"].backward()
    trained = cls_scores[0].grad.any(dim=1)
    assert 0 < trained[0].sum() <= 20, "only the assigned points inside an ignore region"
    assert trained[1].all()
    assert not trained[2, :, :4].any() and trained[2, :, 4:].all()


def test_a_box_between_grid_points_is_still_assigned():
    priors = torch.cartesian_prod(torch.arange(4.0, 64, 8), torch.arange(4.0, 64, 8))
    predicted = torch.cat([priors - 8, priors + 8], dim=1)[None]
    box = torch.tensor([[[21.0, 21, 27, 27]]])
    arguments = predicted, torch.full((1, 64, 1), 0.5), priors, torch.zeros(1, 1, 1), box, torch.ones(1, 1, 1)
    assert YOLO11Assigner(1)(*arguments)["fg_mask_pre_prior"].sum() == 4
    assert YOLO11Assigner(1, min_side=0)(*arguments)["fg_mask_pre_prior"].sum() == 0


def test_data_samples_and_padded_targets_give_equal_losses(build_model, batch):
    model, targets = build_model("tard_sscf"), batch["data_samples"]
    samples = [
        DetDataSample(gt_instances=InstanceData(bboxes=boxes[:count], labels=labels[:count]))
        for boxes, labels, count in zip(targets["boxes"], targets["labels"], (2, 1, 0), strict=True)
    ]
    upstream = dict(inputs=list(batch["inputs"]), data_samples=samples)
    torch.testing.assert_close(compute_losses(model, upstream), compute_losses(model, batch))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_black_batch_without_boxes_trains(build_model, dtype):
    model = build_model("tard_sscf")
    targets = dict(boxes=torch.zeros(1, 0, 4), labels=torch.zeros(1, 0).long(), ignored=torch.zeros(1, 0, 4))
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        losses = compute_losses(model, dict(inputs=torch.zeros(1, 4, 64, 64, dtype=torch.uint8), data_samples=targets))
    assert all(loss.dtype == torch.float32 for loss in losses.values())
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-12), (torch.bfloat16, 0.02)])
def test_conv_block_gradients_match_conv_module(dtype, tolerance):
    recomputing = ConvBlock(3, 8, 3).to(torch.promote_types(dtype, torch.float32))
    recomputing.bn.weight.data.uniform_(-1, 1)
    recomputing.bn.bias.data.normal_()
    upstream, images, results = deepcopy(recomputing), torch.randn(4, 3, 9, 7).to(recomputing.conv.weight), []
    for block, forward in (recomputing, ConvBlock.forward), (upstream, ConvModule.forward):
        x = images.clone(memory_format=torch.channels_last).requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            y = forward(block, x)
        y.square().mean().backward()
        results.append([y, x.grad, [weight.grad for weight in block.parameters()], block.state_dict()])
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance / 20)


@pytest.mark.parametrize("seed", range(5))
def test_the_assigner_agrees_with_mmyolos_on_crowded_boxes(seed):
    torch.manual_seed(seed)
    priors = torch.cartesian_prod(torch.arange(4.0, 96, 8), torch.arange(4.0, 96, 8))
    corners = torch.rand(3, 9, 2) * 50
    pad_bbox_flag = (torch.rand(3, 9, 1) < 0.8).float()
    boxes = torch.cat([corners, corners + 20 + torch.rand(3, 9, 2) * 25], dim=-1) * pad_bbox_flag
    predicted = torch.cat([priors - 8 - 12 * torch.rand(3, 144, 2), priors + 8 + 12 * torch.rand(3, 144, 2)], dim=-1)
    arguments = predicted, torch.rand(3, 144, 4), priors, torch.randint(4, (3, 9, 1)), boxes, pad_bbox_flag
    actual = YOLO11Assigner(4)(*arguments)
    upstream = BatchTaskAlignedAssigner(4, topk=10, alpha=0.5, beta=6.0, eps=1e-9, use_ciou=True)(*arguments)
    torch.testing.assert_close(actual["assigned_scores"], upstream["assigned_scores"])
    scored = upstream["assigned_scores"].any(dim=-1)
    assert scored.sum() > 50 and torch.equal(actual["assigned_bboxes"][scored], upstream["assigned_bboxes"][scored])
