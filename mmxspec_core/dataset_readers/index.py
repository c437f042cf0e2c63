"""A dataset's records, with the errors that were found in it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.formats.boxes import Containment
from mmxspec_core.utils.errors import InputError

ZERO_SIZE = "zero-size boxes dropped"
REPEATED = "repeated boxes dropped"
_SPLIT_FALLBACKS = {"val": ("holdout", "val", "test"), "test": ("test", "val", "holdout")}


@dataclass
class DatasetIndex:
    """A layout's reader fills this in. It reports each error and continues, so that all errors can be listed.

    Attributes:
        layout: The title of the directory layout, for display.
        category_ids: For each split that has its own COCO category ids, the ids by lower-case class name.
        problems: Each error, with the split that it invalidates, or None for all splits.
        handled: For each split, the counts of harmless irregularities by description.
        sources: For each split, which files were selected where there was a choice.
        uses_miss_rate: Whether KAIST's log-average miss rate is reported in addition to COCO AP.
    """

    root: Path
    layout: str
    classes: list[str] = field(default_factory=list)
    splits: dict[str, list[PairRecord]] = field(default_factory=dict)
    category_ids: dict[str, dict[str, int]] = field(default_factory=dict)
    problems: list[tuple[str | None, InputError]] = field(default_factory=list)
    handled: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    sources: dict[str, list[str]] = field(default_factory=dict)
    uses_miss_rate: bool = False
    _split: str | None = None

    @contextmanager
    def enter_split(self, split: str) -> Iterator[None]:
        """Assign the records, counts and errors of the block to `split`. An `InputError` ends only the block."""
        self._split = split
        self.splits.setdefault(split, [])
        with self.collect_errors():
            yield
        self._split = None

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.report(error)

    def report(self, error: InputError) -> None:
        error.__traceback__ = error.__cause__ = error.__context__ = None  # They would keep whole files in memory.
        self.problems.append((self._split, error))

    def add_count(self, description: str, count: int = 1) -> None:
        if count:
            self.handled[str(self._split)][description] += count

    def add_source(self, description: str) -> None:
        self.sources.setdefault(str(self._split), []).append(description)

    def add_record(self, record: PairRecord) -> None:
        """Add a pair, without the duplicate and zero-size boxes that the public datasets are known to contain."""
        nonempty_boxes = [box for box in record.boxes if box.has_area()]
        # Two masks in one box differ in their area, but are still the same target.
        boxes = list({(box.name, box.corners, box.ignored, box.occlusion): box for box in nonempty_boxes}.values())
        if len(boxes) < len(record.boxes):
            self.add_count(ZERO_SIZE, len(record.boxes) - len(nonempty_boxes))
            self.add_count(REPEATED, len(nonempty_boxes) - len(boxes))
            record = record._replace(boxes=boxes)
        if record.label_size:
            self.check_bounds(record, *record.label_size)
        self.splits[str(self._split)].append(record)

    def check_bounds(self, record: PairRecord, width: float, height: float) -> None:
        for box in record.boxes:
            containment = box.get_containment(width, height)
            if containment is Containment.INSIDE:
                continue
            if containment is Containment.OUTSIDE and not box.ignored:
                self.report(InputError(f"has a {box.name} box entirely outside {record.visible}", record.label_file))
            else:
                self.add_count("boxes that stick out of the image")

    def get_category_ids(self, split: str) -> dict[str, int]:
        """Return the COCO category id of each class of the split: the dataset's own, or else counted from 1."""
        if ids := self.category_ids.get(split):
            return {name: ids[name.casefold()] for name in self.classes if name.casefold() in ids}
        return {name: category_id for category_id, name in enumerate(self.classes, start=1)}

    def resolve_split(self, role: str) -> str:
        """Return the split to use for `role`. `val` prefers holdout, val, test; `test` prefers test, val, holdout."""
        for split in _SPLIT_FALLBACKS.get(role, (role,)):
            if split in self.splits:
                return split
        self.raise_split_errors(None)
        hint = "; create one from the train frames with --holdout" if role == "val" else ""
        raise InputError(f"has no {role} split, only {', '.join(self.splits) or 'none'}{hint}", self.root)

    def raise_split_errors(self, split: str | None) -> None:
        """Raise the first error that invalidates `split`. With None, consider only errors of the whole dataset."""
        affected_splits = {None, split}
        if split == "holdout":
            affected_splits.add("train")
        errors = [error for error_split, error in self.problems if error_split in affected_splits]
        if errors:
            reason = errors[0].reason
            if len(errors) > 1:
                reason += f" (and {len(errors) - 1:,} more; `mmxspec data check` lists them)"
            raise InputError(reason, errors[0].file, errors[0].line)
