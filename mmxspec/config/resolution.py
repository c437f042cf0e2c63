"""Passing a config's top-level settings to everything that depends on them."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATASETS, TRANSFORMS

from mmxspec.config.components import find_component, is_component_of
from mmxspec.config.upstream_models import adapt_upstream_model
from mmxspec.config.validation import LOADER_KEYS, SHARED_KEYS, SPLIT_KEYS
from mmxspec.datasets import PairDataset
from mmxspec.engine.machine import choose_worker_count, select_device
from mmxspec.models import YOLO11HeadModule
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.imaging.padding import check_img_size
from mmxspec_core.imaging.registration import load_homography
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.limits import count_usable_cores
from mmxspec_core.utils.nested import iter_nested_dicts


def get_shared_arguments(config: dict[str, Any]) -> list[str]:
    """Return the `SHARED_KEYS` that a dataset or transform takes.

    Upstream components, which are in their own package's registry, use some of these names for other things.
    """
    name = config.get("type")
    component = isinstance(name, str) and (DATASETS.module_dict.get(name) or TRANSFORMS.module_dict.get(name))
    return [key for key in SHARED_KEYS if key in signature(component).parameters] if component else []


def list_dataset_configs(loaders: Any) -> list[dict[str, Any]]:
    """Return the config of each `PairDataset` in a data loader config, or in a list of them."""
    return [node for node in iter_nested_dicts(loaders) if is_component_of(node, "train_dataloader", PairDataset)]


def _has_separate_val_root(cfg: Config) -> bool:
    train_datasets = list_dataset_configs(cfg.get("train_dataloader"))
    train_roots = {dataset.get("data_root") or cfg.get("data_root") for dataset in train_datasets}
    val_roots = {dataset.get("data_root") for dataset in list_dataset_configs(cfg.get("val_dataloader"))}
    return bool(val_roots - train_roots - {None})


def set_shared(cfg: Config, key: str, value: Any) -> None:
    """Set one of `SHARED_KEYS` for the whole config, over the value that a dataset or transform has of its own.

    Concatenated datasets that differ in a value keep theirs, since it is what tells them apart. So does a
    validation set whose `data_root` is not that of the train set.
    """
    keeps_val_root = key == "data_root" and _has_separate_val_root(cfg)
    cfg[key] = value
    for loader_key in LOADER_KEYS:
        if keeps_val_root and loader_key == "val_dataloader":
            continue
        loader = cfg.get(loader_key)
        nodes = [node for node in iter_nested_dicts(loader) if key in get_shared_arguments(node)]
        if len(list_dataset_configs(loader)) < 2 or all(node.get(key) == nodes[0].get(key) for node in nodes):
            for node in nodes:
                node.pop(key, None)


def set_num_classes(model: dict[str, Any], classes: Sequence[str] | None) -> None:
    for node in iter_nested_dicts(model):
        if "num_classes" in node and classes:
            node["num_classes"] = len(classes)


def _list_head_modules(model: Any) -> list[dict[str, Any]]:
    return [node for node in iter_nested_dicts(model) if is_component_of(node, "model", YOLO11HeadModule)]


def set_class_channels(model: dict[str, Any], class_channels: int | None) -> None:
    if class_channels:
        for head_module in _list_head_modules(model):
            head_module["class_channels"] = class_channels


def get_class_channels(model: Any) -> int | None:
    """Return the channel count of the class branch, which training takes from a pretrained file."""
    for head_module in _list_head_modules(model):
        if isinstance(head_module.get("class_channels"), int):
            return head_module["class_channels"]
    return None


def read_config_dataset(cfg: Config, dataset: dict[str, Any] | None = None) -> DatasetIndex:
    """Index the top-level `data_root`, or that of one dataset config."""
    data_root, *split_settings = ((dataset or {}).get(key, cfg.get(key)) for key in ("data_root", *SPLIT_KEYS))
    if not data_root:
        raise ConfigError("data_root is not set; pass --data")
    return read_dataset(data_root, *split_settings)


def _get_dataset_classes(dataset: dict[str, Any]) -> Sequence[str] | None:
    return (dataset.get("metainfo") or {}).get("classes") or dataset.get("classes")


def _resolve_classes(cfg: Config) -> None:
    """Without top-level `classes`, take those of the train datasets, or else of the others."""
    if isinstance(cfg.get("classes"), str):
        cfg.classes = [cfg.classes]
    datasets = list_dataset_configs([cfg.get(key) for key in LOADER_KEYS])
    if not cfg.get("classes"):
        names_by_key: dict[str, str] = {}
        for dataset in list_dataset_configs(cfg.get("train_dataloader")) or datasets or [{}]:
            index = read_config_dataset(cfg, dataset)
            index.raise_split_errors(None)
            for name in _get_dataset_classes(dataset) or index.classes:
                names_by_key.setdefault(name.casefold(), name)
        cfg.classes = list(names_by_key.values())
    for dataset in datasets:
        classes = _get_dataset_classes(dataset)
        if classes and list(classes) != list(cfg.classes):
            raise ConfigError(
                f"a dataset has classes={classes}, but the model has classes={cfg.classes}; "
                "set classes at the top level only"
            )


def _is_default_evaluator(evaluator: Any) -> bool:
    if not isinstance(evaluator, dict):
        return False
    return evaluator.get("type") == "PairCocoMetric" and evaluator.keys() <= {"type", "max_dets"}


def _add_miss_rate(cfg: Config) -> None:
    """The default evaluator also reports the miss rate on KAIST."""
    for role in "val", "test":
        datasets, evaluator = list_dataset_configs(cfg.get(f"{role}_dataloader")), cfg.get(f"{role}_evaluator")
        is_default = bool(datasets) and _is_default_evaluator(evaluator)
        if is_default and all(read_config_dataset(cfg, dataset).uses_miss_rate for dataset in datasets):
            cfg[f"{role}_evaluator"] = [evaluator, dict(type="MissRateMetric")]


def _resolve_loader(cfg: Config, loader: dict[str, Any]) -> None:
    device = select_device(cfg.get("device"))
    worker_count = loader.setdefault("num_workers", choose_worker_count(count_usable_cores(), device.type != "cpu"))
    loader["persistent_workers"] = worker_count > 0 and loader.get("persistent_workers", True)
    loader.setdefault("pin_memory", device.type == "cuda")
    if cfg.get("train_dataloader"):
        loader.setdefault("batch_size", cfg.train_dataloader.batch_size)
    for node in list(iter_nested_dicts(loader["dataset"])):
        for key in get_shared_arguments(node):
            if cfg.get(key) is not None:
                node.setdefault(key, cfg[key])
        if "homography" in node:
            node["homography"] = load_homography(node["homography"])


def _use_pair_sampler(loader: dict[str, Any] | None) -> None:
    """`PairSampler` gives the order of MMEngine's default sampler, and also seeds each sample."""
    if (
        loader
        and list_dataset_configs(loader)
        and find_component(loader.get("sampler"), "train_dataloader") is DefaultSampler
    ):
        loader["sampler"]["type"] = "PairSampler"


def resolve_config(cfg: Config) -> None:
    """Fill in, in place, what the config leaves to its top-level settings, the data and the machine."""
    check_img_size(cfg.get("img_size"))
    adapt_upstream_model(cfg)
    for key in "data_root", "train_list", "test_list", "exclude_list":  # Absolute, so that a run finds its data.
        if cfg.get(key):
            cfg[key] = str(Path(cfg[key]).expanduser().resolve())
    cfg.thermal_range = cfg.get("thermal_range") or "auto"
    cfg.homography = load_homography(cfg.get("homography"))
    _resolve_classes(cfg)
    set_num_classes(cfg.model, cfg.classes)
    _add_miss_rate(cfg)
    _use_pair_sampler(cfg.get("train_dataloader"))
    for key in LOADER_KEYS:
        if cfg.get(key):
            _resolve_loader(cfg, cfg[key])
