"""Planning a study: the settings, work directory and state of each run, and the jobs that profile each model."""

import hashlib
import json
import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.registry import DATASETS, DefaultScope

from mmxspec.checkpoint.format import to_plain_data
from mmxspec.checkpoint.resuming import describe_changes
from mmxspec.checkpoint.work_dir import read_run_record
from mmxspec.config.errors import wrap_config_errors
from mmxspec.config.loading import find_config, load_config
from mmxspec.config.resolution import get_class_channels, resolve_config, set_class_channels
from mmxspec.datasets.wrappers import get_dataset_fingerprint
from mmxspec.engine.start import fit_config_to_pretrained
from mmxspec.studies.data import StudyData
from mmxspec.studies.definition import Row, Study
from mmxspec.studies.inputs import DigestCache, RowInputs, list_changed_inputs, read_inputs
from mmxspec.studies.scheduling import Job
from mmxspec.studies.stamp import STAMP_NAME, build_stamp, is_stamp_current
from mmxspec_core.dataset_readers import cache_dataset_indexes
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.run_paths import contains_run, locate_checkpoint

# Resuming lets these change, but a table must not report a stored run as one with other settings.
_EXTRA_TRAINING_KEYS = ("train_dataloader.batch_size", "randomness.seed", "load_from")
_CONFIG_KEYS_OF_FLAGS = {"epochs": "train_cfg.max_epochs", "batch_size": "train_dataloader.batch_size"}


@dataclass
class Run:
    """One row with one seed. Its `state` is `new`, `started` or `finished`."""

    row: Row
    seed: int
    job: Job
    test_data: StudyData
    inputs: RowInputs
    state: str = "new"

    @property
    def work_dir(self) -> Path:
        return Path(self.job["work_dir"])

    @property
    def stamp_path(self) -> Path:
        return Path(self.job["stamp_path"])

    def is_stored(self) -> bool:
        """Results stay valid when their checkpoints have been deleted, so those count too."""
        return contains_run(self.work_dir) or any(self.work_dir.rglob(STAMP_NAME))

    def _has_current_results(self) -> bool:
        if not is_stamp_current(self.stamp_path, self.job["stamp"], self.test_data):
            return False
        stored_inputs = read_inputs(self.stamp_path.parent)
        return stored_inputs is None or not list_changed_inputs(stored_inputs, self.inputs.test)

    def update_state(self) -> None:
        if self._has_current_results():
            self.state = "finished"
        else:
            self.state = "started" if contains_run(self.work_dir) else "new"


@dataclass
class Plan:
    """The runs, ordered by seed so that an interrupted study has some of every row, and a cost job for each config."""

    runs: list[Run] = field(default_factory=list)
    cost_jobs: list[Job] = field(default_factory=list)


