"""MMDetection, MMYOLO and timm backbones in a `PairDetector`, from a config alone."""

import socket
from copy import deepcopy

import pytest
import timm
import torch
import torchvision
from mmengine.registry import MODELS

from mmxspec.apis import load_config
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.models import TARDDataPreprocessor, TimmBackbone
from mmxspec.models.backbones.builder import build_backbone
from mmxspec_core.utils.errors import ConfigError

RESNET = dict(type="mmdet.ResNet", depth=18, base_channels=8)
SWIN = dict(type="mmdet.SwinTransformer", embed_dims=8, depths=(1, 2, 1, 1), num_heads=(1, 1, 2, 2))
FOCUS = dict(type="mmdet.CSPDarknet", widen_factor=0.125, deepen_factor=0.33)
REPVGG = dict(type="mmyolo.YOLOv6EfficientRep", widen_factor=0.125, deepen_factor=0.2)
CSPNEXT = dict(type="mmyolo.CSPNeXt", widen_factor=0.125, deepen_factor=0.33)
TIMM = dict(type="TimmBackbone", model_name="mobilenetv3_small_050")
TIMM_SWIN = dict(
    type="TimmBackbone",
    model_name="swin_tiny_patch4_window7_224",
    model_args=dict(img_size=64, embed_dim=12, depths=(1, 1, 1, 1)),
)
YOLO11 = dict(type="YOLO11Backbone")
IMAGENET = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)


def load_with_backbone(backbone, variant="tard_sscf", **preprocessor):
    options = {f"model.data_preprocessor.{key}": value for key, value in preprocessor.items()}
    return load_config(
        f"yolov11_{variant}_flir", options={"model.backbone": dict(_delete_=True, **backbone), **options}
    )


def make_two_streams(backbone):
    return dict(type="TwoStreamBackbone", backbone=backbone, fusion=dict(type="ConcatFusion"))


def train_one_step(model, batch):
    losses = model.train()(**model.data_preprocessor(batch, training=True), mode="loss")
    sum(losses.values()).backward()
    return losses


def normalize_rgb(pairs):
    """torchvision's preprocessing of the visible image."""
    return torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pairs[:, [2, 1, 0]] / 255)


@pytest.mark.parametrize(
    "backbone, modality",
    [
        *((backbone, "rgbt") for backbone in (RESNET, FOCUS, REPVGG, TIMM, TIMM_SWIN)),
        *((make_two_streams(backbone), "rgbt") for backbone in (SWIN, TIMM, REPVGG)),
        (CSPNEXT, "ir"),
        (SWIN, "rgb"),
    ],
)
def test_backbone_trains_with_tard_sscf_and_both_losses(batch, backbone, modality):
    model = MODELS.build(load_with_backbone(backbone, modality=modality).model)
    model.init_weights()
    losses = train_one_step(model, batch)
    assert {"loss_mi", "loss_consistency"} < losses.keys() and all(loss.isfinite() for loss in losses.values())
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == [], "DDP would fail"
    cls_scores, _ = deepcopy(model).eval().forward_pairs(batch["inputs"])
    assert [cls_score.shape[2] for cls_score in cls_scores] == [8, 4, 2]


def test_levels_are_selected_by_stride_without_out_indices():
    class Pyramid(torch.nn.Module):
        def forward(self, images):
            return [images[:, :1, ::stride, ::stride].expand(-1, stride, -1, -1) for stride in (4, 8, 16, 32, 64)]

    backbone = build_backbone(dict(type=Pyramid), 3, (8, 16, 32))
    assert backbone.out_channels == (8, 16, 32)
    assert [feat.shape[1:3] for feat in backbone(torch.zeros(1, 3, 64, 64))] == [(8, 8), (16, 4), (32, 2)]


@pytest.mark.parametrize(
    "backbone, message",
    [
        (dict(RESNET, out_indices=(0, 1, 2)), r"strides \(4, 8, 16\), but the neck needs \(8, 16, 32\)"),
        (dict(RESNET, in_channels=3), "in_channels=3, but its input has 4"),
        (dict(YOLO11, frozen_stages=5), "frozen_stages=5"),
        (dict(RESNET, init_cfg=dict(type="Pretrained", checkpoint="a.pth")), "does not set the normalization"),
        (dict(TIMM, model_name="resnet188"), "did you mean resnet18"),
        (dict(TIMM, model_args=dict(checkpoint_path="a.pth")), "must not contain checkpoint_path"),
    ],
)
def test_invalid_backbone_config_raises(backbone, message):
    with pytest.raises(ConfigError, match=message):
        MODELS.build(load_with_backbone(backbone).model)


@pytest.mark.parametrize("variant, has_two_streams", [("rgbt", False), ("tard", False), ("rgbt", True)])
@torch.no_grad()
def test_pretrained_resnet_matches_torchvision(batch, tmp_path, variant, has_two_streams):
    reference = torchvision.models.resnet18().eval()
    torch.save(reference.state_dict(), tmp_path / "resnet.pth")
    backbone = dict(
        type="mmdet.ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint=f"{tmp_path}/resnet.pth")
    )
    cfg = load_with_backbone(make_two_streams(backbone) if has_two_streams else backbone, variant, **IMAGENET)
    model = MODELS.build(cfg.model)
    model.init_weights()
    inputs = model.eval().data_preprocessor(batch)["inputs"]
    if has_two_streams:
        assert torch.equal(model.backbone.infrared.conv1.weight, reference.conv1.weight)
        feats = model.backbone.visible(inputs[:, :3])
    else:
        feats = model.backbone(inputs)
    expected = torch.nn.Sequential(*list(reference.children())[:-2])(normalize_rgb(batch["inputs"]))
    torch.testing.assert_close(feats[-1], expected, rtol=1e-3, atol=1e-4)


