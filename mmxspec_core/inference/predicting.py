"""The predict command: frames flow from a source through a predictor to the sinks."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from mmxspec_core.inference.predictor import Predictor
from mmxspec_core.inference.sinks import Sink, get_drawing_path, open_image_sink, open_json_sink, open_video_sink
from mmxspec_core.sources.frames import FrameSource, open_source
from mmxspec_core.utils.concurrency import read_ahead
from mmxspec_core.utils.console import track_progress
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import OVERWRITE_ADVICE, check_output_path, wrap_write_errors, write_text
from mmxspec_core.utils.output_paths import check_outside_dataset
from mmxspec_core.utils.text import format_count

_JSON_NAME = "predictions.json"
_INCOMPLETE_MARKER_NAME = "INCOMPLETE.txt"
_LOCK_NAME = ".predict.lock"


@dataclass
class PredictionSummary:
    """The number of pairs and detections, and the errors of the frames that were skipped."""

    pairs: int = 0
    detections: int = 0
    problems: list[InputError] = field(default_factory=list)


def _list_drawing_paths(source: FrameSource, output_directory: Path) -> list[Path]:
    if source.frame_rate is None:
        return [get_drawing_path(output_directory, stem, ".jpg") for stem in source.list_stems()]
    return [get_drawing_path(output_directory, source.paths[0].stem, ".mp4")]


@contextmanager
def _lock_output_directory(directory: Path) -> Iterator[None]:
    """Exclude other calls of `predict`. The operating system releases the lock however this process ends."""
    lock = FileLock(directory / _LOCK_NAME)
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError("is in use by another predict command; choose another --out", directory) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file.
            os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def _mark_incomplete(output_directory: Path, summary: PredictionSummary) -> Iterator[None]:
    """The marker is written first and deleted last, so that it also remains after SIGKILL or on a full disk."""
    marker_path = output_directory / _INCOMPLETE_MARKER_NAME
    write_text("mmxspec predict has not finished, so its outputs in this directory lack frames.\n", marker_path)
    try:
        yield
    except BaseException as error:
        error.add_note(f"{output_directory}: incomplete results, stopped after {format_count(summary.pairs, 'pair')}")
        raise
    marker_path.unlink()


@contextmanager
def _open_sinks(
    source: FrameSource, output_directory: Path, drawing_paths: list[Path], summary: PredictionSummary
) -> Iterator[list[Sink]]:
    with _mark_incomplete(output_directory, summary), ExitStack() as stack:
        json_sink = stack.enter_context(open_json_sink(output_directory / _JSON_NAME))
        sinks = []
        if drawing_paths and source.frame_rate is None:
            sinks.append(stack.enter_context(open_image_sink(output_directory)))
        elif drawing_paths and source.frame_rate is not None:
            sinks.append(stack.enter_context(open_video_sink(drawing_paths[0], source.frame_rate)))
        yield [*sinks, json_sink]  # Drawing is slower, so an interrupt most likely drops a frame from both or neither.


def predict(
    inferencer: Predictor,
    visible: str | Path | None,
    infrared: str | Path | None,
    out: str | Path,
    score_thr: float | None = None,
    pictures: bool = True,
    overwrite: bool = False,
) -> PredictionSummary:
    """Detect in two images, directories or videos, and write `predictions.json` to the directory `out`.

    After an exception, the outputs hold the frames so far, and `INCOMPLETE.txt` is next to them.

    Args:
        score_thr: The lowest score to write. By default 0.25, or `test_cfg.score_thr` if that is higher.
        pictures: Also draw the detections, with the modalities side by side, to images or a video.
        overwrite: Replace the outputs of an earlier call. By default they raise `InputError`.
    """
    inferencer.check_modalities(visible, infrared)
    score_thr = inferencer.resolve_score_thr(score_thr)
    source, output_directory = open_source(visible, infrared, inferencer.reader), Path(out).expanduser()
    for path in source.paths:
        if path.is_dir():
            check_outside_dataset(output_directory, path, "--out")
    drawing_paths = _list_drawing_paths(source, output_directory) if pictures else []

    summary = PredictionSummary()
    with _lock_output_directory(output_directory), ExitStack() as stack:
        for path in filter(os.path.exists, [output_directory / _JSON_NAME, *drawing_paths]):
            check_output_path(path, *source.paths, inferencer.path)
            if not overwrite:
                raise InputError(f"already exists; {OVERWRITE_ADVICE}", path)
        sinks: list[Sink] = []
        for frame in track_progress(read_ahead(source), "predicting", source.frame_count):
            (detections,) = inferencer.detect([frame.pair], score_thr)
            if not sinks:  # A call that fails before its first result writes nothing, so it can simply be repeated.
                sinks = stack.enter_context(_open_sinks(source, output_directory, drawing_paths, summary))
            for sink in sinks:
                sink(frame, detections)
            summary.pairs += 1
            summary.detections += len(detections["scores"])
        if not sinks:
            stack.enter_context(_open_sinks(source, output_directory, [], summary))
    summary.problems = source.get_errors()
    return summary
