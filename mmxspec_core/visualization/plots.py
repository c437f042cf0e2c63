"""Plots of runs, scores and datasets."""

from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from mmxspec_core.evaluation.coco import AP, AP50, CocoReport
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.utils.escaping import escape_control_characters
from mmxspec_core.utils.files import write_atomically
from mmxspec_core.visualization.text import UNICODE_FONT_PATH

_MAX_LEGEND_ENTRIES = 20
_MAX_POINTS = 10_000


@cache
def _register_unicode_font() -> str:
    """Return the name of its family."""
    fontManager.addfont(UNICODE_FONT_PATH)
    return FontProperties(fname=UNICODE_FONT_PATH).get_name()


def save_figure(figure: Figure, path: Path) -> None:
    for text in figure.findobj(Text):
        text.set_text(escape_control_characters(text.get_text()))
        if not text.get_text().isascii():  # Matplotlib takes each glyph from the first family that has it.
            text.set_fontfamily([*text.get_fontfamily(), _register_unicode_font()])
    with write_atomically(path) as partial:
        figure.savefig(partial, dpi=110)


def plot_history(history: list[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(11, 4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.13, top=0.92, wspace=0.15)
    losses, scores = figure.subplots(1, 2)

    def plot_series(axes: Axes, key: str, label: str, factor: float = 1) -> None:
        rows = [row for row in history if key in row]
        axes.plot([row["epoch"] for row in rows], [factor * row[key] for row in rows], ".-", label=label)

    for key in history[-1]:
        if key.startswith("loss_"):
            plot_series(losses, key, key.removeprefix("loss_"))
    plot_series(scores, AP50, "AP50", factor=100)
    plot_series(scores, AP, "AP", factor=100)
    for axes, title in (losses, "Training loss"), (scores, "Validation, %"):
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, path)


def plot_precision_recall(report: CocoReport, path: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    lines, labels = [], []
    for category, precision in zip(report.categories, report.precision[0, :, :, 0].T, strict=True):
        if precision[0] > -1:
            lines += axes.plot(np.linspace(0, 1, len(precision)), precision)
            labels.append(f"{category['name']}  {100 * precision.mean():.1f}")
    axes.set(title="Precision and recall at IoU 0.5", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    _add_class_legend(axes, lines, labels, "AP50")
    save_figure(figure, path)


def plot_miss_rate(report: MissRateReport, path: Path) -> None:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlim=(1e-3, 10), ylim=(1, 100))
    for name, curve in report.curves.items():
        fppi, miss_rate = np.append(curve.fppi, 10).clip(1e-4, 10), np.append(curve.miss_rate, curve.miss_rate[-1])
        axes.step(fppi, (100 * miss_rate).clip(min=1), where="post", label=f"{name}  {curve.log_average:.2f}%")
    title = "Miss rate, reasonable setting" if report.is_kaist else "Miss rate"
    axes.set(title=title, xlabel="false positives per image", ylabel="miss rate, %")
    axes.axvspan(1e-2, 1, color="gray", alpha=0.1, label="range of the log-average")
    axes.set_yticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, path)


def plot_box_sizes(sizes: dict[str, list[tuple[float, float]]], path: Path) -> None:
    # Fixed margins and plain tick labels: constrained layout and mathtext would double the time to draw.
    figure = Figure(figsize=(6, 5.5))
    figure.subplots_adjust(left=0.12, right=0.96, bottom=0.1, top=0.94)
    axes = figure.subplots()
    lines = []
    for boxes in sizes.values():
        points = np.array(boxes[:: len(boxes) // _MAX_POINTS + 1]).reshape(-1, 2)
        lines += axes.plot(*points.T, ".", markersize=4, alpha=0.4)
    axes.set(title="Box sizes", xlabel="width, px", ylabel="height, px", xscale="log", yscale="log")
    low, high = min(axes.dataLim.min) / 2, max(axes.dataLim.max) * 2  # at least two ticks on each axis
    axes.set(xlim=(low, high), ylim=(low, high))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.3)
    _add_class_legend(axes, lines, [f"{name}  {len(boxes):,}" for name, boxes in sizes.items()], "boxes")
    save_figure(figure, path)


def _add_class_legend(axes: Axes, lines: list[Line2D], labels: list[str], title: str) -> None:
    if 0 < len(lines) <= _MAX_LEGEND_ENTRIES:
        for text in axes.legend(lines, labels, title=title).get_texts():
            text.set_parse_math(False)  # A class name may contain dollar signs.
