"""Plots of the intermediate results of TARD (the paper's Figure 4), SSCF (its Figure 7) and the realignment."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from mmxspec.models.data_preprocessors.tard import Retinex
from mmxspec.models.layers.realign import Realign
from mmxspec.models.necks.sscf import Fusion
from mmxspec_core.visualization.pairs import draw_overlay
from mmxspec_core.visualization.plots import save_figure

_LEVEL_NAMES = ("P3", "P4", "P5")


class Viewport(NamedTuple):
    """The edges of the network input without its padding, as fractions from the top left corner."""

    left: float
    right: float
    bottom: float
    top: float


def _create_grid(row_count: int, viewport: Viewport) -> tuple[Figure, np.ndarray]:
    aspect_ratio = (viewport.bottom - viewport.top) / (viewport.right - viewport.left)
    row_height = float(np.clip(3.6 * aspect_ratio, 1.5, 6)) + 0.4
    figure = Figure(figsize=(15, row_count * row_height), layout="constrained")
    return figure, figure.subplots(row_count, 4, squeeze=False)


def _show_image(axes: Axes, title: str, image: np.ndarray, viewport: Viewport, colormap: str = "gray") -> None:
    axes.imshow(image.clip(0, 1), cmap=colormap, vmin=0, vmax=1, extent=(0, 1, 1, 0))
    axes.set(title=title, xlim=(viewport.left, viewport.right), ylim=(viewport.bottom, viewport.top))
    axes.set_axis_off()


def _split_modalities(batch: Tensor) -> dict[str, np.ndarray]:
    """Return the first sample's visible image as RGB and its infrared image, each if the channel count includes it."""
    sample = batch[0].permute(1, 2, 0).cpu().numpy()
    images = {}
    if sample.shape[-1] >= 3:
        images["visible"] = sample[..., [2, 1, 0]]
    if sample.shape[-1] != 3:
        images["infrared"] = sample[..., -1]
    return images


def _choose_white_point(stage: str, image: np.ndarray) -> float:
    """The reflectance has a mean of 1, and the enhanced image has no upper bound."""
    if stage == "reflectance":
        return 2
    if stage == "enhanced":
        return max(float(np.percentile(image, 99.5)), 1)
    return 1


def plot_retinex(images: Tensor, retinex: Retinex, viewport: Viewport, path: Path) -> None:
    """Plot a row for each modality and a column for each stage. A title gives the white point if it is not 1."""
    stages = dict(
        input=images, illumination=retinex.illumination, reflectance=retinex.reflectance, enhanced=retinex.enhanced
    )
    figure, grid = _create_grid(len(_split_modalities(images)), viewport)
    for column, (stage, batch) in zip(grid.T, stages.items(), strict=True):
        for axes, (modality, image) in zip(column, _split_modalities(batch).items(), strict=True):
            title, white_point = f"{modality}: {stage}", _choose_white_point(stage, image)
            if white_point > 1:
                title += f" (white = {white_point:.2g})"
            _show_image(axes, title, image / white_point, viewport)
    save_figure(figure, path)


def _describe_realignment(pairs: Tensor, realign: Realign) -> str:
    if not realign.is_on():
        return f"off: {realign.share.item():.0%} of train pairs had drifted"
    offset_y, offset_x = realign.offsets(pairs.float())[0].tolist()
    if offset_x or offset_y:
        return f"moved {-offset_x} px right, {-offset_y} px down"
    return "not moved: no clear drift"


def plot_realignment(
    pairs: Tensor, realign: Realign, blanked_modalities: Sequence[str], viewport: Viewport, path: Path
) -> None:
    """Plot both modalities, and their overlay before and after `realign`. A title marks each blanked modality."""
    figure, (row,) = _create_grid(1, viewport)
    for axes, (modality, image) in zip(row[:2], _split_modalities(pairs / 255).items(), strict=True):
        title = f"{modality}: noise alone, so taken as black" if modality in blanked_modalities else modality
        _show_image(axes, title, image, viewport)
    overlays = {"infrared in magenta": pairs, _describe_realignment(pairs, realign): realign(pairs)}
    for axes, (title, batch) in zip(row[2:], overlays.items(), strict=True):
        _show_image(axes, title, draw_overlay(batch[0].permute(1, 2, 0).contiguous().cpu().numpy()) / 255, viewport)
    save_figure(figure, path)


def normalize_responses(feats: Sequence[Tensor]) -> list[np.ndarray]:
    """Return each level's channel mean, scaled to 0..1 by the minimum and maximum over all levels."""
    responses = [feat[0].mean(dim=0).cpu().numpy() for feat in feats]
    minimum = min(response.min() for response in responses)
    maximum = max(response.max() for response in responses)
    return [(response - minimum) / max(maximum - minimum, 1e-12) for response in responses]


def plot_fusion(images: Tensor, fusion: Fusion, viewport: Viewport, path: Path) -> None:
    """Plot the input and each level's response above the fused response and each level's weight."""
    figure, (upper_row, lower_row) = _create_grid(2, viewport)
    modality, image = next(iter(_split_modalities(images).items()))
    _show_image(upper_row[0], modality, image, viewport)
    for axes, name, response in zip(upper_row[1:], _LEVEL_NAMES, normalize_responses(fusion.pyramid), strict=True):
        _show_image(axes, f"{name} before the fusion", response, viewport, "inferno")
    _show_image(lower_row[0], "fused", normalize_responses([fusion.fused])[0], viewport, "inferno")
    for axes, name, weight in zip(lower_row[1:], _LEVEL_NAMES, fusion.scale_weights[0].cpu().numpy(), strict=True):
        _show_image(axes, f"weight of {name}", weight, viewport, "viridis")
    for row in upper_row, lower_row:
        figure.colorbar(row[-1].images[0], ax=row, shrink=0.8, pad=0.01)
    save_figure(figure, path)
