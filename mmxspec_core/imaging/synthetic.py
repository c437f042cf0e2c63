"""A synthetic night set for the demo and the tests, in which neither modality alone shows every class."""

from pathlib import Path

import cv2
import numpy as np

from mmxspec_core.utils.files import write_bytes

CLASSES = ("person", "car", "sign")
"""People are warm and unlit, cars are warm and lit, and signs are lit but as cold as their surroundings."""

_OBJECT_SIZES = ((0.13, 0.32), (0.3, 0.17), (0.17, 0.17))  # width and height, as fractions of the image's width
_COLUMN_COUNT = 3


def _draw_object_mask(label: int, width: int, height: int) -> np.ndarray:
    mask = np.zeros((height, width), np.uint8)
    if CLASSES[label] == "person":
        cv2.circle(mask, (width // 2, width // 3), width // 3, (1,), cv2.FILLED)
        mask[width * 2 // 3 :] = 1
        mask[height * 2 // 3 :, width * 2 // 5 : width * 3 // 5] = 0
    elif CLASSES[label] == "car":
        mask[height // 3 :] = mask[:, width // 4 : width * 3 // 4] = 1
    else:
        cv2.fillConvexPoly(mask, np.array([[0, height], [width // 2, 0], [width, height]], np.int32), (1,))
    return mask.astype(bool)


def generate_night_scene(rng: np.random.Generator, width: int) -> tuple[np.ndarray, list[str]]:
    """Return a pair and its labels as YOLO rows."""
    height = width * 3 // 4
    background = rng.uniform([5, 5, 5, 40], [35, 35, 35, 80], (3, 4, 4)).astype(np.float32)
    pair = cv2.resize(background, (width, height), interpolation=cv2.INTER_CUBIC)
    rows = []
    column_width = width // _COLUMN_COUNT
    for column in rng.permutation(_COLUMN_COUNT)[: rng.integers(2, _COLUMN_COUNT + 1)]:
        label = int(rng.integers(len(CLASSES)))
        relative_size = np.multiply(_OBJECT_SIZES[label], rng.uniform(0.7, 1.05))
        w, h = round(relative_size[0] * width), round(relative_size[1] * width)
        x, y = column * column_width + rng.integers(column_width - w + 1), rng.integers(height - h + 1)
        contrast = np.append(rng.uniform(30, 110, 3), rng.uniform(70, 150))
        if CLASSES[label] == "person":
            contrast[:3] = 0
        elif CLASSES[label] == "sign":
            contrast[3] = 0
        pair[y : y + h, x : x + w][_draw_object_mask(label, w, h)] += contrast
        rows.append(f"{label} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} {w / width:.6f} {h / height:.6f}\n")
    return (pair + rng.normal(0, [6, 6, 6, 3], pair.shape)).clip(0, 255).astype(np.uint8), rows


def write_night_set(root: Path, train_pairs: int, val_pairs: int, width: int, seed: int = 0) -> None:
    """Write the set as paired YOLO directories."""
    rng = np.random.default_rng(seed)
    for split, pair_count in ("train", train_pairs), ("val", val_pairs):
        visible_dir, infrared_dir = root / "visible" / split, root / "infrared" / split
        visible_dir.mkdir(parents=True)
        infrared_dir.mkdir(parents=True)
        for index in range(pair_count):
            pair, rows = generate_night_scene(rng, width)
            name = f"{split}_{index:04d}"
            for directory, image in (visible_dir, pair[..., :3]), (infrared_dir, pair[..., 3]):
                write_bytes(cv2.imencode(".png", image)[1].tobytes(), directory / f"{name}.png")
            (visible_dir / f"{name}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text(f"train: visible/train\nval: visible/val\nnames: [{', '.join(CLASSES)}]\n")
