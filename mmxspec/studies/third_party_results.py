"""Third-party result files, whose ids may be those of a third-party annotation file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from mmxspec.studies.data import StudyData
from mmxspec.studies.definition import Row
from mmxspec_core.evaluation.scoring import read_results
from mmxspec_core.evaluation.scoring_set import ScoringSet, get_image_name
from mmxspec_core.formats.coco import Entry, read_coco
from mmxspec_core.formats.kaist import parse_frame_name
from mmxspec_core.utils.errors import InputError


def _normalize_frame_name(name: str) -> str:
    return parse_frame_name(name) or PureWindowsPath(name).stem.casefold()  # It accepts both path separators.


def _map_image_ids(source: Entry, data: StudyData, source_path: str) -> dict[int | str, int | str]:
    """Return the test split's image id for each of `source`, matched by file name."""
    ids_by_name = defaultdict(set)
    for image in source["images"]:
        ids_by_name[_normalize_frame_name(get_image_name(image))].add(image["id"])
    image_ids: dict[int | str, int | str] = {}
    for record, image in zip(data.index.splits[data.split], data.annotations["images"], strict=True):
        source_ids = set()
        for name in record.name, record.visible, record.infrared:
            source_ids |= ids_by_name[_normalize_frame_name(name)]
        if not source_ids:
            raise InputError(f"has no image named as the test frame {record.name}", source_path)
        if len(source_ids) > 1 or source_ids <= image_ids.keys():
            raise InputError(f"has several images named as the test frame {record.name}", source_path)
        image_ids[source_ids.pop()] = image["id"]
    return image_ids


def _map_category_ids(source: Entry, data: StudyData, source_path: str) -> dict[int, int]:
    """Return the test split's category id for each of `source`, matched by name."""
    source_ids = {category["name"].casefold(): category["id"] for category in source["categories"]}
    target_ids = {category["name"].casefold(): category["id"] for category in data.annotations["categories"]}
    if missing_names := target_ids.keys() - source_ids.keys():
        raise InputError(f"lacks classes of the test split: {', '.join(sorted(missing_names))}", source_path)
    return {source_ids[name]: category_id for name, category_id in target_ids.items()}


def _translate_ids(detections: list[Entry], source: Entry, data: StudyData, source_path: str) -> list[Entry]:
    image_ids = _map_image_ids(source, data, source_path)
    category_ids = _map_category_ids(source, data, source_path)
    return [
        {**item, "image_id": image_ids[item["image_id"]], "category_id": category_ids[item["category_id"]]}
        for item in detections
        if item["image_id"] in image_ids and item["category_id"] in category_ids
    ]


def read_third_party_results(row: Row, seeds: Sequence[int], data: StudyData) -> Iterator[tuple[ScoringSet, list[str]]]:
    """Yield the row's results and their warnings: for each seed if `row.results` contains `{seed}`, else once."""
    source = read_coco(row.annotations) if row.annotations else data.annotations
    for path in dict.fromkeys(row.results.replace("{seed}", str(seed)) for seed in seeds):
        detections, warnings = read_results(Path(path), source)
        if row.annotations:
            detections = _translate_ids(detections, source, data, row.annotations)
        yield ScoringSet(data.annotations, detections), warnings
