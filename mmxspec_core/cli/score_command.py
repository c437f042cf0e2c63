"""The score command."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from pathlib import Path

from mmxspec_core.cli.arguments import (
    SPLIT_FLAGS,
    SPLITS,
    add_command,
    add_data_flags,
    add_overwrite_flag,
    parse_positive_int,
)


def add_max_dets_flag(parser: ArgumentParser) -> None:
    help_text = "how many detections of each class in an image COCO AP counts (default: 100)"
    parser.add_argument("--max-dets", type=parse_positive_int, metavar="N", help=help_text)


def add_commands(commands: _SubParsersAction) -> None:
    score = add_command(commands, "score", run_score, "score any detector's result file", has_json=True)
    score.add_argument(
        "annotations", metavar="ANNOTATIONS", help="COCO JSON, a directory of KAIST labels, or a dataset"
    )
    score.add_argument(
        "detections", metavar="DETECTIONS", help="COCO JSON results, predict's predictions.json, or KAIST text results"
    )
    score.add_argument("--metric", choices=["coco", "miss-rate"], help="default: miss-rate for KAIST, else coco")
    score.add_argument("--split", choices=SPLITS, default="test", help="the split, if ANNOTATIONS is a dataset")
    add_max_dets_flag(score)
    score.add_argument("--out", metavar="DIR", help="the directory for the plot of the curve")
    add_overwrite_flag(score)
    add_data_flags(score, reads_images=False)


def run_score(args: Namespace) -> dict[str, float]:
    from mmxspec_core.evaluation.scoring import score
    from mmxspec_core.utils.console import console
    from mmxspec_core.utils.files import stage_outputs
    from mmxspec_core.visualization.tables import build_report_table

    settings = {flag: getattr(args, flag) for flag in SPLIT_FLAGS}
    report = score(args.annotations, args.detections, args.metric, args.split, args.max_dets, **settings)
    console.print(build_report_table(report))
    if args.out:
        from mmxspec_core.visualization.reports import save_curves  # It imports Matplotlib, which is slow.

        with stage_outputs(Path(args.out), args.overwrite) as directory:
            save_curves([report], directory)
    return report.metrics
