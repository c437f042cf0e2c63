"""YOLO11 against Ultralytics' with the same weights."""

import pytest
import torch
from mmengine.runner import Runner
from torchvision.ops import box_convert

from mmxspec.apis import load_config
from mmxspec.checkpoint.ultralytics_names import to_ultralytics_name
from mmxspec.config.resolution import resolve_config

pytestmark = pytest.mark.usefixtures("peer")


def make_images(count, channels):
    """Images with structure at every scale. On white noise, deep batch norms amplify mere rounding errors."""
    layers = [torch.rand(count, channels, 3 * cells, 5 * cells) for cells in (1, 4, 32)]
    return sum(torch.nn.functional.interpolate(layer, (96, 160)) for layer in layers) / 3


def build_model_and_reference(build_model, arch="n", variant="rgbt", classes=3):
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = build_model(variant, **{"model.arch": arch, "model.bbox_head.head_module.num_classes": classes})
    channels = model.data_preprocessor.out_channels
    reference = DetectionModel(f"yolo11{arch}.yaml", ch=channels, nc=classes, verbose=False)
    reference.args = get_cfg()
    # Statistics of real activations, then randomized: with arbitrary ones the signal vanishes before the head.
    norms = [module for module in reference.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.3, 0.7)
            norm.bias.normal_(0, 0.2)
        reference.train()(make_images(12, channels))
        for norm in norms:
            norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
            norm.running_var *= torch.empty_like(norm.running_var).uniform_(1.0, 1.6)
    weights = reference.state_dict()
    model.load_state_dict({name: weights[to_ultralytics_name(name)] for name in model.state_dict()})
    return model, reference


@pytest.mark.parametrize(
    "arch, variant, classes", [*((arch, "rgbt", 3) for arch in "nsmlx"), ("n", "ir", 1), ("n", "rgb", 80)]
)
@torch.no_grad()
def test_raw_outputs_match_ultralytics(build_model, arch, variant, classes):
    model, reference = build_model_and_reference(build_model, arch, variant, classes)
    images = make_images(2, model.data_preprocessor.out_channels)
    expected = reference.eval()(images)[1]
    for maps, key in zip(model.eval()(images), ("scores", "boxes"), strict=True):
        assert (expected[key][0] - expected[key][1]).abs().max() > 0.02, "the outputs must depend on the image"
        error = (torch.cat([level.flatten(2) for level in maps], dim=2) - expected[key]).abs().max()
        print(f"{arch} {key}: {error:.1e}")
        assert error < 1e-4
    exact = reference.double()(images.double())[1]["scores"]
    cls_scores, _ = model.double()(images.double())
    assert (torch.cat([level.flatten(2) for level in cls_scores], dim=2) - exact).abs().max() < 1e-10


def assert_losses_match(build_model, data, img_size):
    cfg = load_config("yolov11_rgbt_flir", data=data, img_size=img_size, batch_size=8)
    resolve_config(cfg)
    batch = next(iter(Runner.build_dataloader(cfg.train_dataloader, seed=0)))
    model, reference = build_model_and_reference(build_model)
    for detector, branches in (model, model.bbox_head.head_module.reg_preds), (reference, reference.model[-1].cv2):
        for branch in branches:  # Boxes of a likely size, so that the assigner has real choices to make.
            branch[-1].bias.data = -0.7 * torch.arange(16.0).repeat(4)
        detector.train()
    prepared = model.data_preprocessor(batch, training=True)
    losses = model(**prepared, mode="loss")

    targets = batch["data_samples"]
    is_box = targets["boxes"].any(dim=-1)
    labels = dict(
        batch_idx=is_box.nonzero()[:, 0].float(),
        cls=targets["labels"][is_box].float(),
        bboxes=box_convert(targets["boxes"][is_box], "xyxy", "cxcywh") / img_size,
    )
    expected = reference.loss({"img": prepared["inputs"].contiguous(), **labels})[0]
    actual = torch.stack([losses[name] for name in ("loss_bbox", "loss_cls", "loss_dfl")])
    print("relative loss error", (actual / expected - 1).tolist())
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)

    actual.sum().backward()
    expected.sum().backward()
    head_weights = dict(model.bbox_head.named_parameters("bbox_head"))
    gradient = torch.cat([weight.grad.flatten() for weight in head_weights.values()])
    expected_gradient = torch.cat(
        [reference.get_parameter(to_ultralytics_name(name)).grad.flatten() for name in head_weights]
    )
    assert (gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()


def test_loss_matches_ultralytics_on_synthetic_pairs(build_model, night_set):
    assert_losses_match(build_model, night_set, 96)


def test_loss_matches_ultralytics_on_real_pairs(build_model, real_data):
    assert_losses_match(build_model, real_data / "msrs", 320)
