from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_gather_object, broadcast_object_list, get_dist_info, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.checkpoint.format import Checkpoint
from mmxspec.checkpoint.model_spec import SIGNATURES_KEY
from mmxspec.datasets.dataset import PairDataset, SignedFrame
from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.engine.logging import log_message
from mmxspec_core.dataset_readers import cache_dataset_indexes
from mmxspec_core.dataset_readers.exclusion import write_exclude_list
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.signatures import match_signatures, read_signature, split_signatures
from mmxspec_core.dataset_readers.training_split import find_training_split, select_possible_originals
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.console import track_progress
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.limits import count_usable_cores

_UNKNOWN_SIGNATURES = b""  # It stands for a format-1 model's train split that was not found.


def _gather[Item](items: list[Item]) -> list[Item]:
    return [item for rank_items in all_gather_object(items) for item in rank_items]


def _read_in_parallel[Item, Result](read: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Divide the items among the ranks and their threads, and return all results on each rank, in any order."""
    rank, world_size = get_dist_info()
    own_items = items[rank::world_size]
    pool = ThreadPoolExecutor(max(count_usable_cores() // world_size, 1))
    try:
        results = list(track_progress(pool.map(read, own_items), "identifying frames", len(own_items)))
    finally:
        pool.shutdown(cancel_futures=True)
    return _gather(results)


def _read_frames(datasets: list[PairDataset]) -> list[SignedFrame]:
    return [frame for dataset in datasets for frame in _read_in_parallel(dataset.sign_frame, range(len(dataset)))]


def _join_signatures(signatures: Iterable[bytes]) -> bytes:
    return b"".join(sorted(set(signatures)))


def _list_held_out_datasets(dataset: Any) -> list[PairDataset]:
    return [pair_dataset for pair_dataset in list_pair_datasets(dataset) if pair_dataset.split != "train"]


def _find_training_records(spec: ModelSpec, datasets: list[PairDataset]) -> list[PairRecord] | None:
    """Find the train pairs of a model that has no signatures, in one of `datasets` or where they were in training."""
    stored = spec.training_data
    locations = [(dataset.data_root, dataset.split_settings) for dataset in datasets]
    if stored.data_root:
        locations.append((stored.data_root, {}))
    with cache_dataset_indexes():
        for data_root, settings in locations:
            if split := find_training_split(stored, data_root, settings):
                return split.records
    for dataset in datasets:
        if dataset.split == "holdout" and dataset.data_root == stored.data_root:
            raise InputError(
                "its train split has changed since the model was trained, so the holdout split may contain frames "
                "that the model was trained on; restore the dataset, or use its val or test split",
                dataset.data_root,
            )
    return None


def _sign_training_split(spec: ModelSpec, datasets: list[PairDataset], is_complete: bool) -> list[bytes]:
    """Return `train_signatures` for a model that has none: `is_complete`, or only of possible copies in `datasets`."""
    records = _find_training_records(spec, datasets)
    if records is None:
        return [_UNKNOWN_SIGNATURES]
    if not is_complete:
        tested = [dataset.get_data_info(index)["record"] for dataset in datasets for index in range(len(dataset))]
        records = select_possible_originals(records, tested)
    signatures = _read_in_parallel(partial(read_signature, PairReader(spec.thermal_range)), records)
    return [_join_signatures(signatures)] if signatures else []


def _reject_training_frames(
    frames: list[SignedFrame], train_signatures: list[bytes], datasets: list[PairDataset], work_dir: str
) -> None:
    if frames and _UNKNOWN_SIGNATURES in train_signatures:
        log_message("The model does not identify its training frames, or not all, so some may be in the held-out split")
    frames = sorted(set(frames))  # A distributed sampler repeats some.
    matches: set[bytes] = set()
    for signatures in train_signatures:
        matches.update(match_signatures([frame.signature for frame in frames], split_signatures(signatures)))
    leaked_frames = [frame for frame in frames if frame.signature in matches]
    if not leaked_frames:
        return
    splits = " and ".join(dict.fromkeys(dataset.split for dataset in datasets))
    reason = (
        f"{len(leaked_frames):,} of the {len(frames):,} pairs of the {splits} split are training frames of the model, "
        f"such as {leaked_frames[0].image}"
    )
    if all(dataset.is_official_test_split for dataset in datasets):
        log_message(f"{reason}; it is a benchmark's official split, so it is scored in full")
        return
    paths: list[Path | None] = [None]
    if is_main_process():
        current_lists = [dataset.split_settings["exclude_list"] for dataset in datasets]
        paths[0] = write_exclude_list([frame.key for frame in leaked_frames], Path(work_dir), current_lists)
    broadcast_object_list(paths)  # No rank may exit before the list is written.
    advice = f"exclude them with --exclude-list {paths[0]}"
    if len(leaked_frames) == len(frames):
        advice = f"--exclude-list {paths[0]} would leave no pair, so use another split, or a model trained without them"
    raise InputError(f"{reason}; {advice}", datasets[0].data_root)


@cuda_graph_safe
class LeakageHook(Hook):
    """Stores the signatures of the training frames in checkpoints, and rejects a held-out split that has such frames.

    Training checks its val split before the first epoch. An evaluation takes the signatures from its data loader, so
    that no image is decoded twice, and checks them before any metric is computed.
    """

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._train_signatures: list[bytes] = []  # one entry for each train set of this run and of its predecessors
        self._datasets: list[PairDataset] = []
        self._frames: list[SignedFrame] = []
        self._is_training = False

    def before_train(self, runner: Runner) -> None:
        self._is_training = True
        spec = runner.loaded_spec
        train_datasets = list_pair_datasets(runner.train_dataloader.dataset)
        val_datasets = _list_held_out_datasets(runner.val_dataloader.dataset) if runner.val_loop else []
        signatures = list(spec.train_signatures) if spec else []
        if not (runner.epoch and signatures):  # A resumed checkpoint has those of this run already.
            for dataset in train_datasets:
                signatures.append(_join_signatures(frame.signature for frame in _read_frames([dataset])))
        is_format_1_start = spec and not spec.train_signatures and not runner.epoch
        if is_format_1_start and spec.training_data.fingerprint not in [item.fingerprint for item in train_datasets]:
            signatures += _sign_training_split(spec, val_datasets or train_datasets, is_complete=True)
        self._train_signatures = list(dict.fromkeys(signatures))
        _reject_training_frames(_read_frames(val_datasets), self._train_signatures, val_datasets, runner.work_dir)

    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        checkpoint[SIGNATURES_KEY] = [
            torch.tensor(np.frombuffer(signatures, np.uint8)) for signatures in self._train_signatures
        ]

    def after_train(self, runner: Runner) -> None:
        self._is_training = False

    def _start_evaluation(self, runner: Runner, dataset: Any) -> None:
        self._frames = []
        self._datasets = _list_held_out_datasets(dataset) if self._train_signatures or runner.loaded_spec else []
        for pair_dataset in self._datasets:
            pair_dataset.adds_signatures = True

    def before_val(self, runner: Runner) -> None:
        if not self._is_training:
            self._start_evaluation(runner, runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        self._start_evaluation(runner, runner.test_dataloader.dataset)

    def _collect_frames(self, runner: Runner, data_batch: Any, is_last_batch: bool) -> None:
        if not self._datasets:
            return
        self._frames += [sample.signed_frame for sample in data_batch["data_samples"] if "signed_frame" in sample]
        if not is_last_batch:
            return
        datasets, self._datasets = self._datasets, []
        for dataset in datasets:
            dataset.adds_signatures = False
        spec = runner.loaded_spec
        signatures = self._train_signatures or spec.train_signatures
        if not signatures:
            signatures = _sign_training_split(spec, datasets, is_complete=False)
        _reject_training_frames(_gather(self._frames), signatures, datasets, runner.work_dir)

    def after_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._collect_frames(runner, data_batch, batch_idx + 1 == len(runner.val_dataloader))

    def after_test_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        self._collect_frames(runner, data_batch, batch_idx + 1 == len(runner.test_dataloader))
