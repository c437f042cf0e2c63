"""Writing a study's metrics as tables and a plot."""

from pathlib import Path

from matplotlib.figure import Figure

from mmxspec.studies.summary import COMPARED_METRICS, METRIC_KEYS, RowMetrics
from mmxspec_core.utils.files import write_text
from mmxspec_core.visualization.documents import format_csv, format_latex, format_markdown
from mmxspec_core.visualization.plots import save_figure

_COST_HEADINGS = {"params_m": "params, M", "gmacs": "GMACs", "latency_ms": "latency, ms"}


def _build_headings() -> dict[str, str]:
    measured_headings = {name: name.replace("_", " ") for name in (*METRIC_KEYS, "miss_rate")} | _COST_HEADINGS
    headings = {"name": "", "runs": "runs"}
    for key, heading in measured_headings.items():
        headings |= {key: heading, f"paper_{key}": f"paper's {heading}"}
        if key == COMPARED_METRICS[-1]:
            headings |= {f"{name}_gain": f"Δ{name}" for name in COMPARED_METRICS}
    return headings


def _format_cell(row: RowMetrics, key: str) -> str:
    value = row.get(key)
    if value is None or (key == "runs" and value == 0):
        return ""
    if key in ("name", "runs"):
        return str(value)
    if key.endswith("_gain"):
        if f"{key}_low" not in row:
            return f"{value:+.1f}"
        return f"{value:+.1f} ({row[f'{key}_low']:+.1f} to {row[f'{key}_high']:+.1f})"
    deviation = f" ± {row[f'{key}_sd']:.1f}" if f"{key}_sd" in row else ""
    decimals = 3 if key.endswith(("params_m", "gmacs")) else 1
    return f"{value:.{decimals}f}{deviation}"


def format_cells(rows: list[RowMetrics]) -> list[list[str]]:
    """Return the heading row and the data rows, without empty columns."""
    headings = {
        key: heading for key, heading in _build_headings().items() if any(_format_cell(row, key) for row in rows)
    }
    cells = [list(headings.values())]
    for row in rows:
        cells.append([_format_cell(row, key) for key in headings])
    return cells


def _plot_ap_against_latency(title: str, rows: list[RowMetrics], path: Path) -> None:
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        point = row["latency_ms"], row["AP"]
        axes.errorbar(*point, yerr=row.get("AP_sd"), fmt="o", capsize=3)
        axes.annotate(row["name"], point, xytext=(6, 4), textcoords="offset points", parse_math=False)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="latency, ms", ylabel="AP, %")
    axes.margins(0.2)
    axes.grid(alpha=0.3)
    save_figure(figure, path)


def write_tables(title: str, rows: list[RowMetrics], notes: list[str], output_directory: Path, stem: str) -> list[Path]:
    cells = format_cells(rows)
    texts = {
        "md": format_markdown(title, cells, notes),
        "csv": format_csv(rows),
        "tex": format_latex(title, cells, notes),
    }
    paths = [output_directory / f"{stem}.{suffix}" for suffix in texts]
    for text, path in zip(texts.values(), paths, strict=True):
        write_text(text, path)
    if plotted_rows := [row for row in rows if "AP" in row and "latency_ms" in row]:
        paths.append(output_directory / f"{stem}.png")
        _plot_ap_against_latency(title, plotted_rows, paths[-1])
    else:
        (output_directory / f"{stem}.png").unlink(missing_ok=True)  # A stale plot would contradict the tables.
    return paths
