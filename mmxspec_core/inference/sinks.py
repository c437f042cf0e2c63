"""Destinations of detections. Each context manager yields a function to call for every frame, in order.

However its block ends, a sink keeps the frames that it has received, in a valid file.
"""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path

import cv2
import numpy as np

from mmxspec_core.formats.boxes import xyxy_to_xywh
from mmxspec_core.inference.detections import Detections
from mmxspec_core.sources.frames import Frame
from mmxspec_core.sources.video import encode_video_path
from mmxspec_core.utils.concurrency import run_in_background
from mmxspec_core.utils.errors import InputError, convert_write_error
from mmxspec_core.utils.files import shorten_file_name, wrap_write_errors, write_atomically, write_text
from mmxspec_core.visualization.pairs import draw_detections, limit_image_size, save_image

type Sink = Callable[[Frame, Detections], None]

_JSON_END = b"\n]\n"
_MAX_VIDEO_SIDE = 8190  # MPEG-4 stores a size in 13 bits.
_VIDEO_BUFFER_BYTES = 2**19  # what FFmpeg may not have flushed yet
_VIDEO_INDEX_BYTES_PER_FRAME = 32


def get_drawing_path(output_directory: Path, stem: str, suffix: str) -> Path:
    return shorten_file_name(output_directory / f"{stem}_detections{suffix}")


def _format_entries(frame: Frame, detections: Detections) -> list[str]:
    identity: dict[str, str | int] = {"image": frame.stem + frame.suffix}
    if frame.number is not None:
        identity["frame"] = frame.number
    return [
        json.dumps(dict(identity, label=name, score=round(score, 5), bbox=xyxy_to_xywh(bbox).tolist()))
        for name, score, bbox in zip(detections["names"], detections["scores"], detections["bboxes"], strict=True)
    ]


def _extend_json_list(file: FileIO, content: bytes) -> None:
    """Insert `content` before the closing bracket, completely or not at all."""
    offset = file.seek(-len(_JSON_END), os.SEEK_END)
    remaining = content + _JSON_END
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except BaseException:
        file.truncate(offset + len(_JSON_END))
        file.seek(offset)
        file.write(_JSON_END)  # These bytes are already allocated, so this succeeds on a full disk.
        raise


@contextmanager
def open_json_sink(path: Path) -> Iterator[Sink]:
    """Write `predictions.json`. It is valid after every frame, and memory use does not grow with their number."""
    separator = "\n"

    def write_entries(frame: Frame, detections: Detections) -> None:
        nonlocal separator
        if entries := _format_entries(frame, detections):
            with wrap_write_errors(path):
                _extend_json_list(file, (separator + ",\n".join(entries)).encode())
            separator = ",\n"

    write_text("[" + _JSON_END.decode(), path)
    with FileIO(path, "r+") as file:
        yield write_entries


@contextmanager
def open_image_sink(output_directory: Path) -> Iterator[Sink]:
    """Draw each frame to `NAME_detections.jpg` in a background thread."""

    def write_image(frame: Frame, detections: Detections) -> None:
        save_image(draw_detections(frame.pair, detections), get_drawing_path(output_directory, frame.stem, ".jpg"))

    with run_in_background() as submit:
        yield lambda frame, detections: submit(write_image, frame, detections)


def _check_free_space(path: Path, byte_count: int) -> None:
    usage = shutil.disk_usage(path.parent)
    if usage.total and usage.free < byte_count:  # Some network file systems report no size.
        raise convert_write_error(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), path)


@contextmanager
def _open_video_writer(path: Path, frame_rate: float, first_image: np.ndarray) -> Iterator[cv2.VideoWriter]:
    height, width = first_image.shape[:2]
    with write_atomically(path) as temporary_path:
        fourcc = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(encode_video_path(temporary_path), fourcc, round(frame_rate, 2), (width, height))
        if not writer.isOpened():
            raise InputError(f"cannot be written as a video of {width} x {height} px; use --no-pictures", path)
        try:
            yield writer
        finally:
            writer.release()
        if not cv2.VideoCapture(encode_video_path(temporary_path)).isOpened():  # OpenCV reports no write errors.
            raise InputError("could not be written completely; is the disk full?", path)


@contextmanager
def open_video_sink(path: Path, frame_rate: float) -> Iterator[Sink]:
    """Draw the frames to an MP4 file, which is encoded in a background thread. No frames give no file."""
    writer, frame_count = None, 0
    stack = ExitStack()

    def encode_image(image: np.ndarray) -> None:
        nonlocal writer, frame_count
        # An MP4 file is unplayable without the index at its end, so stop while there is still space for that.
        _check_free_space(path, image.nbytes + _VIDEO_BUFFER_BYTES + _VIDEO_INDEX_BYTES_PER_FRAME * frame_count)
        if writer is None:
            writer = stack.enter_context(_open_video_writer(path, frame_rate, image))
        writer.write(image)
        frame_count += 1

    def write_frame(frame: Frame, detections: Detections) -> None:
        submit(encode_image, limit_image_size(draw_detections(frame.pair, detections), _MAX_VIDEO_SIDE))

    try:
        with run_in_background() as submit:
            yield write_frame
    finally:
        stack.close()  # Unlike `with stack`, this hides an exception from the writer, which then keeps its file.
