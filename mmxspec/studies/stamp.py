"""The `finished` file in a run's results directory, which says what the run was tested on, and how."""

import json
from pathlib import Path
from typing import Any

from mmxspec.checkpoint.migrations.study import STAMP_VERSION, upgrade_stamp
from mmxspec.config.comparison import find_differences, get_nested
from mmxspec.studies.data import StudyData
from mmxspec_core.utils.files import read_text

STAMP_NAME = "finished"
# The fingerprint identifies the data wherever it is stored, and the cache changes no result.
_IGNORED_NAMES = ("data_root", "train_list", "test_list", "exclude_list", "cache_gib")


def _select_test_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a resolved config that can change the scores of fixed weights."""
    return dict(
        frame_size=config.get("frame_size"),
        model={key: get_nested(config, f"model.{key}") for key in ("data_preprocessor", "test_cfg")},
        test_dataloader=dict(dataset=get_nested(config, "test_dataloader.dataset")),
        test_evaluator=config.get("test_evaluator"),
        test_cfg=config.get("test_cfg"),
    )


def build_stamp(config: dict[str, Any], test_data: StudyData) -> dict[str, Any]:
    return dict(format_version=STAMP_VERSION, test_data=test_data.fingerprint, settings=_select_test_settings(config))


def _read_stamp(path: Path, test_data: StudyData) -> Any:
    text = read_text(path)
    if upgraded := upgrade_stamp(text, path, test_data.fingerprint, lambda: test_data.annotations):
        return upgraded
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return None


def is_stamp_current(path: Path, expected: dict[str, Any], test_data: StudyData) -> bool:
    """Return whether the results beside `path` are valid for `expected`. If not, the run is tested again."""
    stored = _read_stamp(path, test_data) if path.is_file() else None
    if not isinstance(stored, dict) or stored.get("format_version") != STAMP_VERSION:
        return False
    if stored["test_data"] != expected["test_data"]:
        return False
    for key, stored_value in _select_test_settings(stored["settings"]).items():
        if list(find_differences(key, stored_value, expected["settings"][key], _IGNORED_NAMES)):
            return False
    return True
