"""The output files of an evaluation."""

from collections.abc import Sequence
from pathlib import Path

from mmxspec_core.evaluation.coco import CocoReport
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.evaluation.scoring_set import ScoringSet, find_person_id, sort_image_ids
from mmxspec_core.formats.kaist import format_kaist_results
from mmxspec_core.utils.files import write_json, write_text
from mmxspec_core.visualization.plots import plot_miss_rate, plot_precision_recall


def save_curves(reports: Sequence[CocoReport | MissRateReport], output_directory: Path) -> None:
    for report in reports:
        if isinstance(report, CocoReport):
            plot_precision_recall(report, output_directory / "pr_curve.png")
        else:
            plot_miss_rate(report, output_directory / "miss_rate.png")


def save_detections(scored: ScoringSet, output_directory: Path) -> None:
    """Write the COCO results, the annotations that their ids refer to, and the class person in KAIST's format."""
    write_json(scored.detections, output_directory / "detections.json")
    write_json(scored.annotations, output_directory / "annotations.json")
    person_id = find_person_id(scored.annotations)
    if person_id is not None:
        image_ids = sort_image_ids(scored.annotations["images"])
        write_text(format_kaist_results(scored.detections, image_ids, person_id), output_directory / "detections.txt")
