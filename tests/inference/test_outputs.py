"""What `predict` leaves on the disk, with a backend that detects one box in every pair."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from file_limits import limit_file_size

from mmxspec_core.imaging.synthetic import write_night_set
from mmxspec_core.inference.detections import Instances
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.inference.predicting import predict
from mmxspec_core.inference.predictor import Predictor
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import create_unused_directory

FRAME_COUNT = 12


class FixedBackend:
    def __init__(self):
        self.call_count = 0
        self.callbacks = {}

    def __call__(self, pairs, score_thr):
        self.call_count += 1
        self.callbacks.get(self.call_count - 1, lambda: None)()
        return [Instances(np.array([[8.0, 8, 40, 40]]), np.array([0.9]), np.array([0]))]


@pytest.fixture(autouse=True)
def predictor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predictor = Predictor(Path("model.onnx"), ModelSpec(classes=["car"], img_size=64), FixedBackend())
    monkeypatch.setattr("mmxspec_core.cli.model_commands._load_predictor", lambda args: predictor)
    return predictor


@pytest.fixture
def video(predictor):
    writer = cv2.VideoWriter("v.avi", cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), 10, (64, 48))
    for index in range(FRAME_COUNT):
        writer.write(np.full((48, 64, 3), 20 * index, np.uint8))
    writer.release()
    return "v.avi"


def write_image(path, width=64, height=48):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(cv2.imencode(".png", np.zeros((height, width), np.uint8))[1])


def read_values(key):
    return [entry[key] for entry in json.loads(Path("out/predictions.json").read_text())]


def count_decoded_frames(path="out/v_detections.mp4"):
    capture, frame_count = cv2.VideoCapture(path), 0
    while capture.read()[0]:
        frame_count += 1
    return frame_count


def read_files(directory="out"):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def raise_input_error():
    raise InputError("is unreadable", "v.avi")


@pytest.mark.parametrize(
    "interrupt, expected_status",
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130),
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
        (raise_input_error, 1),
    ],
)
def test_interrupted_video_keeps_its_frames_and_is_marked(run, predictor, video, interrupt, expected_status):
    predictor.backend.callbacks[5] = interrupt
    status, _, error = run("predict", "model.onnx", video, video, "--out", "out")
    assert status == expected_status and "out: incomplete results, stopped after 5 pairs" in error
    assert read_values("frame") == [0, 1, 2, 3, 4] and count_decoded_frames() == 5
    assert read_files().keys() == {"predictions.json", "v_detections.mp4", "INCOMPLETE.txt"}

    assert run("predict", "model.onnx", video, video, "--out", "out", "--overwrite")[0] == 0
    assert len(read_values("frame")) == count_decoded_frames() == FRAME_COUNT
    assert read_files().keys() == {"predictions.json", "v_detections.mp4"}


def test_json_is_valid_and_marked_at_any_time(predictor, video):
    """This is what SIGKILL would leave."""
    states = []
    predictor.backend.callbacks[3] = lambda: states.append((read_values("frame"), Path("out/INCOMPLETE.txt").exists()))
    predict(predictor, video, video, "out")
    assert states == [([0, 1, 2], True)]


def test_partial_write_keeps_the_json_valid(predictor, video):
    with limit_file_size(400), pytest.raises(InputError, match=r"predictions\.json: cannot be written"):
        predict(predictor, video, video, "out", pictures=False)
    assert read_values("frame") == [0, 1, 2, 3] and Path("out/INCOMPLETE.txt").exists()


def test_synthetic_set_names_the_file_that_it_cannot_write():
    with limit_file_size(400), pytest.raises(InputError, match=r"\.png: cannot be written"):
        write_night_set(Path("data"), train_pairs=1, val_pairs=1, width=96)


def test_video_is_closed_before_the_disk_is_full(predictor, video, monkeypatch):
    free_bytes = iter([10**9] * 4)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**10, free=next(free_bytes, 1000)))
    with pytest.raises(InputError, match=r"v_detections\.mp4: cannot be written: the disk is full"):
        predict(predictor, video, video, "out")
    assert count_decoded_frames() == 4 and Path("out/INCOMPLETE.txt").exists()


@pytest.mark.parametrize("remaining_name", ["predictions.json", "a_detections.jpg"])
def test_second_run_replaces_nothing(run, remaining_name):
    write_image("images/a.png")
    Path("out").mkdir()
    Path("out", remaining_name).write_text("earlier")
    status, _, error = run("predict", "model.onnx", "images", "images", "--out", "out")
    assert status == 1 and f"{remaining_name}: already exists" in error and "--overwrite" in error
    assert read_files() == {remaining_name: b"earlier"}


def test_failure_before_the_first_result_changes_nothing(run, predictor, video):
    predict(predictor, video, video, "out")
    expected = read_files()
    predictor.backend.callbacks = dict.fromkeys([FRAME_COUNT, FRAME_COUNT + 1], raise_input_error)
    assert run("predict", "model.onnx", video, video, "--out", "out", "--overwrite")[0] == 1
    assert run("predict", "model.onnx", video, video)[0] == 1
    assert read_files() == expected and not os.listdir("work_dirs")


def test_concurrent_call_cannot_take_the_same_directory(predictor, video):
    def predict_in_another_thread():
        with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="out: is in use"):
            pool.submit(predict, predictor, video, video, "out", overwrite=True).result()

    predictor.backend.callbacks[0] = predict_in_another_thread
    predict(predictor, video, video, "out")
    assert read_values("frame") == list(range(FRAME_COUNT))


def test_concurrent_calls_create_different_directories():
    barrier = Barrier(8)

    def create_directory(_):
        barrier.wait()
        return create_unused_directory(Path("work_dirs/predict")).name

    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(create_directory, range(8)))
    assert names == set(os.listdir("work_dirs")) == {"predict", *(f"predict_{number}" for number in range(2, 9))}


def test_long_file_names_get_distinct_outputs(predictor):
    names = [f"{stem}.png" for stem in ("a" * 231, "b" * 251, "b" * 210 + "c" + "b" * 40, "车" * 83)]
    for name in names:
        write_image(f"images/{name}")
    assert predict(predictor, "images", "images", "out").problems == []
    assert read_values("image") == names
    assert len(list(Path("out").glob("*_detections.jpg"))) == 4 and Path(f"out/{'a' * 231}_detections.jpg").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require valid Unicode")
def test_video_name_need_not_be_utf_8(predictor, video):
    path = Path(video).rename(os.fsdecode(b"\xff.avi"))
    assert predict(predictor, path, path, "out").pairs == count_decoded_frames(b"out/\xff_detections.mp4")


@pytest.mark.parametrize("size, expected_shape", [((33000, 100), (99, 65500, 3)), ((10, 70000), (65500, 19, 3))])
def test_drawing_larger_than_jpeg_allows_is_downscaled(predictor, size, expected_shape):
    write_image("a.png", *size)
    predict(predictor, "a.png", "a.png", "out")
    assert cv2.imread("out/a_detections.jpg").shape == expected_shape and read_values("bbox") == [[8, 8, 32, 32]]


def test_align_replaces_another_homography_only_with_overwrite(run):
    write_image("a.png")
    argv = "data", "align", "a.png", "a.png", "points.txt", "--out", "out"
    points = "5 5 5 5\n50 5 50 5\n5 40 5 40\n50 40 {} 40\n"
    Path("points.txt").write_text(points.format(50))
    assert run(*argv)[0] == run(*argv)[0] == 0, "the same result replaces nothing"
    earlier_files = read_files()
    Path("points.txt").write_text(points.format(45))
    status, _, error = run(*argv)
    assert status == 1 and "homography.json: already exists" in error and read_files() == earlier_files
    assert run(*argv, "--overwrite")[0] == 0 and read_files() != earlier_files
