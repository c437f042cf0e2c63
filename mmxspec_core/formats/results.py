"""JSON result files: COCO's, Ultralytics' and the `predictions.json` of `predict`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mmxspec_core.formats.coco import Entry, check_box, filter_valid_entries, is_number
from mmxspec_core.formats.kaist import parse_frame_name
from mmxspec_core.sources.directories import normalize_name, strip_suffix
from mmxspec_core.utils.errors import InputError, raise_error
from mmxspec_core.utils.files import read_json, read_text
from mmxspec_core.utils.text import format_count

type ImageName = tuple[Any, str]
"""An image id and one of its names or paths."""

_NAME_KEYS = ("file_name", "file_name_lwir", "im_name")
_MAX_PATH_DEPTH = 16
_MAX_LOWEST_SCORE = 0.1  # Above the thresholds that detectors are evaluated at, and below the default of `predict`.


class Results(NamedTuple):
    detections: list[Entry]  # each with the `image_id` and `category_id` of the annotations
    warnings: list[str]


def _list_path_suffixes(name: str) -> list[str]:
    """Return, for example, `a/b/c`, `b/c` and `c` for `A\\b\\c.jpg`."""
    parts = normalize_name(strip_suffix(name)).split("/")[-_MAX_PATH_DEPTH:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


class _ImageResolver:
    """Finds the annotated image whose path has the longest suffix in common with a result's file name."""

    def __init__(self, images: list[Entry], aliases: Iterable[ImageName]) -> None:
        self._images, self._aliases = images, aliases
        self._ids_by_suffix: dict[str, set[Any]] = defaultdict(set)
        self._ids_by_name: dict[str, set[Any]] = {}
        self._suffixes_by_id: dict[Any, list[str]] = {}
        self.has_names = any(isinstance(image.get(key), str) for image in images for key in _NAME_KEYS)

    def _index_names(self) -> None:
        names = [(image["id"], image.get(key)) for image in self._images for key in _NAME_KEYS]
        for image_id, name in (*names, *self._aliases):
            if isinstance(name, str):
                for suffix in _list_path_suffixes(name) + _list_path_suffixes(parse_frame_name(name) or name):
                    self._ids_by_suffix[suffix].add(image_id)

    def _find_candidates(self, name: str) -> set[Any]:
        if not self._ids_by_suffix:  # Most result files have only ids, and need no index.
            self._index_names()
        frame = parse_frame_name(name)
        suffixes = _list_path_suffixes(frame or name)
        for suffix in suffixes[:1] if frame else suffixes:  # Each of KAIST's videos repeats the same base names.
            image_ids = self._ids_by_suffix.get(suffix, set())
            if len(image_ids) == 1:
                self._check_single_source(next(iter(image_ids)), suffixes)
            if image_ids:
                return image_ids
        raise ValueError(f"is for {name[:200]!r}, which is not the name of an annotated image")

    def _check_single_source(self, image_id: Any, suffixes: list[str]) -> None:
        """Reject results for both `train/1.jpg` and `val/1.jpg` when only one `1.jpg` is annotated."""
        previous = self._suffixes_by_id.setdefault(image_id, suffixes)
        if suffixes[0] not in previous and previous[0] not in suffixes:
            raise ValueError(f"is for {suffixes[0]!r}, which matches the same annotated image as {previous[0]!r}")

    def find_image_id(self, name: str, stated_id: Any) -> Any:
        if name not in self._ids_by_name:
            self._ids_by_name[name] = self._find_candidates(name)
        image_ids = self._ids_by_name[name]
        if len(image_ids) == 1:
            return next(iter(image_ids))
        # Ultralytics writes a numeric stem as the id, which then equals an image's id only by coincidence.
        is_stem = _list_path_suffixes(name)[-1].lstrip("0") == str(stated_id).lstrip("0")
        if isinstance(stated_id, int | float | str) and stated_id in image_ids and not is_stem:
            return stated_id
        raise ValueError(f"is for {name[:200]!r}, which matches {len(image_ids):,} images; include its directory")


def _describe_predictions(detections: list[Entry], unknown_labels: Counter[str]) -> list[str]:
    """Return the warnings about a file that `predict` wrote."""
    warnings = []
    if unknown_labels:
        count, names = format_count(unknown_labels.total(), "detection"), ", ".join(unknown_labels)
        warnings.append(f"left out {count} of classes that the annotations do not have: {names[:200]}")
    lowest_score = min(detection["score"] for detection in detections)
    if lowest_score > _MAX_LOWEST_SCORE:
        warnings.append(
            f"the lowest score is {lowest_score:.3g}; a score threshold makes the metrics worse than those of `test`, "
            "so run `predict` with --score-thr 0.001"
        )
    return warnings


def _decode_results(path: str | Path) -> Any:
    try:
        return msgspec.json.decode(read_text(path))  # It takes less than half the time of `json` on a large file.
    except (msgspec.DecodeError, RecursionError):
        return read_json(path)  # This names the line of a syntax error, and decodes NaN so that its entry is named.


def read_json_results(path: str | Path, annotations: Entry, aliases: Iterable[ImageName] = ()) -> Results:
    """Read a list of detections. Its `file_name` or `image` identifies a detection's image, or else its `image_id`.

    Args:
        aliases: Further names of the annotated images, such as the paths of their files.
    """
    content = _decode_results(path)
    if not isinstance(content, list):
        raise InputError("is not a COCO result file, which is a list of detections", path)
    image_ids = {image["id"] for image in annotations["images"]}
    ids_by_label = {category["name"].casefold(): category["id"] for category in annotations["categories"]}
    category_ids = set(ids_by_label.values())
    resolver = _ImageResolver(annotations["images"], aliases)
    unknown_labels: Counter[str] = Counter()
    has_labels = False

    def resolve_detection(detection: Entry) -> None:
        nonlocal has_labels
        if "category_id" not in detection and isinstance(detection.get("label"), str):
            has_labels = True
            detection["category_id"] = ids_by_label.get(detection["label"].casefold())
            if detection["category_id"] is None:
                unknown_labels[detection["label"]] += 1
                return
        if "file_name" in detection or "image" in detection:
            name = detection.get("file_name") or detection.get("image")
            if isinstance(name, str) and resolver.has_names:
                detection["image_id"] = resolver.find_image_id(name, detection.get("image_id"))
        check_box(detection, image_ids, category_ids)
        if not is_number(detection.get("score")):
            raise ValueError("has no `score`")

    detections = filter_valid_entries(content, "detection", resolve_detection, path, raise_error)
    if not has_labels:
        return Results(detections, [])
    detections = [detection for detection in detections if detection["category_id"] is not None]
    if not detections:
        actual, expected = ", ".join(unknown_labels)[:200], ", ".join(ids_by_label)[:200]
        raise InputError(f"its labels ({actual}) include none of the annotated classes ({expected})", path)
    return Results(detections, _describe_predictions(detections, unknown_labels))
