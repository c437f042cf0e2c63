"""Detecting result files that cover only a part of the annotations."""

from operator import itemgetter
from pathlib import Path

from mmxspec_core.evaluation.coco_tables import IOU_THRESHOLDS, CocoTables
from mmxspec_core.evaluation.matching import TRUE_POSITIVE
from mmxspec_core.evaluation.scoring_set import ScoringSet, get_image_name, sort_image_ids
from mmxspec_core.formats.coco import is_ignored
from mmxspec_core.utils.errors import InputError


def describe_coverage(scored: ScoringSet, category_id: int | None = None) -> list[str]:
    """Return warnings about the images, subsets and classes that have boxes but no detection.

    Args:
        category_id: The only class that the metric evaluates, or None for all.
    """
    boxes = [item for item in scored.annotations["annotations"] if not is_ignored(item)]
    if category_id is not None:
        boxes = [item for item in boxes if item["category_id"] == category_id]
    labeled_ids = {item["image_id"] for item in boxes}
    detected_ids = set(map(itemgetter("image_id"), scored.detections))
    missing_ids = labeled_ids - detected_ids
    warnings = []
    if missing_ids:
        first_image = next(image for image in scored.annotations["images"] if image["id"] in missing_ids)
        warnings.append(
            f"the results have no detection in {len(missing_ids):,} of the {len(labeled_ids):,} images with boxes "
            f"(the first is {get_image_name(first_image)}), so those boxes count as missed"
        )
    for name, images in scored.get_subsets().items():
        subset_ids = {image["id"] for image in images}
        if name != "all" and subset_ids & labeled_ids and not subset_ids & detected_ids:
            warnings.append(f"the results have no detection in the {name} subset, so `all` includes it as missed")
    missing_classes = {item["category_id"] for item in boxes} - set(map(itemgetter("category_id"), scored.detections))
    if missing_classes:
        names = ", ".join(item["name"] for item in scored.annotations["categories"] if item["id"] in missing_classes)
        warnings.append(f"the results have no detection of these classes, which score 0: {names[:200]}")
    return warnings


def _count_true_positives(scored: ScoringSet) -> int:
    tables = CocoTables(scored)
    return int((tables.classify_detections(tables.detections, IOU_THRESHOLDS[:1]) == TRUE_POSITIVE).sum())


def check_frame_numbering(scored: ScoringSet, path: Path) -> None:
    """Reject KAIST text results that number only the frames of a subset, as some `det-test-night.txt` files do."""
    detected_ids = set(map(itemgetter("image_id"), scored.detections))
    all_ids = sort_image_ids(scored.annotations["images"])
    for name, images in scored.get_subsets().items():
        subset_ids = dict(zip(all_ids, sort_image_ids(images), strict=False))
        if not detected_ids <= subset_ids.keys() or all(subset_ids[key] == key for key in detected_ids):
            continue
        renumbered = [{**item, "image_id": subset_ids[item["image_id"]]} for item in scored.detections]
        if _count_true_positives(ScoringSet(scored.annotations, renumbered)) > _count_true_positives(scored):
            raise InputError(
                f"covers only the {name} subset and numbers its {len(images):,} frames from 1; pass the results of "
                f"all {len(all_ids):,} frames, or the annotations of that subset",
                path,
            )
