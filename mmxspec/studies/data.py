"""The datasets of a study."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmxspec.studies.definition import Study
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.fingerprint import compute_fingerprint
from mmxspec_core.evaluation.scoring import build_split_annotations
from mmxspec_core.formats.coco import Entry
from mmxspec_core.utils.errors import InputError


class StudyData:
    """One dataset of a study, indexed once.

    Attributes:
        settings: The arguments of `load_config` that select it.
        split: The split that runs are scored on.
    """

    def __init__(self, path: str | Path, split_settings: dict[str, Any]) -> None:
        self.settings = dict(data=str(Path(path).expanduser().resolve()), **split_settings)
        self.index = read_dataset(self.settings["data"], **split_settings)
        self.index.raise_split_errors(None)
        self.split = self.index.resolve_split("holdout" if split_settings.get("holdout") else "test")

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """It covers every split, since a config may test on any of them."""
        return {split: compute_fingerprint(records) for split, records in self.index.splits.items()}

    @cached_property
    def annotations(self) -> Entry:
        return build_split_annotations(self.index, self.split)


def get_test_split(cfg: Config) -> str | None:
    """Return the split that a run is scored on, or None for the one that its config names."""
    return "holdout" if cfg.get("holdout") else None


def read_study_datasets(
    study: Study, paths: Sequence[str | Path], split_settings: dict[str, Any]
) -> dict[str, StudyData]:
    """Return a dataset for each name in `study.data`. A study that trains nothing may have none."""
    if not paths and not study.train:
        return {}
    if len(paths) != len(study.data):
        raise InputError(f"this study needs --data {' '.join(name.upper() for name in study.data)}")
    return {name: StudyData(path, split_settings) for name, path in zip(study.data, paths, strict=True)}