def test_torchvision_weights_set_imagenet_normalization():
    cfg = load_with_backbone(dict(RESNET, init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet18")))
    assert cfg.model.data_preprocessor.bgr_to_rgb
    assert cfg.model.data_preprocessor.mean == IMAGENET["mean"]


@pytest.mark.parametrize("backbone", [FOCUS, REPVGG, SWIN, YOLO11])
@pytest.mark.parametrize("channels, frozen_stages", [(4, -1), (4, 0), (1, -1)])
@torch.no_grad()
def test_adapted_stem_keeps_outputs_for_grayscale(tmp_path, backbone, channels, frozen_stages):
    reference = build_backbone(backbone, 3)
    reference.eval()
    torch.save({f"backbone.{name}": value for name, value in reference.state_dict().items()}, tmp_path / "rgb.pth")
    init_cfg = dict(type="Pretrained", checkpoint=f"{tmp_path}/rgb.pth", prefix="backbone.")
    adapted = build_backbone(dict(backbone, init_cfg=init_cfg, frozen_stages=frozen_stages), channels)
    adapted.init_weights()
    adapted.eval()
    gray = 1e4 * torch.randn(1, 1, 64, 64)  # Randomly initialized layers attenuate the signal.
    images = gray.repeat(1, channels, 1, 1)
    actual = adapted(images)[0]
    torch.testing.assert_close(actual, reference(gray.repeat(1, 3, 1, 1))[0], rtol=1e-2, atol=1e-3 * actual.abs().max())
    images[:, -1] = 0
    uses_infrared = not torch.equal(adapted(images)[0], actual)
    assert uses_infrared == (channels == 1 or frozen_stages == 0)


@pytest.mark.parametrize("stream", ["visible", "infrared"])
def test_frozen_stages_and_norm_eval_inside_two_streams(batch, stream):
    model = MODELS.build(load_with_backbone(make_two_streams(dict(YOLO11, frozen_stages=1)), "rgbt").model)
    train_one_step(model, batch)
    for name, stage in getattr(model.backbone, stream).named_children():
        is_trained = name not in ("stem", "stage2")
        assert {weight.grad is not None for weight in stage.parameters()} == {is_trained}
        assert {bool(value) for key, value in stage.state_dict().items() if "num_batches" in key} == {is_trained}

    model = MODELS.build(load_with_backbone(make_two_streams(dict(YOLO11, norm_eval=True)), "rgbt").model)
    train_one_step(model, batch)
    backbone = getattr(model.backbone, stream)
    assert backbone.stem.bn.weight.grad.any() and not backbone.stem.bn.running_mean.any()


@pytest.mark.parametrize(
    "name, frozen_stages, expected",
    [
        ("resnet10t", 0, ("conv1.", "bn1.")),
        ("resnet10t", 1, ("conv1.", "bn1.", "layer1.")),
        ("convnext_atto", 0, ("stem",)),
        ("convnext_atto", 2, ("stem", "stages_0", "stages_1")),
        ("mobilenetv3_small_050", 1, ("conv_stem.", "bn1.", "blocks.0.")),
    ],
)
def test_timm_frozen_stages(name, frozen_stages, expected):
    for key, weight in TimmBackbone(name, frozen_stages=frozen_stages).timm_model.named_parameters():
        assert weight.requires_grad != key.startswith(expected), key


@torch.no_grad()
def test_timm_directory_loads_weights_and_then_builds_without_it(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("unexpected network connection"))
    reference = timm.create_model("resnet10t").eval()
    reference.layer4[0].bn2.weight.fill_(1)
    timm.models._hub.save_for_hf(reference, tmp_path / "model", safe_serialization=True)
    cfg = load_with_backbone(dict(type="TimmBackbone", model_name=str(tmp_path / "model"), pretrained=True), "tard")
    model = MODELS.build(cfg.model)
    model.init_weights()
    feats = model.eval().backbone(model.data_preprocessor(batch)["inputs"])
    torch.testing.assert_close(
        feats[-1], reference.forward_features(normalize_rgb(batch["inputs"])), rtol=1e-3, atol=1e-4
    )

    (tmp_path / "model").rename(tmp_path / "moved")
    adapt_upstream_model(cfg)
    MODELS.build(cfg.model).load_state_dict(model.state_dict())
    with pytest.raises(ConfigError, match="not in timm's registry"):
        TimmBackbone("someone/model", architecture="hf-hub:someone/model")


@torch.no_grad()
def test_tard_normalizes_after_enhancing(batch):
    plain, normalizing = TARDDataPreprocessor().eval(), TARDDataPreprocessor(**IMAGENET).eval()
    plain.tard.strength.bias.fill_(0.5)
    normalizing.load_state_dict(plain.state_dict())
    expected = normalize_rgb(255 * plain(batch)["inputs"])
    torch.testing.assert_close(normalizing(batch)["inputs"][:, :3], expected)


@torch.no_grad()
def test_replacing_the_pointwise_stride_keeps_outputs():
    actual, expected = build_backbone(REPVGG, 3).stem, MODELS.build(REPVGG).stem
    expected.load_state_dict(actual.state_dict())
    images = torch.rand(2, 3, 33, 64)
    torch.testing.assert_close(actual(images), expected(images))
