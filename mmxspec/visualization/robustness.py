"""A robustness report as a table and a plot."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from mmxspec.datasets.transforms.corruptions import CORRUPTION_NAMES, SHIFT_SCALE
from mmxspec.engine.robustness import SHIFTS, RobustnessReport
from mmxspec_core.utils.console import console
from mmxspec_core.utils.files import write_json, write_text
from mmxspec_core.visualization.documents import format_markdown
from mmxspec_core.visualization.plots import save_figure
from mmxspec_core.visualization.tables import build_table

_NOTE = f"Shifts are at {SHIFT_SCALE} px, and the mean of eight directions."


def _format_cells(report: RobustnessReport) -> list[list[str]]:
    titles = {name: name.replace("_", " ") for name in ("clean", *CORRUPTION_NAMES)}
    titles |= {f"shift_{pixels}": f"infrared shifted by {pixels} px" for pixels in SHIFTS}
    cells = [["", "AP50", "AP", "of clean AP50"]]
    clean_ap50 = report.scores["clean"].ap50
    for name, title in titles.items():
        ap50, ap = report.scores[name]
        ratio = f"{ap50 / clean_ap50:.0%}" if clean_ap50 else "-"
        cells.append([title, f"{100 * ap50:.1f}", f"{100 * ap:.1f}", ratio])
    return cells


def _plot_report(report: RobustnessReport, path: Path) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    corruption_axes, shift_axes = figure.subplots(1, 2)
    names = ["clean", *CORRUPTION_NAMES][::-1]
    labels = [name.replace("_", " ") for name in names]
    bars = corruption_axes.barh(labels, [100 * report.scores[name].ap50 for name in names])
    corruption_axes.bar_label(bars, fmt="%.1f", padding=3)
    corruption_axes.margins(x=0.12)
    corruption_axes.set(title="Image corruptions", xlabel="AP50, %")

    shifts = [0, *SHIFTS]
    scores_by_shift = [[100 * report.scores["clean"].ap50]]
    for pixels in SHIFTS:
        scores_by_shift.append([100 * score.ap50 for score in report.get_direction_scores(pixels)])
    means = [statistics.fmean(scores) for scores in scores_by_shift]
    minima = [min(scores) for scores in scores_by_shift]
    maxima = [max(scores) for scores in scores_by_shift]
    shift_axes.plot(shifts, means, "o-", label="mean of eight directions")
    shift_axes.fill_between(shifts, minima, maxima, alpha=0.2, label="minimum to maximum")
    shift_axes.set(title="Infrared misalignment", xlabel=f"shift, px at {SHIFT_SCALE}", ylabel="AP50, %")
    shift_axes.set_ylim(bottom=0)
    shift_axes.grid(alpha=0.3)
    shift_axes.legend(loc="lower left")
    save_figure(figure, path)


def write_robustness_report(report: RobustnessReport, output_directory: Path) -> None:
    cells = _format_cells(report)
    console.print(build_table("Robustness", cells[0], cells[1:], _NOTE))
    write_json(report.metrics, output_directory / "robustness.json", indent=2)
    write_text(format_markdown("Robustness", cells, [_NOTE]), output_directory / "robustness.md")
    _plot_report(report, output_directory / "robustness.png")
