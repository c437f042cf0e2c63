"""Scoring any detector's result file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.evaluation.coco import CocoReport
from mmxspec_core.evaluation.coco_tables import DEFAULT_MAX_DETS
from mmxspec_core.evaluation.coverage import check_frame_numbering, describe_coverage
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.evaluation.scoring_set import (
    Frame,
    ScoringSet,
    build_coco_annotations,
    find_person_id,
    is_kaist_frame,
    sort_image_ids,
)
from mmxspec_core.formats.coco import Entry, read_coco
from mmxspec_core.formats.kaist import (
    FRAME_SIZE,
    PERSON,
    TEST_FRAMES,
    is_test_frame,
    parse_frame_name,
    read_kaist_labels,
    read_kaist_results,
)
from mmxspec_core.formats.results import ImageName, Results, read_json_results
from mmxspec_core.imaging.decoding import read_visible_size
from mmxspec_core.sources.directories import IMAGE_SUFFIXES, walk_files
from mmxspec_core.utils.errors import ConfigError, InputError, raise_error
from mmxspec_core.utils.garbage_collection import pause_garbage_collection


def _read_kaist_directory(directory: Path) -> Entry:
    """Read a directory that contains only labels. The frames are sorted by name, as in the official list."""
    files: dict[str, str] = {}
    for name, path in walk_files(directory, [".txt", ".xml"]):
        frame = parse_frame_name(name)
        if frame is None:
            continue
        if frame in files:
            raise InputError(f"labels the same frame as {files[frame]}; pass the directory of one release", path)
        files[frame] = path
    names = sorted(filter(is_test_frame, files)) or sorted(files)
    if 0 < abs(len(names) - TEST_FRAMES) < TEST_FRAMES / 10:  # Results use frame numbers, which a missing file shifts.
        raise InputError(f"labels {len(names):,} test frames; the official test set has {TEST_FRAMES:,}", directory)
    frames = (Frame(i, name, *FRAME_SIZE, read_kaist_labels(files[name], raise_error)) for i, name in enumerate(names))
    return build_coco_annotations(frames, {PERSON: 1})


def build_split_annotations(index: DatasetIndex, split: str) -> Entry:
    split = index.resolve_split(split)
    index.raise_split_errors(split)
    frames = []
    for i, record in enumerate(index.splits[split]):
        size = read_visible_size(record.visible)
        frames.append(Frame(record.get_image_id(i), record.name, *size, record.get_pixel_boxes(*size)))
    return build_coco_annotations(frames, index.get_category_ids(split))


def _read_annotations(path: Path, split: str, split_settings: dict[str, Any]) -> tuple[Entry, list[ImageName]]:
    """Return the annotations in COCO's format, and the paths of their images if `path` is a dataset."""
    if path.suffix.lower() == ".json" or not path.exists():
        return read_coco(path), []
    if path.is_dir() and not any(walk_files(path, IMAGE_SUFFIXES)):
        labels = _read_kaist_directory(path)
        if labels["images"]:
            return labels, []
    index = read_dataset(path, **split_settings)
    annotations = build_split_annotations(index, split)
    aliases = []
    for image, record in zip(annotations["images"], index.splits[index.resolve_split(split)], strict=True):
        aliases += [(image["id"], record.visible), (image["id"], record.infrared)]
    return annotations, aliases


def read_results(path: Path, annotations: Entry, aliases: Iterable[ImageName] = ()) -> Results:
    if path.suffix.lower() == ".json":
        return read_json_results(path, annotations, aliases)
    person_id = find_person_id(annotations)
    if person_id is None:
        raise InputError("is read as KAIST text results, but the annotations have no class named person", path)
    detections = read_kaist_results(path, sort_image_ids(annotations["images"]), person_id)
    check_frame_numbering(ScoringSet(annotations, detections), path)
    return Results(detections, [])


def _score_miss_rate(scored: ScoringSet, annotation_path: str | Path, result_path: str | Path) -> MissRateReport:
    person_id = find_person_id(scored.annotations)
    if person_id is None:
        raise InputError("has no class named person, which the miss rate needs", annotation_path)
    if scored.detections and all(item["category_id"] != person_id for item in scored.detections):
        raise InputError(f"has no detection with the category_id of person, which is {person_id}", result_path)
    report = MissRateReport(scored)
    if not report.curves:
        setting = " in the reasonable setting" if report.is_kaist else ""
        ignored_count = report.counts["all"].ignored_count
        raise InputError(f"has no person who counts{setting}, and {ignored_count:,} ignored", annotation_path)
    return report


@pause_garbage_collection()
def score(
    annotations: str | Path,
    detections: str | Path,
    metric: str | None = None,
    split: str = "test",
    max_dets: int | None = None,
    **split_settings: Any,
) -> CocoReport | MissRateReport:
    """Score COCO JSON, `predictions.json` or KAIST text results. The report has the `metrics` and any `warnings`.

    Args:
        annotations: A COCO JSON file, a directory of KAIST labels, or a dataset.
        metric: `coco` or `miss-rate`; by default the miss rate for KAIST's frames and COCO for others.
        split, split_settings: For a dataset: its split, and `holdout`, `train_list` or `test_list`.
        max_dets: How many detections of each class in each image COCO AP counts; by default 100.
    """
    if metric not in (None, "coco", "miss-rate"):
        raise ConfigError(f"metric is {metric!r}; expected 'coco' or 'miss-rate'")
    coco_gt, aliases = _read_annotations(Path(annotations).expanduser(), split, split_settings)
    if not coco_gt["annotations"]:
        raise InputError("contains no boxes to score against", annotations)
    results = read_results(Path(detections).expanduser(), coco_gt, aliases)
    scored = ScoringSet(coco_gt, results.detections)
    if metric is None:
        metric = "miss-rate" if all(map(is_kaist_frame, coco_gt["images"])) else "coco"
    report: CocoReport | MissRateReport
    if metric == "coco":
        report = CocoReport(scored, DEFAULT_MAX_DETS if max_dets is None else max_dets)
        report.warnings += describe_coverage(scored)
    elif max_dets is not None:
        raise ConfigError(f"max_dets={max_dets} applies only to --metric coco; the miss rate counts every detection")
    else:
        report = _score_miss_rate(scored, annotations, detections)
        report.warnings += describe_coverage(scored, find_person_id(coco_gt))
    report.warnings += results.warnings
    return report
