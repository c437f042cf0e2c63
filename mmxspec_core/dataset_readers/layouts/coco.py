"""COCO JSON: one file for each split. An image has a `file_name_lwir`, or its `file_name` is in two directories."""

from collections import defaultdict
from pathlib import Path

from mmxspec_core.dataset_readers.assembly import read_records
from mmxspec_core.dataset_readers.image_search import ImageCatalog
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.labels import CocoLabelReader
from mmxspec_core.dataset_readers.pairing import ImagePairs
from mmxspec_core.dataset_readers.splits import SPLITS, split_words
from mmxspec_core.formats.coco import Entry, read_coco
from mmxspec_core.sources.directories import Files, find_child, normalize_name, strip_suffix, walk_files
from mmxspec_core.utils.errors import ErrorHandler, InputError
from mmxspec_core.utils.limits import check_class_count

TITLE = "COCO JSON"


def _find_annotation_files(root: Path) -> dict[str, list[str]]:
    files = defaultdict(list)
    for directory in root, find_child(root, "annotations"):
        for name, path in walk_files(directory, [".json"], recursive=False):
            for split in split_words(name).intersection(SPLITS):
                files[split].append(path)
    return {split: files[split] for split in SPLITS if split in files}


def matches_layout(root: Path) -> bool:
    return bool(_find_annotation_files(root))


def _pair_listed_images(
    images: list[Entry], catalog: ImageCatalog, split: str, source: str, report: ErrorHandler
) -> tuple[ImagePairs, dict[str, Entry]]:
    """Return the pairs that the entries in `images` name, and those entries by key, in the order of the file."""
    has_infrared_names = any("file_name_lwir" in image for image in images)

    def find_keys(field: str, modality: str) -> list[str]:
        if not images or not all(isinstance(image.get(field), str) for image in images):
            raise InputError(f"must have images, each with a `{field}`", source)
        names = [normalize_name(image[field]).removeprefix("./") for image in images]
        prefix = catalog.find_prefix(names, split, modality, source, require_modality=not has_infrared_names)
        return [prefix + name for name in names]

    visible_keys = find_keys("file_name", "visible")
    infrared_keys = find_keys("file_name_lwir" if has_infrared_names else "file_name", "infrared")
    visible: Files = {}
    infrared: Files = {}
    entries: dict[str, Entry] = {}
    used_keys: set[str] = set()
    for image, key, infrared_key in zip(images, visible_keys, infrared_keys, strict=True):
        if key not in catalog.paths:
            report(InputError(f"image {image['id']} has no visible image {key}", source))
        elif infrared_key not in catalog.paths:
            report(InputError(f"image {image['id']} has no infrared image {infrared_key}", source))
        elif key == infrared_key or key in used_keys or infrared_key in used_keys:
            report(InputError(f"image {image['id']} names a file that is named twice", source))
        else:
            used_keys.update((key, infrared_key))
            visible[key] = catalog.paths[key]
            infrared[key] = catalog.paths[infrared_key]
            entries[key] = image

    def get_name(key: str, path: str) -> str:
        return strip_suffix(entries[key]["file_name"].replace("\\", "/").removeprefix("./"))

    return ImagePairs(visible, infrared, get_name), entries


def _add_categories(index: DatasetIndex, split: str, categories: list[Entry]) -> None:
    index.category_ids[split] = {category["name"].casefold(): category["id"] for category in categories}
    known_names = {name.casefold() for name in index.classes}
    for category in sorted(categories, key=lambda category: category["id"]):
        if category["name"].casefold() not in known_names:
            index.classes.append(category["name"])
    check_class_count(len(index.classes), index.root)


def read_splits(index: DatasetIndex, lists: dict[str, Path]) -> None:
    catalog = ImageCatalog(index.root)
    for split, files in _find_annotation_files(index.root).items():
        with index.enter_split(split):
            source = files[0]
            if len(files) > 1:
                raise InputError(f"and {files[1]} are both named as the {split} annotations; keep one", source)
            content = read_coco(source, index.report)
            _add_categories(index, split, content["categories"])
            pairs, images = _pair_listed_images(content["images"], catalog, split, source, index.report)
            for record in read_records(pairs, CocoLabelReader(source, content, images), index.report, images):
                index.add_record(record)
