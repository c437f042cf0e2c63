"""Checking, browsing and aligning datasets."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from mmxspec.config.errors import wrap_config_errors
from mmxspec.config.resolution import resolve_config
from mmxspec.config.validation import SPLIT_KEYS
from mmxspec.datasets.batching import SampleKey
from mmxspec.structures import pad_targets
from mmxspec.visualization.batches import draw_targets
from mmxspec_core.dataset_readers import cache_dataset_indexes
from mmxspec_core.dataset_readers.splits import sample_indices_evenly
from mmxspec_core.dataset_readers.validation import check_dataset
from mmxspec_core.imaging.alignment import align_cameras
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.imaging.registration import load_homography
from mmxspec_core.utils.files import create_unused_directory, stage_outputs
from mmxspec_core.utils.output_paths import check_outside_dataset
from mmxspec_core.visualization.pairs import IGNORED, draw_pair, save_image


def check(cfg: Config, out: str | Path | None = None) -> dict[str, Any]:
    """Read every label and image of the config's dataset, and return its statistics with all of its errors."""
    settings = {key: cfg.get(key) for key in (*SPLIT_KEYS, "thermal_range", "homography")}
    return check_dataset(cfg.data_root, out, **settings)


def browse(
    cfg: Config,
    out: str | Path | None = None,
    split: str = "train",
    count: int = 16,
    augmented: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Draw evenly spaced pairs of a split, as stored or after the config's training pipeline. Return the paths."""
    cfg = deepcopy(cfg)
    output_directory = check_outside_dataset(Path(out or "work_dirs/data_browse"), cfg.data_root, "--out")
    with (
        wrap_config_errors(cfg.filename),
        cache_dataset_indexes(),
        DefaultScope.overwrite_default_scope(cfg.get("default_scope")),
    ):
        resolve_config(cfg)
        dataset = DATASETS.build({**cfg.train_dataloader.dataset, "split": split})
    reader = PairReader(cfg.get("thermal_range") or "auto", load_homography(cfg.get("homography")))
    paths = []
    if out is None:
        output_directory = create_unused_directory(output_directory)
    with stage_outputs(output_directory, overwrite) as directory:
        for index in sample_indices_evenly(len(dataset), count):
            info = dataset.get_data_info(index)
            record = info["record"]
            if augmented:
                sample = dataset[SampleKey(index, cfg.randomness.seed or 0, epoch=0, mosaic=True)]
                image = draw_targets(sample["inputs"], pad_targets([sample["data_samples"]]), 0, cfg.classes)
            else:
                pair = reader(record.visible, record.infrared)
                boxes = record.get_pixel_boxes(pair.shape[1], pair.shape[0])
                labels = [IGNORED if box.ignored else label for box, label in zip(boxes, info["labels"], strict=True)]
                captions = ["ignore" if box.ignored else box.name for box in boxes]
                image = draw_pair(pair, np.array([box.corners for box in boxes]), labels, captions)
            path = save_image(image, directory / f"{record.name}_{'augmented' if augmented else 'boxes'}.jpg")
            paths.append(output_directory / path.relative_to(directory))
    return paths


def align(
    visible: str | Path, infrared: str | Path, points: str | Path, out: str | Path, overwrite: bool = False
) -> list[float]:
    """Write `homography.json` and `overlay.png` to `out`, and return each point's reprojection error in pixels."""
    return align_cameras(visible, infrared, points, out, overwrite)
