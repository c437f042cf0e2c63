"""Reading and validating a study file."""

import json
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from mmengine.config import DictAction
from msgspec import Meta

from mmxspec.patches.config_paths import CONFIG_DIR
from mmxspec_core.formats.yaml_files import read_yaml
from mmxspec_core.utils.errors import ConfigError, InputError, summarize_error
from mmxspec_core.utils.text import format_suggestion

MAX_ROWS = MAX_SEEDS = 100
PAPER_METRICS = ("AP50", "AP", "params_m", "gmacs", "latency_ms")

Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Seeds = Annotated[list[Seed], Meta(max_length=MAX_SEEDS)]
Size = Annotated[int, Meta(ge=0)]  # 0 leaves the config's value.


class Row(msgspec.Struct):
    """A table row: a `config` to train, a third-party `results` file, or only the metrics that the `paper` reports."""

    name: str
    config: str = ""
    options: dict[str, Any] = {}
    seeds: Seeds = []
    results: str = ""
    annotations: str = ""
    train_on: str = ""
    test_on: str = ""
    baseline: bool = False
    paper: dict[str, int | float] = {}


class Study(msgspec.Struct):
    rows: Annotated[list[Row], Meta(min_length=1, max_length=MAX_ROWS)]
    title: str = ""
    data: Annotated[list[str], Meta(min_length=1)] = msgspec.field(default_factory=lambda: ["data"])
    seeds: Annotated[list[Seed], Meta(min_length=1, max_length=MAX_SEEDS)] = msgspec.field(default_factory=lambda: [0])
    train: bool = True
    epochs: Size = 0
    img_size: Size = 0
    batch_size: Size = 0
    options: dict[str, Any] = {}


def check_seeds(seeds: Sequence[Any], name: str) -> None:
    try:
        msgspec.convert(seeds, Seeds)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{name}: {error}") from error
    if len(set(seeds)) < len(seeds):
        raise ConfigError(f"{name} is {list(seeds)}; each seed must be different")


def check_label(text: str, name: str) -> None:
    """No table format can escape a control character, and a terminal would execute it."""
    if any(unicodedata.category(character) == "Cc" and character not in "\t\n\r" for character in text):
        raise ConfigError(f"{name} is {text!r}; expected text without control characters")


def _check_keys(mapping: Any, valid_keys: Collection[str], location: str) -> None:
    """msgspec can reject an unknown key too, but cannot suggest the nearest one."""
    if not isinstance(mapping, dict):
        return
    for key in mapping:
        if key not in valid_keys:
            suggestion = format_suggestion(str(key), valid_keys) or f"; expected one of {', '.join(valid_keys)}"
            raise ConfigError(f"{location} has the unknown key {key!r}{suggestion}")


def _convert_study(content: Any) -> Study:
    _check_keys(content, Study.__struct_fields__, "the study")
    if isinstance(content, dict) and isinstance(content.get("rows"), list):
        for index, row in enumerate(content["rows"]):
            _check_keys(row, Row.__struct_fields__, f"rows[{index}]")
    try:
        return msgspec.convert(content, Study)
    except msgspec.ValidationError as error:
        raise ConfigError(str(error)) from error


def _parse_options(options: dict[str, Any]) -> dict[str, Any]:
    """Parse strings as `--cfg-options` does, since YAML reads 1e-3 as a string."""
    parsed = {}
    for key, value in options.items():
        try:
            parsed[key] = DictAction._parse_iterable(value) if isinstance(value, str) else value
            json.dumps(parsed[key], sort_keys=True)  # Options are sent to the workers as JSON.
        except (AssertionError, TypeError) as error:
            raise ConfigError(f"options has {key}: {value!r}, which is invalid ({summarize_error(error)})") from error
    return parsed


def _resolve_row(row: Row, study: Study, study_directory: Path) -> None:
    """Validate a row, and fill in its defaults and paths in place."""
    check_label(row.name, "the name of a row")
    if (row.config and row.results) or not (row.config or row.results or row.paper):
        raise ConfigError(f"the row {row.name} needs either a config or results")
    _check_keys(row.paper, PAPER_METRICS, f"paper of the row {row.name}")
    check_seeds(row.seeds, f"seeds of the row {row.name}")
    row.options = _parse_options(row.options)
    row.train_on = row.train_on or study.data[0]
    row.test_on = row.test_on or row.train_on
    for key, name in ("train_on", row.train_on), ("test_on", row.test_on):
        if name not in study.data:
            raise ConfigError(f"the row {row.name} has {key}: {name}, which is not in data: {', '.join(study.data)}")
    if row.results:
        row.results = str(study_directory / Path(row.results).expanduser())
    if row.annotations:
        row.annotations = str(study_directory / Path(row.annotations).expanduser())


def find_study(name: str | Path) -> Path:
    """Return the file of a path, or of a shipped study's name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped_studies = {file.stem: file for file in sorted((CONFIG_DIR / "studies").glob("*.yml"))}
    if str(name) in shipped_studies:
        return shipped_studies[str(name)]
    suggestion = format_suggestion(str(name), shipped_studies) or f"; try {', '.join(shipped_studies)}"
    raise InputError(f"no such study{suggestion}", name)


def read_study(path: Path) -> Study:
    try:
        study = _convert_study(read_yaml(path))
        check_label(study.title, "title")
        check_seeds(study.seeds, "seeds")
        study.options = _parse_options(study.options)
        for row in study.rows:
            _resolve_row(row, study, path.parent)
    except ConfigError as error:
        raise ConfigError(error.reason, path, error.line) from error
    study.title = study.title or path.stem
    return study


def select_rows(study: Study, names: Sequence[str], path: Path) -> list[Row]:
    """Return the rows of these names, or all of them if `names` is empty."""
    row_names = [row.name for row in study.rows]
    for name in names:
        if name not in row_names:
            raise InputError(f"has no row called {name}{format_suggestion(name, row_names)}", path)
    return [row for row in study.rows if not names or row.name in names]
