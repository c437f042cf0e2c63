"""Pairing: which visible image belongs to which infrared image."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mmxspec_core.sources.directories import (
    IMAGE_SUFFIXES,
    Files,
    KeyFunction,
    list_files,
    list_images,
    normalize_basename,
    normalize_name,
    restore_name,
)
from mmxspec_core.utils.errors import ErrorHandler


class ImagePairs(NamedTuple):
    """The images of each modality by key. Two images with the same key are a pair."""

    visible: Files
    infrared: Files
    get_name: Callable[[str, str], str] = restore_name  # a record's name, from its key and its visible path

    def get_keys(self) -> set[str]:
        """Return the keys that have an image in at least one modality."""
        return self.visible.keys() | self.infrared.keys()


def pair_directories(
    visible_directory: Path, infrared_directory: Path, report: ErrorHandler, get_key: KeyFunction = normalize_name
) -> ImagePairs:
    """Pair the images that have the same name in two directories."""
    return ImagePairs(list_images(visible_directory, report, get_key), list_images(infrared_directory, report, get_key))


def _get_key_before_suffix(name: str, suffix: str) -> str | None:
    key = normalize_basename(name)
    return key.removesuffix(suffix) if key.endswith(suffix) else None


def pair_by_suffix(directory: Path, visible_suffix: str, infrared_suffix: str, report: ErrorHandler) -> ImagePairs:
    """Pair the images in one directory whose names differ only in a suffix, which is given in lower case."""
    visible = list_files(directory, IMAGE_SUFFIXES, report, partial(_get_key_before_suffix, suffix=visible_suffix))
    infrared = list_files(directory, IMAGE_SUFFIXES, report, partial(_get_key_before_suffix, suffix=infrared_suffix))
    return ImagePairs(visible, infrared, lambda key, path: restore_name(key, path)[: -len(visible_suffix)])
