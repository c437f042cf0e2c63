"""The data check, data browse and data align commands."""

from argparse import Namespace, _SubParsersAction
from pathlib import Path
from typing import Any

from mmxspec_core.cli.arguments import (
    CONFIG_HELP,
    DATA_FLAGS,
    SPLITS,
    add_command,
    add_config_flags,
    add_data_flags,
    add_overwrite_flag,
    import_apis,
    load_config_from_args,
    parse_positive_int,
)
from mmxspec_core.utils.text import format_count

_DEFAULT_CONFIG = "yolov11_tard_sscf_flir"


def add_commands(commands: _SubParsersAction) -> None:
    data = commands.add_parser("data", help="check, browse or align a dataset")
    actions = data.add_subparsers(required=True, metavar="COMMAND")
    check = add_command(
        actions, "check", run_check, "count a dataset's pairs and boxes, and list its problems", has_json=True
    )
    browse = add_command(actions, "browse", run_browse, "draw pairs with their boxes")
    for parser in check, browse:
        parser.add_argument("data", metavar="PATH", help="the dataset's directory")
        parser.add_argument("--out", metavar="DIR", help="the output directory (default: under work_dirs)")
        add_data_flags(parser)
    check.add_argument("--config", help=f"read the dataset with this config's settings: {CONFIG_HELP}")
    browse.add_argument("--config", default=_DEFAULT_CONFIG, help=CONFIG_HELP)
    browse.add_argument("--split", choices=SPLITS, default="train")
    browse.add_argument(
        "--count", type=parse_positive_int, default=16, metavar="N", help="the number of pairs (default: 16)"
    )
    browse.add_argument("--augmented", action="store_true", help="apply the config's training pipeline")
    add_config_flags(browse)
    add_overwrite_flag(browse)

    align = add_command(actions, "align", run_align, "fit a homography between two cameras, and draw the overlay")
    align.add_argument("visible", metavar="VISIBLE")
    align.add_argument("infrared", metavar="INFRARED")
    align.add_argument("points", metavar="POINTS", help="a text file of rows: visible x, y, infrared x, y")
    align.add_argument("--out", required=True, metavar="DIR", help="where to write homography.json and overlay.png")
    add_overwrite_flag(align)


def _build_count_rows(report: dict[str, Any]) -> list[list[str]]:
    """Return a row for each kind of count, with its title and a column for each split."""
    splits = report["splits"].values()
    rows = [("pairs", [split["pairs"] for split in splits])]
    for name in report["classes"]:
        rows.append((f"{name} boxes", [split["boxes"][name] for split in splits]))
    for key, title in ("ignore_regions", "ignore regions"), ("day", "pairs by day"), ("night", "pairs by night"):
        if any(split.get(key) for split in splits):
            rows.append((title, [split.get(key, 0) for split in splits]))
    for title in dict.fromkeys(title for split in splits for title in split["handled"]):
        rows.append((title, [split["handled"].get(title, 0) for split in splits]))
    return [[title, *(f"{count:,}" for count in counts)] for title, counts in rows]


def _print_check_report(report: dict[str, Any]) -> None:
    from mmxspec_core.utils.console import console
    from mmxspec_core.visualization.tables import build_table

    print(f"{report['root']}: {report['layout']}")
    console.print(build_table("", ["", *report["splits"]], _build_count_rows(report)))
    offset = report["offset"]
    shift = f"{offset['x']:+.1f} px right, {offset['y']:+.1f} px down" if offset else "no clear estimate"
    print(f"Offset of the infrared from the visible: {shift}", *report["notes"], sep="\n")
    if report["plot"]:
        print(f"Box sizes: {report['plot']}")
    messages = [problem["message"] for problem in report["problems"]]
    print(f"Problems: {len(messages) or 'none'}", *messages, sep="\n  ")


def run_check(args: Namespace) -> dict[str, Any]:
    if args.config:
        report = import_apis(args).check(load_config_from_args(args, *DATA_FLAGS), args.out)
    else:
        from mmxspec_core.dataset_readers.validation import check_dataset

        settings = {flag: getattr(args, flag) for flag in DATA_FLAGS if flag != "data"}
        report = check_dataset(args.data, args.out, **settings)
    _print_check_report(report)
    return report


def run_browse(args: Namespace) -> None:
    apis = import_apis(args)
    paths = apis.browse(
        load_config_from_args(args, *DATA_FLAGS, "img_size"),
        args.out,
        args.split,
        args.count,
        args.augmented,
        args.overwrite,
    )
    print(f"Drew {format_count(len(paths), 'pair')}, starting with {paths[0]}")


def run_align(args: Namespace) -> None:
    from mmxspec_core.imaging.alignment import align_cameras

    errors = align_cameras(args.visible, args.infrared, args.points, args.out, args.overwrite)
    max_error = max(errors)
    print(f"Fitted {len(errors)} points; point {errors.index(max_error) + 1} has the largest error, {max_error:.1f} px")
    if len(errors) == 4:
        print("Four points always fit exactly; add more to verify them")
    print(f"Look at {Path(args.out, 'overlay.png')}, then pass --homography {Path(args.out, 'homography.json')}")
