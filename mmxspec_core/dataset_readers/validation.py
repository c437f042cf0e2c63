"""The full validation of a dataset, as `mmxspec data check` reports it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.dataset_readers.exclusion import get_frame_key, write_exclude_list
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.inspection import SignedRecords, inspect_images
from mmxspec_core.dataset_readers.leakage import SplitLeakError, create_leak_error
from mmxspec_core.dataset_readers.official import compare_with_official, is_official_test_split
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.signatures import match_signatures
from mmxspec_core.dataset_readers.splits import sample_indices_evenly
from mmxspec_core.formats.daylight import parse_time_of_day
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.imaging.offset import estimate_offset
from mmxspec_core.imaging.registration import load_homography
from mmxspec_core.utils.limits import count_usable_cores
from mmxspec_core.utils.output_paths import check_outside_dataset
from mmxspec_core.visualization.plots import plot_box_sizes

_MAX_OFFSET_PAIRS = 48


def _describe_split(index: DatasetIndex, split: str) -> dict[str, Any]:
    records = index.splits[split]
    boxes = [box for record in records for box in record.boxes]
    box_counts = Counter(box.name.casefold() for box in boxes if not box.ignored)
    time_counts = Counter(parse_time_of_day(record.name) for record in records)
    return dict(
        pairs=len(records),
        boxes={name: box_counts[name.casefold()] for name in index.classes},
        ignore_regions=len(boxes) - box_counts.total(),
        **{time: time_counts[time] for time in ("day", "night") if time_counts[time]},
        handled=dict(index.handled[split]),
    )


def _describe_offset(records: list[PairRecord], reader: PairReader) -> dict[str, float] | None:
    samples = [records[i] for i in sample_indices_evenly(len(records), _MAX_OFFSET_PAIRS)]
    offset = estimate_offset(reader(record.visible, record.infrared) for record in samples)
    if offset is None:
        return None
    return dict(x=round(offset[0], 1) + 0, y=round(offset[1], 1) + 0)  # Adding 0 turns -0.0 into 0.0.


def _report_training_frames(
    index: DatasetIndex, signed_records: SignedRecords, output_directory: Path, exclude_list: str | None
) -> list[str]:
    """Report each held-out copy of a train pair to `index`. Return notes with the counts and how to exclude them."""
    train_images = {signature: record.visible for record, signature in signed_records.get("train", [])}
    reported_leaks = {(split, error.file) for split, error in index.problems if isinstance(error, SplitLeakError)}
    notes, frame_keys = [], []
    for split, records in signed_records.items():
        if split == "train":
            continue
        matches = match_signatures([signature for _, signature in records], train_images)
        leaks = [(record, train_images[matches[signature]]) for record, signature in records if signature in matches]
        if not leaks:
            continue
        notes.append(f"{split}: {len(leaks):,} of its {len(records):,} pairs are training frames")
        if is_official_test_split(index, split):
            notes[-1] += "; it is a benchmark's official split, so it is scored in full"
            continue
        with index.enter_split(split):
            for record, train_image in leaks:
                frame_keys.append(get_frame_key(split, record))
                if (split, record.visible) not in reported_leaks:
                    index.report(create_leak_error(record.visible, split, train_image))
    if frame_keys:
        path = write_exclude_list(frame_keys, output_directory, [exclude_list])
        notes.append(f"Exclude the training frames with --exclude-list {path}")
    return notes


def check_dataset(
    data_root: str | Path,
    out: str | Path | None = None,
    holdout: float | None = None,
    train_list: str | None = None,
    test_list: str | None = None,
    thermal_range: str | Sequence[float] | None = None,
    homography: str | Path | dict[str, Any] | None = None,
    exclude_list: str | None = None,
) -> dict[str, Any]:
    """Read every label and image of a dataset, and return its statistics with all of its errors under `problems`.

    The arguments are the flags of the same names. The plot of the box sizes is written to the directory `out`.
    """
    index = read_dataset(data_root, holdout, train_list, test_list, exclude_list)
    reader = PairReader(thermal_range or "auto", load_homography(homography))
    output_directory = check_outside_dataset(Path(out or "work_dirs/data_check"), data_root, "--out")
    box_sizes, signed_records = inspect_images(index, reader, count_usable_cores())
    leak_notes = _report_training_frames(index, signed_records, output_directory, exclude_list)
    readable_records = [record for records in signed_records.values() for record, _ in records]
    plot_path = None
    if any(box_sizes.values()):
        plot_path = output_directory / "box_sizes.png"
        plot_box_sizes(box_sizes, plot_path)
    sources = [f"{split}: {source}" for split, split_sources in index.sources.items() for source in split_sources]
    return dict(
        root=str(index.root),
        layout=index.layout,
        classes=index.classes,
        splits={split: _describe_split(index, split) for split in index.splits},
        offset=_describe_offset(readable_records, reader),
        notes=sources + compare_with_official(index) + leak_notes,
        plot=str(plot_path) if plot_path else None,
        problems=[dict(file=error.file, line=error.line, message=str(error)) for _, error in index.problems],
    )
