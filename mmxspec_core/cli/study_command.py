"""The study command."""

from argparse import Namespace, _SubParsersAction
from typing import Any

from mmxspec_core.cli.arguments import (
    DATA_FLAGS,
    add_command,
    add_config_flags,
    add_data_flags,
    import_apis,
    parse_cfg_options,
    parse_int_list,
    parse_positive_int,
    print_errors,
)
from mmxspec_core.utils.errors import InputError

_STUDY_FLAGS = ("work_dir", "only", "jobs", "dry_run", "tables_only")
_FORWARDED_FLAGS = (*DATA_FLAGS, *_STUDY_FLAGS, "epochs", "img_size", "batch_size", "pretrained")


def add_commands(commands: _SubParsersAction) -> None:
    study = add_command(
        commands, "study", run_study, "train configs x seeds, and compare them in tables", has_json=True
    )
    study.add_argument("study", metavar="NAME_OR_FILE", help="a YAML file, or table1 to table6, or comparison")
    study.add_argument(
        "--data", nargs="+", default=[], metavar="PATH", help="the dataset, or each that the study names"
    )
    study.add_argument(
        "--seeds", nargs="+", type=parse_int_list, default=[], metavar="N", help="random seeds, such as 0 1 2"
    )
    study.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/studies/NAME")
    study.add_argument("--epochs", type=parse_positive_int, metavar="N")
    study.add_argument("--batch-size", type=parse_positive_int, metavar="B")
    study.add_argument("--pretrained", metavar="FILE", help="start every run from this file")
    add_config_flags(study)
    study.add_argument("--only", nargs="+", default=[], metavar="ROW", help="keep only the rows of these names")
    study.add_argument(
        "--results",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME FILE", "ANNOTATIONS"),
        help="add a row for a third-party result file, which is read once for each seed if its name has {seed}, "
        "with the COCO annotations that its ids refer to if they differ",
    )
    study.add_argument(
        "--gpus",
        nargs="+",
        type=parse_int_list,
        default=[],
        metavar="ID",
        help="distribute the runs over these GPU indices, such as 0 1",
    )
    study.add_argument(
        "--jobs", type=parse_positive_int, metavar="N", help="number of concurrent runs (default: one for each GPU)"
    )
    study.add_argument("--dry-run", action="store_true", help="list the runs and their state")
    study.add_argument("--tables-only", action="store_true", help="train nothing, and report what is finished")
    add_data_flags(study)


def run_study(args: Namespace) -> dict[str, Any]:
    from mmxspec.studies.tables import format_cells
    from mmxspec_core.visualization.documents import format_markdown

    apis = import_apis(args)
    for values in args.results:
        if len(values) not in (2, 3):
            raise InputError(f"--results got {' '.join(values)}; expected NAME FILE [ANNOTATIONS]")
    outcome = apis.study(
        args.study,
        seeds=[seed for group in args.seeds for seed in group],
        gpus=[gpu for group in args.gpus for gpu in group],
        results={name: files for name, *files in args.results},
        options=parse_cfg_options(args),
        **{flag: getattr(args, flag) for flag in _FORWARDED_FLAGS},
    )
    if args.dry_run:
        for run in outcome.runs:
            print("{state:9}{row}, seed {seed}: {folder}".format(**run))
        print(f"{sum(run['state'] != 'finished' for run in outcome.runs)} of {len(outcome.runs)} runs to do")
    else:
        print(format_markdown(outcome.title, format_cells(outcome.rows), outcome.notes), *outcome.files, sep="\n")
    return print_errors(outcome)
