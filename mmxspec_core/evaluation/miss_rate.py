"""The log-average miss rate of the class person. KAIST's frames are evaluated in its "reasonable" setting."""

from typing import Any, NamedTuple

import numpy as np

from mmxspec_core.evaluation.matching import IGNORED, TRUE_POSITIVE, GroupedBoxes, classify_detections
from mmxspec_core.evaluation.scoring_set import ScoringSet, find_person_id, is_kaist_frame
from mmxspec_core.formats.coco import Entry, is_ignored
from mmxspec_core.formats.kaist import FRAME_SIZE, LABELS, TEST_FRAMES, TEST_PEOPLE
from mmxspec_core.utils.errors import InputError

MIN_HEIGHT = 55
MIN_MARGIN = 5
_REFERENCE_FPPI = np.logspace(-2, 0, 9)


class Curve(NamedTuple):
    """The miss rate over the false positives per image, with one point per score threshold, from the highest."""

    fppi: np.ndarray
    miss_rate: np.ndarray
    frame_count: int
    box_count: int

    @property
    def log_average(self) -> float:
        """In percent."""
        sampled = self.miss_rate[np.searchsorted(self.fppi, _REFERENCE_FPPI, side="right") - 1]
        return 100 * float(sampled.prod() ** (1 / len(sampled)))


class SubsetCounts(NamedTuple):
    frame_count: int
    box_count: int  # the people who count
    ignored_count: int


def _is_reasonable(annotation: Entry, image: Entry) -> bool:
    x, y, width, height = annotation["bbox"]
    image_width = image.get("width") or FRAME_SIZE[0]
    image_height = image.get("height") or FRAME_SIZE[1]
    margin = min(x, y, image_width - x - width, image_height - y - height)
    return margin >= MIN_MARGIN and height >= MIN_HEIGHT and annotation.get("occlusion", 0) <= 1


def _select_annotations(
    content: Entry, person_id: int, kaist_images: dict[Any, Entry]
) -> tuple[list[Entry], np.ndarray]:
    """Return the people and the ignore regions, and a mask of the latter."""
    # KAIST's other labels are ignore regions, even if a file gives them categories of their own.
    kaist_ids = {category["id"] for category in content["categories"] if category["name"].casefold() in LABELS}
    annotations, ignored_flags = [], []
    for annotation in content["annotations"]:
        is_person = annotation["category_id"] == person_id
        is_counted = is_person and not is_ignored(annotation)
        kaist_image = kaist_images.get(annotation["image_id"])
        if kaist_image and annotation["category_id"] in kaist_ids:
            is_counted = is_counted and _is_reasonable(annotation, kaist_image)
        elif not is_person:
            continue
        annotations.append(annotation)
        ignored_flags.append(not is_counted)
    return annotations, np.array(ignored_flags, bool)


def _convert_to_arrays(entries: list[Entry], image_indices: dict[Any, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the image index and the box of each entry."""
    images = np.array([image_indices[entry["image_id"]] for entry in entries], int)
    return images, np.array([entry["bbox"] for entry in entries], np.float64).reshape(-1, 4)


def _compute_curve(scores: np.ndarray, is_true_positive: np.ndarray, counts: SubsetCounts) -> Curve:
    order = np.argsort(-scores)
    scores, is_true_positive = scores[order], is_true_positive[order]
    is_threshold = np.diff(scores, append=-np.inf) != 0  # No threshold separates equal scores.
    true_positives = np.append(0, is_true_positive.cumsum()[is_threshold])
    false_positives = np.append(0, (~is_true_positive).cumsum()[is_threshold])
    frame_count, box_count = counts.frame_count, counts.box_count
    return Curve(false_positives / frame_count, 1 - true_positives / box_count, frame_count, box_count)


class MissRateReport:
    """The miss rate of the subsets all, day and night.

    Attributes:
        counts: The frames, counted boxes and ignored boxes of each subset.
        curves, metrics: For each subset that has a counted box.
        is_kaist: Whether any frame has a name of KAIST's. Only those frames use the reasonable setting.
        warnings: Messages for the user about what the metrics cover.
    """

    def __init__(self, scored: ScoringSet) -> None:
        person_id = find_person_id(scored.annotations)
        if person_id is None:
            names = ", ".join(category["name"] for category in scored.annotations["categories"])
            raise InputError(f"the miss rate needs a class named person, but the classes are {names}")
        images = scored.annotations["images"]
        image_indices = {image["id"]: index for index, image in enumerate(images)}
        kaist_images = {image["id"]: image for image in images if is_kaist_frame(image)}
        self.is_kaist = bool(kaist_images)

        annotations, gt_ignored = _select_annotations(scored.annotations, person_id, kaist_images)
        gt_images, gt_bboxes = _convert_to_arrays(annotations, image_indices)
        order = np.lexsort((-np.arange(len(gt_images)), gt_images))  # Reversed, so that the first box wins an IoU tie.
        gt, gt_ignored = GroupedBoxes(gt_images[order], gt_bboxes[order]), gt_ignored[order]

        detections = [detection for detection in scored.detections if detection["category_id"] == person_id]
        pred_images, pred_bboxes = _convert_to_arrays(detections, image_indices)
        scores = np.array([detection["score"] for detection in detections], np.float64)
        # Ties are broken by the box, so the result does not depend on the order in the file.
        order = np.lexsort((*pred_bboxes.T[::-1], -scores, pred_images))
        pred, scores = GroupedBoxes(pred_images[order], pred_bboxes[order]), scores[order]
        outcomes = classify_detections(pred, gt, gt_ignored, gt_ignored[None])[0, 0]

        self.counts, self.curves = {}, {}
        for name, subset in scored.get_subsets().items():
            subset_indices = [image_indices[image["id"]] for image in subset]
            subset_ignored = gt_ignored[np.isin(gt.groups, subset_indices)]
            counts = SubsetCounts(len(subset), int((~subset_ignored).sum()), int(subset_ignored.sum()))
            self.counts[name] = counts
            if counts.box_count:
                is_selected = np.isin(pred.groups, subset_indices) & (outcomes != IGNORED)
                self.curves[name] = _compute_curve(scores[is_selected], outcomes[is_selected] == TRUE_POSITIVE, counts)
        self.metrics = {name: curve.log_average for name, curve in self.curves.items()}
        self.warnings = self._compare_with_official()

    def _compare_with_official(self) -> list[str]:
        frame_count, box_count, _ = self.counts["all"]
        if not self.is_kaist or (frame_count, box_count) == (TEST_FRAMES, TEST_PEOPLE):
            return []
        return [
            f"the counts of people and frames are {box_count:,} and {frame_count:,}, but {TEST_PEOPLE:,} and "
            f"{TEST_FRAMES:,} in KAIST's official test set, so this miss rate is not comparable with published ones"
        ]
