"""The `inputs.json` of a run and of each of its tests: digests of the files that the config only names."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config

from mmxspec.config.resolution import list_dataset_configs, read_config_dataset
from mmxspec.engine.result_files import compute_file_digest
from mmxspec.studies.data import get_test_split
from mmxspec.studies.sources import compute_source_digests
from mmxspec_core.dataset_readers.fingerprint import compute_fingerprint
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import read_json, write_json
from mmxspec_core.utils.nested import iter_nested_dicts
from mmxspec_core.utils.run_paths import locate_checkpoint

INPUTS_NAME = "inputs.json"


class Inputs(msgspec.Struct):
    """SHA-256 digests. None depends on the location of the data or on the version of mmxspec.

    Attributes:
        images, labels: Of all pairs, in order.
        weights: Of each pretrained file, by the config setting that names it.
        sources: Of each of the user's modules, by name.
    """

    images: str
    labels: str
    weights: dict[str, str] = {}
    sources: dict[str, str] = {}


class DigestCache:
    """The rows of a study share most of their files, which are read once."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def compute_digest(self, paths: Iterable[str]) -> str:
        """Return one digest of the contents of these files."""
        paths = list(paths)
        unread_paths = list(set(paths) - self._digests.keys())
        try:
            with ThreadPoolExecutor() as pool:
                self._digests.update(zip(unread_paths, pool.map(compute_file_digest, unread_paths), strict=True))
        except OSError as error:
            raise InputError(str(error.strerror).lower(), error.filename) from error
        return hashlib.sha256("".join(self._digests[path] for path in paths).encode()).hexdigest()

    def compute_inputs(self, splits: list[tuple[DatasetIndex, str]], weight_files: dict[str, str]) -> Inputs:
        records = [record for index, split in splits for record in index.splits[split]]
        images = self.compute_digest(path for record in records for path in (record.visible, record.infrared))
        weights = {name: self.compute_digest([path]) for name, path in weight_files.items()}
        return Inputs(images, compute_fingerprint(records)["sha256"], weights)


def _list_loader_splits(cfg: Config, loader_key: str, split: str | None = None) -> list[tuple[DatasetIndex, str]]:
    """Return the index and the split of every dataset in a data loader. `split` overrides each dataset's own."""
    splits = []
    for dataset in list_dataset_configs(cfg.get(loader_key)):
        index = read_config_dataset(cfg, dataset)
        splits.append((index, index.resolve_split(split or dataset.get("split", "train"))))
    return splits


def _find_weight_files(cfg: Config) -> dict[str, str]:
    """Return `load_from`, each existing file that the model's config names, and the files of a timm directory."""
    paths = {}
    if cfg.get("load_from"):
        paths["load_from"] = str(locate_checkpoint(cfg.load_from))
    for node in iter_nested_dicts(cfg.model):
        for key, value in node.items():
            if not isinstance(value, str) or key == "type":
                continue
            path = os.path.expanduser(value)
            paths[f"{key}={value}"] = path
            if key == "model_name" and os.path.isdir(path):
                paths |= {f"{key}={value}/{file.name}": str(file) for file in Path(path).iterdir()}
    return {name: path for name, path in paths.items() if os.path.isfile(path)}


class RowInputs:
    """A row's resolved config and files. The digests of its images and weights are computed on first use."""

    def __init__(self, cfg: Config, test_cfg: Config, digest_cache: DigestCache) -> None:
        self._digest_cache = digest_cache
        self.cfg = cfg
        self.weight_files = _find_weight_files(cfg)
        self.sources = compute_source_digests(cfg)
        self.train_splits = _list_loader_splits(cfg, "train_dataloader")
        self.test_splits = _list_loader_splits(test_cfg, "test_dataloader", get_test_split(test_cfg))

    @cached_property
    def training(self) -> Inputs:
        inputs = self._digest_cache.compute_inputs(self.train_splits, self.weight_files)
        inputs.sources = self.sources
        return inputs

    @cached_property
    def test(self) -> Inputs:
        return self._digest_cache.compute_inputs(self.test_splits, {})


def read_inputs(directory: Path) -> Inputs | None:
    """Return None for a run of format 1, which has no such file until a study has used it."""
    path = directory / INPUTS_NAME
    if not path.exists():
        return None
    try:
        return msgspec.convert(read_json(path), Inputs)
    except msgspec.ValidationError as error:
        raise InputError(f"is not a record of a run's inputs ({error})", path) from error


def write_inputs(inputs: Inputs | dict[str, Any], directory: Path) -> None:
    write_json(msgspec.to_builtins(inputs), directory / INPUTS_NAME, indent=2)


def list_changed_inputs(stored: Inputs, current: Inputs) -> list[str]:
    """A pretrained file that has been deleted is no change, since the stored run does not need it."""
    changes = []
    if stored.images != current.images:
        changes.append("the images")
    elif stored.labels != current.labels:
        changes.append("the labels")
    for name, digest in current.weights.items():
        if stored.weights.get(name, digest) != digest:
            changes.append(f"the pretrained file ({name})")
    for name in sorted(stored.sources.keys() | current.sources.keys()):
        if stored.sources.get(name) != current.sources.get(name):
            changes.append(f"the source of the module {name}")
    return changes
