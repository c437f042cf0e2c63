"""Rejecting a study whose test frames are training frames, before it trains anything."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from mmengine.config import Config

from mmxspec.checkpoint.pretrained import Pretrained
from mmxspec.studies.inputs import RowInputs, read_inputs
from mmxspec.studies.plan import Run
from mmxspec_core.dataset_readers.exclusion import get_frame_key, write_exclude_list
from mmxspec_core.dataset_readers.official import is_official_test_split
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.signatures import match_signatures, read_signature, split_signatures
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.utils.console import track_progress
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.limits import count_usable_cores


class _SignatureCache:
    """The rows of a study share their pairs, which are decoded once."""

    def __init__(self) -> None:
        self._signatures: dict[tuple[str, ...], list[bytes]] = {}

    def read_signatures(self, records: list[PairRecord], cfg: Config) -> list[bytes]:
        key = str(cfg.thermal_range), *(record.visible for record in records)
        if key not in self._signatures:
            with ThreadPoolExecutor(count_usable_cores()) as pool:
                signatures = pool.map(partial(read_signature, PairReader(cfg.thermal_range)), records)
                self._signatures[key] = list(track_progress(signatures, "identifying frames", len(records)))
        return self._signatures[key]


def _list_train_signatures(inputs: RowInputs, cache: _SignatureCache) -> list[list[bytes]]:
    """Return those of each train dataset, and of each that the pretrained model was trained on."""
    signatures = [cache.read_signatures(index.splits[split], inputs.cfg) for index, split in inputs.train_splits]
    if "load_from" in inputs.weight_files:
        spec = Pretrained(inputs.weight_files["load_from"]).spec
        if spec:
            signatures += map(split_signatures, spec.train_signatures)
    return signatures


def _check_run(run: Run, cache: _SignatureCache, list_directory: Path | None) -> None:
    for index, split in run.inputs.test_splits:
        if split == "train" or is_official_test_split(index, split):
            continue
        records = index.splits[split]
        signatures = cache.read_signatures(records, run.inputs.cfg)
        matches: set[bytes] = set()
        for train_signatures in _list_train_signatures(run.inputs, cache):
            matches.update(match_signatures(signatures, train_signatures))
        leaks = [record for record, signature in zip(records, signatures, strict=True) if signature in matches]
        if not leaks:
            continue
        advice = "without --dry-run, the study writes an --exclude-list for them"
        if list_directory:
            frame_keys = [get_frame_key(split, record) for record in leaks]
            path = write_exclude_list(frame_keys, list_directory, [run.inputs.cfg.get("exclude_list")])
            advice = f"exclude them with --exclude-list {path}"
        raise InputError(
            f"{len(leaks):,} of the {len(records):,} pairs of the {split} split are training frames of the row "
            f"{run.row.name}, such as {leaks[0].visible}; {advice}",
            index.root,
        )


def check_held_out_frames(runs: Sequence[Run], list_directory: Path | None) -> None:
    """Raise if a run would be scored on its training frames, and list those in `list_directory` if it is given.

    A finished run with a record of its test inputs has passed this check on the same images.
    """
    cache = _SignatureCache()
    runs_by_row = {}
    for run in runs:
        if run.state != "finished" or not read_inputs(run.stamp_path.parent):
            runs_by_row[run.inputs] = run
    for run in runs_by_row.values():
        _check_run(run, cache, list_directory)
