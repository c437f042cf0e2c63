"""Writing the user's pairs in the quantity and the formats that a benchmark needs."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmxspec.datasets import PairDataset
from mmxspec_core.dataset_readers.splits import sample_indices_evenly
from mmxspec_core.imaging.decoding import PairReader, resize

_MAX_DISTINCT_PAIRS = 300


def read_labeled_pair(data_info: dict[str, Any]) -> tuple[np.ndarray, str]:
    """Return a dataset's pair and its YOLO labels. They omit ignore regions, which that format cannot express."""
    record = data_info["record"]
    pair = PairReader()(record.visible, record.infrared)
    height, width = pair.shape[:2]
    rows = []
    for label, box in zip(data_info["labels"], record.get_pixel_boxes(width, height), strict=True):
        if box.ignored:
            continue
        # Ultralytics drops a whole image for one box that extends outside it.
        x1, y1, x2, y2 = np.clip(box.corners, 0, (width, height, width, height))
        center_x, center_y = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
        rows.append(f"{label} {center_x} {center_y} {(x2 - x1) / width} {(y2 - y1) / height}\n")
    return pair, "".join(rows)


def read_labeled_pairs(data: str, count: int) -> tuple[list[tuple[np.ndarray, str]], list[str]]:
    """Return up to `count` evenly spaced pairs of the train split with their YOLO labels, and the class names."""
    dataset = PairDataset(data, "train")
    pairs = [read_labeled_pair(dataset.get_data_info(index)) for index in sample_indices_evenly(len(dataset), count)]
    return pairs, list(dataset.metainfo["classes"])


def _write_tiff(path: Path, pair: np.ndarray) -> None:
    cv2.imwritemulti(str(path), cv2.split(pair), [cv2.IMWRITE_TIFF_COMPRESSION, 1])


def _write_ultralytics_data_file(directory: Path, names: Sequence[str], channels: int) -> Path:
    settings = dict(path=str(directory), train="images/train", val="images/val", channels=channels, names=names)
    (directory / "data.yaml").write_text(json.dumps(settings))
    return directory / "data.yaml"


def write_ultralytics_dataset(train: PairDataset, test: PairDataset, modality: str, directory: Path) -> Path:
    """Write both splits losslessly, each file named by its index, and return the data file.

    Args:
        modality: `both` for four-page TIFFs, or `visible` or `infrared` for PNGs.
    """
    for split, dataset in ("train", train), ("val", test):
        image_directory, label_directory = directory / "images" / split, directory / "labels" / split
        image_directory.mkdir(parents=True)
        label_directory.mkdir(parents=True)
        for index in range(len(dataset)):
            pair, labels = read_labeled_pair(dataset.get_data_info(index))
            (label_directory / f"{index}.txt").write_text(labels)
            if modality == "both":
                _write_tiff(image_directory / f"{index}.tiff", pair)
            else:
                image = pair[..., 3] if modality == "infrared" else pair[..., :3]
                cv2.imwrite(str(image_directory / f"{index}.png"), image)
    return _write_ultralytics_data_file(directory, train.metainfo["classes"], 4 if modality == "both" else 3)


class _PairPaths(NamedTuple):
    visible: Path
    infrared: Path
    labels: Path
    ultralytics_image: Path
    ultralytics_labels: Path


def _get_pair_paths(directory: Path, split: str, index: int) -> _PairPaths:
    stem = f"{split}/{split}{index:06d}"
    return _PairPaths(
        visible=directory / f"ours/visible/{stem}.jpg",
        infrared=directory / f"ours/infrared/{stem}.jpg",
        labels=directory / f"ours/visible/{stem}.txt",
        ultralytics_image=directory / f"peer/images/{stem}.tiff",
        ultralytics_labels=directory / f"peer/labels/{stem}.txt",
    )


def _write_pair(paths: _PairPaths, pair: np.ndarray, labels: str) -> None:
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(paths.visible), pair[..., :3])
    cv2.imwrite(str(paths.infrared), pair[..., 3])
    _write_tiff(paths.ultralytics_image, pair)
    paths.labels.write_text(labels)
    paths.ultralytics_labels.write_text(labels)


def _flip_pair(pair: np.ndarray, labels: str) -> tuple[np.ndarray, str]:
    rows = map(str.split, labels.splitlines())
    return cv2.flip(pair, 1), "".join(f"{label} {1 - float(x)} {' '.join(rest)}\n" for label, x, *rest in rows)


def write_datasets(data: str, directory: Path, train: int, val: int = 2, size: tuple[int, int] | None = None) -> Path:
    """Write `train` and `val` pairs, repeated if needed, as JPEGs in `ours/` and multi-page TIFFs in `peer/`."""
    pairs, names = read_labeled_pairs(data, min(max(train, val), _MAX_DISTINCT_PAIRS))
    for split, count in ("train", train), ("val", val):
        for index in range(count):
            paths = _get_pair_paths(directory, split, index)
            if index < len(pairs):
                # Copies of training frames would be rejected in val.
                pair, labels = pairs[index] if split == "train" else _flip_pair(*pairs[index])
                _write_pair(paths, resize(pair, *size) if size else pair, labels)
            else:
                for source, link in zip(_get_pair_paths(directory, split, index % len(pairs)), paths, strict=True):
                    os.link(source, link)
    (directory / "ours/data.yaml").write_text(json.dumps(dict(train="visible/train", val="visible/val", names=names)))
    _write_ultralytics_data_file(directory / "peer", names, channels=4)
    return directory
