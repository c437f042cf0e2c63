from io import BytesIO

import pytest
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from mmxspec_projects.cssa.fusion import CSSA
from mmxspec_projects.gaff.fusion import GAFF, make_ellipse_mask

from mmxspec.apis import load_config, profile
from mmxspec.checkpoint.pretrained import Pretrained
from mmxspec.deploy import converting
from mmxspec.deploy.network import InferenceNetwork
from mmxspec.models import PairDataPreprocessor, TwoStreamBackbone
from mmxspec.models.layers.tokens import Attention, adaptive_avg_pool, adaptive_max_pool
from mmxspec_core.inference.export_format import ExportMetadata
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.utils.extras import get_openvino_core, import_optional

SUM, RESNET = dict(type="SumFusion"), dict(type="mmdet.ResNet", depth=18)


@pytest.mark.parametrize(
    "backbone", [RESNET, dict(type="mmyolo.YOLOv8CSPDarknet", widen_factor=0.125), dict(type="YOLO11Backbone")]
)
def test_each_stream_receives_one_modality(backbone):
    streams, images = TwoStreamBackbone(backbone, SUM), torch.rand(1, 4, 64, 64)
    streams.eval()
    stream_feats = streams.visible(images[:, :3]), streams.infrared(images[:, [3, 3, 3]])
    torch.testing.assert_close(streams(images), tuple(map(torch.add, *stream_feats)))


def test_shared_trunk_requires_level_stages():
    with pytest.raises(ConfigError, match="has no level_stages"):
        TwoStreamBackbone(RESNET, [SUM])


@pytest.mark.parametrize("variant, feeds_back", [("cft", True), ("icafusion", False)])
def test_only_cft_feeds_back_into_the_streams(build_model, variant, feeds_back):
    backbone, stage_inputs = build_model(variant).backbone, []
    backbone.visible.stage4.register_forward_pre_hook(lambda _, inputs: stage_inputs.append(inputs[0]))
    images = torch.rand(2, 4, 64, 64, requires_grad=True)
    backbone(images)
    (gradient,) = torch.autograd.grad(stage_inputs[0].square().sum(), images)
    assert bool(gradient[:, 3].any()) == feeds_back


def test_mid_p3_has_the_published_size():
    assert profile(load_config("yolov11_mid_p3_flir", img_size=64))["params"] == pytest.approx(2.69e6, rel=0.005)


@pytest.mark.parametrize("variant", ["mid", "mid_p3"])
def test_both_streams_start_from_one_pretrained_backbone(build_model, checkpoint, variant):
    model, source = build_model(variant), Pretrained(checkpoint)
    source.load_into(model, ["person"])
    for stream in model.backbone.visible, model.backbone.infrared:
        assert torch.equal(stream.stage3[0].conv.weight, source.weights["backbone.stage3.0.conv.weight"])
    stem = source.weights["backbone.stem.conv.weight"]
    assert torch.equal(model.backbone.visible.stem.conv.weight, stem[:, :3])
    torch.testing.assert_close(model.backbone.infrared.stem.conv.weight.sum(dim=1), stem[:, 3])


def test_two_stream_checkpoint_is_rejected_for_single_stream_model(build_model, tmp_path):
    torch.save(build_model("cssa").state_dict(), tmp_path / "two.pth")
    with pytest.raises(InputError, match="has a TwoStreamBackbone"):
        Pretrained(tmp_path / "two.pth").load_into(build_model("rgbt"), ["person"])


def test_int8_leaves_both_stems_and_the_class_predictors_alone(build_model, monkeypatch):
    """Its channel scores come from a convolution in one dimension."""
    get_openvino_core()
    network = InferenceNetwork(build_model("cssa")).eval().requires_grad_(False)
    onnx_model = converting.convert_to_onnx(network, ExportMetadata(classes=[], img_size=64, test_cfg={}), "openvino")
    model = import_optional("openvino", "openvino").convert_model(BytesIO(onnx_model))
    monkeypatch.setattr(
        import_optional("nncf", "openvino"), "quantize", lambda *_, ignored_scope, **__: ignored_scope.names
    )
    exact = converting._quantize(model, [])
    convolutions = [node for node in model.get_ops() if node.get_type_name() == "Convolution"]
    channels = [node.get_input_shape(1)[0] for node in convolutions if node.get_friendly_name() in exact]
    assert sorted(channels) == [network.detector.bbox_head.num_classes] * 3 + [16, 16]


