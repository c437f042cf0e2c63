"""Results as tables for the terminal. Cells are `Text`, so that a class name is never read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from mmxspec_core.evaluation.coco import AP, AP50, MIN_SCORE, CocoReport
from mmxspec_core.evaluation.miss_rate import MIN_HEIGHT, MIN_MARGIN, MissRateReport
from mmxspec_core.utils.text import format_count


def build_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], caption: str = "") -> Table:
    table = Table(box=box.SIMPLE_HEAD, title=Text(title), caption=Text(caption) if caption else None, min_width=60)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if index else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _build_coco_table(report: CocoReport) -> Table:
    def format_percents(*keys: str) -> list[str]:
        return ["-" if report.metrics[key] < 0 else f"{100 * report.metrics[key]:.1f}" for key in keys]

    rows = []
    for category in report.categories:
        keys = [f"coco/{category['name']}_{metric}" for metric in ("precision", "recall", "AP_50", "AP")]
        rows.append([category["name"], f"{report.box_counts[category['id']]:,}", *format_percents(*keys)])
    rows.append(["all", f"{report.box_counts.total():,}", *format_percents("coco/precision", "coco/recall", AP50, AP)])
    for subset, images in report.subsets.items():
        if subset != "all":
            values = format_percents(f"coco/{subset}/bbox_mAP_50", f"coco/{subset}/bbox_mAP")
            rows.append([f"{subset} ({format_count(len(images), 'pair')})", "", "", "", *values])
    ap75, small, medium, large = format_percents(f"{AP}_75", f"{AP}_s", f"{AP}_m", f"{AP}_l")
    caption = f"AP75 {ap75}; AP small {small}, medium {medium}, large {large}"
    return build_table(
        f"COCO metrics on {format_count(len(report.subsets['all']), 'pair')}",
        ["class", "boxes", "P", "R", "AP50", "AP"],
        rows,
        f"{caption}\nAP at {report.max_dets:,} detections of each class in an image\n"
        f"P and R at IoU 0.5 and scores from {MIN_SCORE}",
    )


def _build_miss_rate_table(report: MissRateReport) -> Table:
    rows = []
    for name, counts in report.counts.items():
        miss_rate = f"{report.metrics[name]:.2f}" if name in report.metrics else "-"
        rows.append([name, *(f"{count:,}" for count in counts), miss_rate])
    headings = ["subset", "frames", "counted", "ignored", "miss rate, %"]
    if not report.is_kaist:
        return build_table("Log-average miss rate", headings, rows, "Every person counts, except ignore regions")
    caption = (
        f"A person counts if at least {MIN_HEIGHT} px high,\n{MIN_MARGIN} px inside the frame and not heavily occluded"
    )
    return build_table("Log-average miss rate, KAIST's reasonable setting", headings, rows, caption)


def build_report_table(report: CocoReport | MissRateReport) -> Group:
    """Return the table of the metrics, followed by a line for each warning."""
    table = _build_coco_table(report) if isinstance(report, CocoReport) else _build_miss_rate_table(report)
    return Group(table, *(Text(f"warning: {warning}") for warning in report.warnings))