def _merge_settings(row: Row, study: Study, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `load_config`. Flags override the study file, and a row's options override both."""
    settings: dict[str, Any] = {}
    for key in "epochs", "img_size", "batch_size":
        if getattr(study, key):
            settings[key] = getattr(study, key)
    settings |= {key: value for key, value in flags.items() if value is not None}
    settings["options"] = study.options | settings.get("options", {}) | row.options
    return {key: value for key, value in settings.items() if _CONFIG_KEYS_OF_FLAGS.get(key, key) not in row.options}


class _RowConfig:
    """A row's config, which is loaded at once so that an invalid option is reported before anything runs."""

    def __init__(self, row: Row, study_path: Path, settings: dict[str, Any], train_data: StudyData | None) -> None:
        local_path = study_path.resolve().parent / Path(row.config).expanduser()
        self.path = str(local_path if local_path.is_file() else find_config(row.config).resolve())
        self.settings = settings | train_data.settings if train_data else settings
        self.cfg = load_config(self.path, **self.settings)
        if train_data:
            with wrap_config_errors(self.path):
                if self.cfg.get("load_from") and locate_checkpoint(self.cfg.load_from).is_file():
                    fit_config_to_pretrained(self.cfg)
                resolve_config(self.cfg)
        self.values = to_plain_data(self.cfg.to_dict())

    @cached_property
    def train_fingerprint(self) -> dict[str, Any] | None:
        with wrap_config_errors(self.path), DefaultScope.overwrite_default_scope(self.cfg.get("default_scope")):
            return get_dataset_fingerprint(DATASETS.build(self.cfg.train_dataloader.dataset))


def _get_directory_name(row: Row) -> str:
    """Derive it from the config as the study names it, so that studies with one work directory share their runs."""
    config_path = Path(row.config)
    name = re.sub(r"[^\w.-]", "_", config_path.name.removesuffix(".py"))
    if not row.options and config_path.parent == Path():
        return name
    # Stored runs are found by this digest, so its input must not change.
    content = json.dumps([row.options, config_path.parent.as_posix()], sort_keys=True)
    return f"{name}_{hashlib.sha256(content.encode()).hexdigest()[:8]}"


def _check_stored_run(run: Run, row_config: _RowConfig) -> None:
    """Raise if the work directory holds a run that was trained with other settings or data."""
    stored = read_run_record(run.work_dir)
    config = deepcopy(row_config.values)
    config["randomness"] = {**(config.get("randomness") or {}), "seed": run.seed}
    set_class_channels(config["model"], get_class_channels(stored["config"].get("model")))
    for compared in stored["config"], config:
        if compared.get("load_from"):
            compared["load_from"] = str(locate_checkpoint(compared["load_from"]).resolve())
    current = dict(config=config, data=row_config.train_fingerprint)
    if changes := describe_changes(stored, current, _EXTRA_TRAINING_KEYS):
        raise InputError(f"holds a run with other settings, so choose another --work-dir: {changes}", run.work_dir)
    stored_inputs = read_inputs(run.work_dir)
    if stored_inputs and (changed_inputs := list_changed_inputs(stored_inputs, run.inputs.training)):
        raise InputError(
            f"holds a run whose training inputs have changed: {', '.join(changed_inputs)}; "
            "restore them, or choose another --work-dir",
            run.work_dir,
        )


def _check_module_names(sources: dict[str, str], study_sources: dict[str, str], row: Row, path: Path) -> None:
    """A worker imports each module name once, so it would train a later row with an earlier row's module."""
    for name, digest in sources.items():
        if study_sources.setdefault(name, digest) != digest:
            raise InputError(f"the row {row.name} and an earlier row have different modules called {name}", path)


def _plan_run(
    row: Row, seed: int, row_config: _RowConfig, test_data: StudyData, inputs: RowInputs, results_directory: Path
) -> Run:
    work_dir = results_directory.parent
    job = dict(
        kind="run",
        title=f"{row.name}, seed {seed}",
        config=row_config.path,
        settings=row_config.settings | {"seed": seed},
        test_settings=test_data.settings,
        work_dir=str(work_dir),
        log=f"{work_dir}.log",
        stamp_path=str(results_directory / STAMP_NAME),
        stamp=build_stamp(row_config.values, test_data),
    )
    run = Run(row, seed, job, test_data, inputs)
    if run.is_stored():
        _check_stored_run(run, row_config)
    run.update_state()
    return run


def _build_cost_job(row: Row, row_config: _RowConfig, settings: dict[str, Any], runs_directory: Path) -> Job:
    options = {"classes": row_config.values.get("classes"), **settings["options"]}
    return dict(
        kind="cost",
        title=f"{row.name}, its cost",
        config=row_config.path,
        settings=settings | {"options": options},
        log=str(runs_directory / "costs.log"),
        latency=True,
    )


@cache_dataset_indexes()
def plan_study(
    study: Study,
    path: Path,
    datasets: dict[str, StudyData],
    seeds: Sequence[int],
    flags: dict[str, Any],
    work_dir: Path,
) -> Plan:
    """Validate every row's config and stored runs, without writing anything. `seeds` override the study's."""
    plan = Plan()
    runs_directory = work_dir.resolve() / "runs"
    runs_by_seed_index: dict[int, list[Run]] = {}
    configs_by_directory: dict[str, dict[str, Any]] = {}
    digest_cache = DigestCache()
    study_sources: dict[str, str] = {}
    for row in study.rows:
        if not row.config:
            continue
        settings = _merge_settings(row, study, flags)
        row_config = _RowConfig(row, path, settings, datasets.get(row.train_on))
        plan.cost_jobs.append(_build_cost_job(row, row_config, settings, runs_directory))
        if not study.train:
            continue
        directory_name, results_name = _get_directory_name(row), "test"
        if len(datasets) > 1:
            directory_name += f"_on_{study.data.index(row.train_on)}"
            results_name += f"_{study.data.index(row.test_on)}"
        if configs_by_directory.setdefault(directory_name, row_config.values) != row_config.values:
            reason = f"the row {row.name} would share the directory {directory_name} with another; rename its config"
            raise InputError(reason, path)
        test_data = datasets[row.test_on]
        test_cfg = load_config(row_config.path, **row_config.settings | test_data.settings)
        with wrap_config_errors(row_config.path):
            inputs = RowInputs(row_config.cfg, test_cfg, digest_cache)
        _check_module_names(inputs.sources, study_sources, row, path)
        for seed_index, seed in enumerate(seeds or row.seeds or study.seeds):
            results_directory = runs_directory / directory_name / f"seed_{seed}" / results_name
            run = _plan_run(row, seed, row_config, test_data, inputs, results_directory)
            runs_by_seed_index.setdefault(seed_index, []).append(run)
    for runs in runs_by_seed_index.values():
        plan.runs += runs
    return plan