def test_adaptive_pooling_matches_pytorch():
    for height, width, grid in torch.randint(1, 24, (40, 3)).tolist():
        x = torch.randn(2, 3, height, width)
        torch.testing.assert_close(adaptive_avg_pool(x, grid), F.adaptive_avg_pool2d(x, grid))
        torch.testing.assert_close(adaptive_max_pool(x, grid), F.adaptive_max_pool2d(x, grid))


def test_attention_matches_pytorch():
    attention, reference = Attention(16, 4, dropout=0), torch.nn.MultiheadAttention(16, 4, batch_first=True)
    for name in "weight", "bias":
        parts = [getattr(layer, name) for layer in (attention.query, attention.key, attention.value)]
        getattr(reference, f"in_proj_{name}").data = torch.cat(parts)
    reference.out_proj.load_state_dict(attention.project.state_dict())
    query_tokens, key_tokens = torch.randn(2, 5, 16), torch.randn(2, 7, 16)
    torch.testing.assert_close(attention(query_tokens, key_tokens), reference(query_tokens, key_tokens, key_tokens)[0])


def test_attention_drops_weights_in_training_alone_and_keeps_their_mean():
    torch.manual_seed(0)
    attention, tokens, attended = Attention(8, 2, dropout=0.3), torch.randn(2, 5, 8), []
    attention.project.register_forward_pre_hook(lambda _, inputs: attended.append(inputs[0].detach()))
    for training in [False] * 2 + [True] * 500:
        attention.train(training)(tokens, tokens)
    assert torch.equal(attended[0], attended[1]) and not torch.equal(attended[2], attended[3])
    torch.testing.assert_close(torch.stack(attended[2:]).mean(dim=0), attended[0], atol=0.04, rtol=0)


def test_ellipse_mask_has_expected_area_and_center():
    mask = make_ellipse_mask(torch.tensor([[[40.0, 100, 360, 220], [0] * 4]]), (120, 200), (240, 400))[0, 0]
    assert mask.sum().item() == pytest.approx(torch.pi * 80 * 30, rel=0.01)
    torch.testing.assert_close(mask.nonzero().float().mean(dim=0) + 0.5, torch.tensor([80.0, 100]))


def test_gaff_learns_to_choose_the_informative_modality():
    targets = dict(boxes=torch.tensor([[[2.0, 2, 12, 14]]]), ignored=torch.zeros(1, 0, 4))
    inside, gaff = make_ellipse_mask(targets["boxes"], (16, 16), (16, 16)), GAFF(2)
    maps = torch.zeros(1, 2, 16, 16), (2.0 * inside - 1).repeat(1, 2, 1, 1)
    optimizer = torch.optim.Adam(gaff.parameters(), lr=0.1)
    for _ in range(40):
        gaff(*maps)
        optimizer.zero_grad()
        sum(gaff.loss(targets, (16, 16)).values()).backward()
        optimizer.step()
    assert ((gaff.infrared_mask(maps[1]) > 0) == inside).float().mean() > 0.97
    assert gaff.choice(torch.cat(maps, dim=1)).softmax(dim=1)[:, 1].mean() > 0.9


def test_cssa_swaps_low_scoring_channels():
    cssa = CSSA(4)
    for scores in cssa.visible_scores, cssa.infrared_scores:
        scores.conv.weight.data.fill_(100)  # The score is then whether the channel's mean is positive.
    visible, infrared = (torch.tensor(values).view(1, 4, 1, 1) for values in ([1.0, -1, 2, 3], [4.0, 5, 6, -1]))
    both = torch.tensor([[1.0, 5, 2, 3], [4, 5, 6, 3]])
    attention = (both.mean().sigmoid() + both.max().sigmoid()) / 2
    torch.testing.assert_close(cssa(visible, infrared).flatten(), both.sum(dim=0) * attention)


def test_normalization_matches_mmdetection(batch):
    settings = dict(mean=[120, 110, 100], std=[50, 60, 70], bgr_to_rgb=True)
    upstream = MODELS.build(dict(type="mmdet.DetDataPreprocessor", **settings))
    expected = upstream({"inputs": batch["inputs"][:, :3], "data_samples": None})["inputs"]
    scaled = PairDataPreprocessor(**settings)(batch)["inputs"]
    torch.testing.assert_close(scaled, torch.cat([expected, (batch["inputs"][:, 3:] - 110.0) / 60], dim=1))
