"""The paper's Figure 8: the ground truth next to each model's detections, with the errors circled."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmxspec_core.evaluation.matching import assign_detections
from mmxspec_core.formats.boxes import Box, xyxy_to_xywh
from mmxspec_core.imaging.decoding import resize
from mmxspec_core.inference.detections import Detections
from mmxspec_core.visualization.pairs import IGNORED, draw_pair, format_captions
from mmxspec_core.visualization.text import draw_text

MISSED = (0, 255, 255)  # yellow, as in the paper
FALSE_POSITIVE = (255, 64, 0)  # blue
_PANEL_WIDTH_RANGE = (400, 960)
_MAX_PANEL_HEIGHT = 8192
_Boxes = Sequence[Sequence[float]]  # rows of x1, y1, x2, y2


def _convert_to_xywh(boxes: _Boxes) -> np.ndarray:
    return xyxy_to_xywh(np.reshape(boxes, (-1, 4)))


def find_mistakes(gt_boxes: Sequence[Box], detections: Detections) -> tuple[_Boxes, _Boxes]:
    """Return the false negatives and the false positives at IoU 0.5. Classes are matched by name."""
    false_negatives: list[Sequence[float]] = []
    false_positives: list[Sequence[float]] = []
    pred_names = [name.casefold() for name in detections["names"]]
    for name in sorted({box.name.casefold() for box in gt_boxes}.union(pred_names)):
        counted = [box.corners for box in gt_boxes if box.name.casefold() == name and not box.ignored]
        ignored = [box.corners for box in gt_boxes if box.name.casefold() == name and box.ignored]
        predicted = [box for box, other in zip(detections["bboxes"], pred_names, strict=True) if other == name]
        gt_indices, is_covered = assign_detections(
            _convert_to_xywh(predicted), _convert_to_xywh(counted), _convert_to_xywh(ignored)
        )
        false_negatives += [box for index, box in enumerate(counted) if index not in gt_indices]
        false_positives += [predicted[index] for index in np.flatnonzero((gt_indices < 0) & ~is_covered)]
    return false_negatives, false_positives


def _circle_boxes(image: np.ndarray, boxes: np.ndarray, color: tuple[int, int, int]) -> None:
    for x1, y1, x2, y2 in boxes.tolist():
        center = (x1 + x2) / 2, (y1 + y2) / 2
        axes = 1.3 * (x2 - x1) + 10, 1.3 * (y2 - y1) + 10
        cv2.ellipse(image, (center, axes, 0), color, 2, cv2.LINE_AA)


def _stack_column(title: str, panels: list[np.ndarray]) -> np.ndarray:
    banner = np.full((24, panels[0].shape[1], 3), 255, np.uint8)
    draw_text(banner, title, (4, 17), (0, 0, 0), scale=1)
    return np.vstack([banner, *panels])


def draw_comparison(
    pair: np.ndarray, gt_boxes: Sequence[Box], columns: Sequence[tuple[str, Detections]], classes: Sequence[str]
) -> np.ndarray:
    """Draw a column for the ground truth and one for each titled model, with the visible image above the infrared."""
    height, width = pair.shape[:2]
    scale_factor = min(int(np.clip(width, *_PANEL_WIDTH_RANGE)) / width, _MAX_PANEL_HEIGHT / height)
    pair = resize(pair, max(round(width * scale_factor), 1), max(round(height * scale_factor), 1))
    labels_by_name = {name.casefold(): label for label, name in enumerate(classes)}

    def scale_boxes(boxes: _Boxes) -> np.ndarray:
        return np.reshape(boxes, (-1, 4)) * scale_factor

    def draw_panels(boxes: _Boxes, names: Sequence[str], captions: Sequence[str]) -> list[np.ndarray]:
        labels = [labels_by_name.get(name.casefold(), IGNORED) for name in names]
        image = draw_pair(pair, scale_boxes(boxes), labels, captions)
        return [np.ascontiguousarray(panel) for panel in np.hsplit(image, 2)]

    gt_names = ["ignore" if box.ignored else box.name for box in gt_boxes]
    gt_panels = draw_panels([box.corners for box in gt_boxes], gt_names, gt_names)
    images = [_stack_column("labels (yellow: missed, blue: false positive)", gt_panels)]
    for title, detections in columns:
        false_negatives, false_positives = find_mistakes(gt_boxes, detections)
        panels = draw_panels(detections["bboxes"], detections["names"], format_captions(detections))
        for panel in panels:
            _circle_boxes(panel, scale_boxes(false_negatives), MISSED)
            _circle_boxes(panel, scale_boxes(false_positives), FALSE_POSITIVE)
        images.append(_stack_column(f"{len(false_negatives)} missed, {len(false_positives)} false: {title}", panels))
    return np.hstack(images)
