"""Running a study and writing its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmxspec.config.validation import SPLIT_KEYS
from mmxspec.studies.data import read_study_datasets
from mmxspec.studies.definition import Row, check_label, check_seeds, find_study, read_study, select_rows
from mmxspec.studies.execution import execute_plan
from mmxspec.studies.leakage import check_held_out_frames
from mmxspec.studies.plan import Plan, plan_study
from mmxspec.studies.scheduling import get_gpu_ids
from mmxspec.studies.summary import RowMetrics, build_notes, score_finished_runs, score_third_party_rows, summarize_rows
from mmxspec.studies.tables import write_tables
from mmxspec_core.utils.output_paths import check_outside_dataset


@dataclass
class StudyOutcome:
    """The fields are the keys of the command's JSON output."""

    title: str
    runs: list[dict[str, Any]]
    rows: list[RowMetrics] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _list_runs(plan: Plan) -> list[dict[str, Any]]:
    return [dict(row=run.row.name, seed=run.seed, state=run.state, folder=str(run.work_dir)) for run in plan.runs]


def study(
    name: str | Path,
    data: Sequence[str | Path] | str | Path = (),
    seeds: Sequence[int] = (),
    work_dir: str | Path | None = None,
    results: Mapping[str, Sequence[str]] | None = None,
    only: Sequence[str] = (),
    gpus: Sequence[int] = (),
    jobs: int | None = None,
    dry_run: bool = False,
    tables_only: bool = False,
    **flags: Any,
) -> StudyOutcome:
    """Train and test the unfinished runs, and write the tables. A run that fails is listed in `problems`.

    Args:
        name: A shipped study's name, or a file.
        data: The dataset, or one for each that the study names.
        seeds: They override those of the study and its rows.
        results: Third-party rows: for each name a result file, and optionally the annotations that its ids refer to.
            A `{seed}` in the result file's name is replaced with each seed.
        only: The names of the rows to keep.
        gpus: The GPU indices; each run gets one.
        jobs: The number of concurrent runs; by default one for each GPU.
        dry_run: Only validate the study and list its runs.
        tables_only: Train nothing, and report the runs that are finished.
        flags: For every run, as in `load_config`.
    """
    path, gpu_ids = find_study(name), get_gpu_ids(gpus)
    check_seeds(list(seeds), "--seeds")
    definition = read_study(path)
    definition.rows = select_rows(definition, only, path)
    for row_name, (result_path, *annotation_paths) in (results or {}).items():
        check_label(row_name, "the NAME of --results")
        row = Row(row_name, results=result_path, annotations="".join(annotation_paths))
        row.train_on = row.test_on = definition.data[0]
        definition.rows.append(row)
    split_settings = {key: flags.pop(key, None) for key in SPLIT_KEYS}
    datasets = read_study_datasets(definition, [data] if isinstance(data, str | Path) else data, split_settings)
    work_dir = Path(work_dir or Path("work_dirs", "studies", path.stem)).expanduser()
    for dataset in datasets.values():
        check_outside_dataset(work_dir, dataset.settings["data"], "--work-dir")

    plan = plan_study(definition, path, datasets, seeds, flags, work_dir)
    row_results = score_third_party_rows(definition, datasets, seeds)  # An invalid file is reported before training.
    scored_runs = [run for run in plan.runs if run.state == "finished" or not tables_only]
    check_held_out_frames(scored_runs, None if dry_run else work_dir)
    if dry_run:
        return StudyOutcome(definition.title, _list_runs(plan))

    costs, errors = execute_plan(plan, work_dir, gpu_ids, jobs or len(gpus), tables_only)
    score_finished_runs(row_results, plan.runs, costs)
    rows = summarize_rows(row_results, datasets)
    notes = build_notes(row_results, datasets, rows)
    table_paths = write_tables(definition.title, rows, notes, work_dir, f"{path.stem}_part" if only else path.stem)
    return StudyOutcome(definition.title, _list_runs(plan), rows, notes, list(map(str, table_paths)), errors)
