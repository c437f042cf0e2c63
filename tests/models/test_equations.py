"""The paper's equations, recomputed in NumPy and OpenCV."""

import cv2
import numpy as np
import pytest
import torch

from mmxspec.models import SSCF, CrossScaleConsistencyLoss, MutualInformationLoss
from mmxspec.models.data_preprocessors.tard import TARD
from mmxspec.models.losses.consistency import compute_pairwise_squared_error

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def randomize_zero_layers(module):
    """Return the module in eval mode, with random values in its zero-initialized parameters."""
    for parameter in module.parameters():
        if not parameter.any():
            parameter.normal_(0, 0.3)
    return module.eval()


def make_feats(*channel_counts):
    return [torch.randn(2, channels, 8 >> level, 12 >> level) + 0.5 for level, channels in enumerate(channel_counts)]


def apply_linear(layer, vector):
    return layer.weight.numpy() @ vector + layer.bias.numpy()


def resize_bilinear(maps, height=8, width=12):
    return np.array([[cv2.resize(channel, (width, height)) for channel in image] for image in maps.numpy()])


def sum_ordered_pair_errors(maps):
    aligned = [resize_bilinear(level) for level in maps]
    return sum(((aligned[m] - aligned[n]) ** 2).sum() for m in range(3) for n in range(3) if m != n)


def test_eq_1_input_is_reflectance_times_smooth_illumination():
    """Build I = R * L from a known checkerboard R with a mean of 1 and a known ramp L, and recover both."""
    rows, columns = np.mgrid[:96, :160]
    reflectance = np.where((rows + columns) % 2, 1.6, 0.4)
    illumination = np.stack([level * np.exp(columns / 200 - rows / 300) for level in (0.1, 0.15, 0.2, 0.25)])
    images = torch.from_numpy(reflectance * illumination).float()[None]
    tard = TARD(4, 32, 2).eval()
    tard.strength.bias.fill_(np.arctanh(0.5))
    actual = tard.decompose(images)

    expected_illumination = illumination + 0.04  # the offset that prevents a division by zero
    expected_reflectance = reflectance * illumination / expected_illumination
    expected = expected_illumination, expected_reflectance, expected_reflectance * expected_illumination**0.5
    for actual_map, expected_map in zip(actual, expected, strict=True):  # The blur is one-sided near the border.
        np.testing.assert_allclose(actual_map[0, :, 24:-24, 24:-24], expected_map[:, 24:-24, 24:-24], rtol=2e-3)


def test_illumination_is_the_blurred_log_brightness_plus_the_correction():
    images = torch.rand(1, 4, 64, 96) * (torch.arange(96) > 40)
    tard = randomize_zero_layers(TARD(4, 32, 2))
    correction = np.tanh(tard.correction(tard.estimate(images).features)[0].numpy())
    unsmoothed = np.log(images.numpy().reshape(4, 8, 8, 12, 8).mean(axis=(2, 4)) + 0.04) + correction
    padded = np.pad(unsmoothed, ((0, 0), (2, 2), (2, 2)), constant_values=np.nan)
    blurred = np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, (5, 5), axis=(1, 2)), axis=(3, 4))
    expected = np.exp(resize_bilinear(torch.from_numpy(blurred[None]), 64, 96))
    np.testing.assert_allclose(tard.decompose(images).illumination, expected, rtol=1e-4)


def test_tard_custom_gradient_matches_autograd():
    images, tard = torch.rand(2, 4, 32, 32), randomize_zero_layers(TARD(4, 32, 2)).requires_grad_()
    with torch.enable_grad():
        custom, autograd = (
            torch.autograd.grad(tard(images.clone().requires_grad_(flag))[0].square().mean(), tard.parameters())
            for flag in (False, True)
        )
    torch.testing.assert_close(custom, autograd)


def test_eq_3_to_5_channel_gates():
    neck = randomize_zero_layers(SSCF())
    for gate, level in zip(neck.gates, make_feats(128, 128, 256), strict=True):
        for features, actual in zip(level.numpy(), gate(level).numpy(), strict=True):
            pooled = features.reshape(len(features), -1).mean(axis=1)
            weights = 1 / (1 + np.exp(-apply_linear(gate.excite, np.maximum(apply_linear(gate.squeeze, pooled), 0))))
            assert weights.std() > 0.01
            np.testing.assert_allclose(actual, 2 * weights[:, None, None] * features, atol=1e-5)


def test_eq_6_to_8_cross_scale_fusion():
    neck = randomize_zero_layers(SSCF()).train()
    fusion = neck.fuse(make_feats(128, 128, 256))
    aligned = [resize_bilinear(project(level)) for project, level in zip(neck.projections, fusion.pyramid, strict=True)]
    np.testing.assert_allclose(torch.stack(fusion.aligned), aligned, atol=1e-5)

    scores = np.exp(neck.scale_attention(torch.from_numpy(np.concatenate(aligned, axis=1))).numpy())
    weights = scores / scores.sum(axis=1, keepdims=True)
    assert weights.std(axis=(2, 3)).min() > 0.01
    np.testing.assert_allclose(fusion.scale_weights, weights, atol=1e-5)
    fused = np.einsum("bmhw,mbchw->bchw", weights, aligned)
    np.testing.assert_allclose(fusion.fused, fused, atol=1e-5)

    for index, (before, after) in enumerate(zip(fusion.pyramid, fusion.outputs, strict=True)):
        step = 2**index
        pooled = fused.reshape(2, 64, 8 // step, step, 12 // step, step).mean(axis=(3, 5))
        np.testing.assert_allclose(after - before, neck.residuals[index](torch.from_numpy(pooled)), atol=1e-4)


def test_eq_13_info_nce():
    loss = MutualInformationLoss(8, 16, temperature=0.2, loss_weight=0.7)
    tard, fused = 9 * torch.randn(5, 8, 4, 4), 9 * torch.randn(5, 16, 3, 2)
    r, f = loss.embed_tard(tard.mean((2, 3))).numpy(), loss.embed_fused(fused.mean((2, 3))).numpy()

    def affinity(a, b):
        return np.exp(a @ b / np.linalg.norm(a) / np.linalg.norm(b) / 0.2)

    terms = [-np.log(affinity(r[i], f[i]) / sum(affinity(r[i], other) for other in f)) for i in range(5)]
    assert loss(tard, fused).item() == pytest.approx(0.7 * np.mean(terms), rel=1e-5)


def test_eq_14_consistency_of_probabilities():
    maps = [level.sigmoid() for level in make_feats(3, 3, 3)]
    assert compute_pairwise_squared_error(maps).item() == pytest.approx(sum_ordered_pair_errors(maps), rel=1e-5)
    expected = 0.7 * sum_ordered_pair_errors(maps) / (6 * 16 * 2.5)
    assert CrossScaleConsistencyLoss()(maps, 2.5).item() == pytest.approx(expected, rel=1e-5)


def test_eq_15_consistency_of_features():
    maps = [torch.randn(2, 5, 8, 12) for _ in range(3)]
    expected = 0.7 * sum_ordered_pair_errors(maps) / (6 * 2 * 5 * 8 * 12)
    assert CrossScaleConsistencyLoss(on="features")(maps, 2.5).item() == pytest.approx(expected, rel=1e-5)
