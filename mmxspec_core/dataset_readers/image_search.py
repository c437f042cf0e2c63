"""Finding the directory that the image names in an annotation file are relative to."""

from collections import Counter, defaultdict
from pathlib import Path

from mmxspec_core.dataset_readers.splits import split_words
from mmxspec_core.sources.directories import IMAGE_SUFFIXES, Files, normalize_name, walk_files
from mmxspec_core.utils.errors import InputError

MODALITY_WORDS = {
    "visible": {"visible", "vis", "vi", "rgb", "color", "colour"},
    "infrared": {"infrared", "ir", "lwir", "thermal", "tir", "nir"},
}


class ImageCatalog:
    """Every image below `root`. `paths` holds them by normalized relative name, including the suffix."""

    def __init__(self, root: Path) -> None:
        self.paths: Files = {normalize_name(name): path for name, path in walk_files(root, IMAGE_SUFFIXES)}
        self._keys_by_basename = defaultdict(list)
        for key in self.paths:
            self._keys_by_basename[key.rpartition("/")[2]].append(key)

    def _count_matches(self, names: list[str]) -> Counter[str]:
        """Return how many of `names` exist in each directory."""
        counts: Counter[str] = Counter()
        for name in names:
            for key in self._keys_by_basename.get(name.rpartition("/")[2], ()):
                if key == name or key.endswith(f"/{name}"):
                    counts[key.removesuffix(name)] += 1
        return counts

    def find_prefix(self, names: list[str], split: str, modality: str, source: str, require_modality: bool) -> str:
        """Return the directory prefix that turns `names` into keys of `paths`.

        A directory named after the split is preferred, then one named after the modality, then the one with the
        most matches.

        Args:
            names: Normalized image names.
            source: The file that lists the names, for error messages.
            require_modality: Accept only directories that are named after the modality.
        """
        modality_words = MODALITY_WORDS[modality]
        other_words = set().union(*MODALITY_WORDS.values()) - modality_words
        ranks = {}
        for prefix, count in self._count_matches(names).items():
            words = split_words(prefix)
            names_modality = bool(words & modality_words)
            if names_modality or not (require_modality or words & other_words):
                ranks[prefix] = (split in words, names_modality, count)
        if not ranks:
            expected = "any directory"
            if require_modality:
                expected = f"a directory named {' or '.join(sorted(modality_words))}"
            raise InputError(f"names {modality} images, such as {names[0]}, that are not in {expected}", source)
        best_rank = max(ranks.values())
        prefixes = [prefix for prefix, rank in ranks.items() if rank == best_rank]
        if len(prefixes) > 1:
            raise InputError(f"names {modality} images that are in both {prefixes[0]} and {prefixes[1]}", source)
        return prefixes[0]
