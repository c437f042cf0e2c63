import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint, write_checkpoint
from mmxspec.visualization.internals import normalize_responses
from mmxspec_core.formats.boxes import Box
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.sources.video import VideoPairs
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.visualization.comparison import MISSED, find_mistakes
from mmxspec_core.visualization.plots import save_figure


@pytest.fixture(scope="module")
def inferencer(trained_run):
    return apis.PairInferencer(trained_run.checkpoint)


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_predictions(directory="out"):
    with open(f"{directory}/predictions.json") as file:
        return json.load(file)


def write_video(path, frames, rate=10):
    is_16_bit = frames[0].dtype == np.uint16
    settings = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0] if is_16_bit else []
    writer = cv2.VideoWriter(
        path, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), rate, frames[0].shape[1::-1], settings
    )
    for frame in frames:
        writer.write(frame)
    writer.release()


def test_paths_arrays_and_batches_give_the_same_boxes(inferencer, trained_run):
    (expected,) = inferencer(*trained_run.pair)["predictions"]
    assert expected["names"] == [inferencer.classes[label] for label in expected["labels"]] != []
    visible, infrared = (cv2.imread(str(path)) for path in trained_run.pair)
    many = inferencer(
        [visible, str(trained_run.pair[0]), visible], [infrared[..., 0], infrared, trained_run.pair[1]], batch_size=2
    )
    assert len(many["predictions"]) == 3
    for detections in many["predictions"]:
        np.testing.assert_allclose(detections["bboxes"], expected["bboxes"], atol=0.05)


def test_boxes_are_in_the_pixels_of_the_original(inferencer, trained_run):
    images = [cv2.imread(str(path)) for path in trained_run.pair]
    small, large = (
        inferencer(*(image.repeat(scale_factor, 0).repeat(scale_factor, 1) for image in images))["predictions"][0]
        for scale_factor in (1, 5)
    )
    np.testing.assert_allclose(large["bboxes"], 5 * np.array(small["bboxes"]), atol=0.01)


@pytest.mark.parametrize(
    "visible, cause",
    [(np.zeros((3, 72, 96), np.uint8), "channels last"), (np.zeros((72, 96, 3)), "8 or 16 bits"), ([], "0 visible")],
)
def test_invalid_arrays_raise(inferencer, visible, cause):
    with pytest.raises(InputError, match=cause):
        inferencer(visible, np.zeros((72, 96), np.uint8))


def test_invalid_pairs_are_reported_and_skipped(run, trained_run):
    for modality in "visible", "infrared":
        shutil.copytree(trained_run.data / modality / "val", modality)
    shutil.move("infrared/val_0001.png", "infrared/other.png")
    open("visible/val_0002.png", "w").close()
    status, _, error = run(
        "predict", trained_run.checkpoint, "visible", "infrared", "--out", "out", "--score-thr", 0.05
    )
    assert status == 1 and all(name in error for name in ("val_0001.png", "val_0002.png", "other.png"))
    assert {item["image"] for item in read_predictions()} == {f"val_000{number}.png" for number in (0, 3, 4, 5, 6, 7)}
    assert read_predictions()[0].keys() == {"image", "label", "score", "bbox"}
    assert cv2.imread("out/val_0007_detections.jpg").shape == (72, 192, 3)


def test_no_input_is_overwritten_and_no_partial_output_remains(run, trained_run, inferencer, monkeypatch, tmp_path):
    shutil.copy(trained_run.pair[0], "a.png")
    shutil.copy(trained_run.pair[1], "a_detections.jpg")
    shutil.copy(trained_run.pair[1], "tard.png")
    shutil.copy(trained_run.checkpoint, "model.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for argv in (
        ("predict", trained_run.checkpoint, "a.png", "a_detections.jpg", "--out", ".", "--overwrite"),
        ("predict", trained_run.checkpoint, ".", ".", "--out", "."),
        ("explain", trained_run.checkpoint, "a.png", "tard.png", "--out", ".", "--overwrite"),
        ("export", "model.bin", "--out", "model.xml"),
        ("export", "model.bin", "--out", "model.bin"),
    ):
        assert run(*argv)[0] == 1
    monkeypatch.setattr(inferencer, "detect", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        apis.predict(inferencer, *trained_run.pair, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_videos_match_their_frames_and_mismatches_are_reported(run, trained_run, inferencer):
    visible, infrared = (
        [cv2.imread(str(path)) for path in sorted(side.parent.glob("*.png"))] for side in trained_run.pair
    )
    write_video("v.avi", visible)
    write_video("i.avi", infrared)
    assert run("predict", trained_run.checkpoint, "v.avi", "i.avi", "--out", "out")[0] == 0
    expected = [
        (frame, pytest.approx(score, abs=1e-4))
        for frame, detections in enumerate(inferencer(visible, infrared)["predictions"])
        for score in detections["scores"]
    ]
    assert [(item["frame"], item["score"]) for item in read_predictions()] == expected
    assert cv2.VideoCapture("out/v_detections.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 8

    write_video("short.avi", infrared[:5])
    status, _, error = run("predict", trained_run.checkpoint, "v.avi", "short.avi", "--out", "short")
    assert status == 1 and "short.avi: has 5 frames but v.avi has 8" in error and read_predictions("short")
    write_video("slow.avi", infrared, rate=9)
    status, _, error = run("predict", trained_run.checkpoint, "v.avi", "slow.avi", "--out", "slow")
    assert status == 1 and "slow.avi: has 9 frames a second but v.avi has 10" in error


def test_raw_thermal_video_has_contrast_and_does_not_flicker(tmp_path):
    scene = np.tile(np.linspace(7000, 7400, 96), (72, 1)).astype(np.uint16)
    frames = [scene.copy() for _ in range(12)]
    for frame in frames[1::2]:
        frame[:8, :8] = 7800  # A hot object appears in every other frame.
    write_video("v.mkv", [np.zeros((72, 96, 3), np.uint8)] * 12)
    write_video("i.mkv", frames)
    pairs = np.array(list(VideoPairs(tmp_path / "v.mkv", tmp_path / "i.mkv", PairReader()))).astype(int)
    assert np.array_equal(pairs[0, ..., 3], PairReader().read_infrared(scene))
    smoothed_step = np.abs(np.diff(pairs[:, 40, 48, 3])).max()
    unsmoothed_step = np.ptp([PairReader().read_infrared(frame)[40, 48] for frame in frames])
    assert unsmoothed_step > 60 and smoothed_step <= 6

    write_video("shutter.mkv", [scene] * 11 + [scene // 9])
    pairs = list(VideoPairs(tmp_path / "v.mkv", tmp_path / "shutter.mkv", PairReader((7000, 7400))))
    assert [pair[..., 3].max() for pair in pairs] == [255] * 11 + [0]


@pytest.mark.parametrize(
    "name, value",
    [("batch_size", -1), ("batch_size", 0), ("batch_size", 1.5), ("score_thr", 25), ("score_thr", float("nan"))],
)
def test_invalid_call_options_raise(inferencer, trained_run, name, value):
    with pytest.raises(ConfigError, match=f"{name}={value}"):
        inferencer(*trained_run.pair, **{name: value})


def test_default_score_thr_obeys_a_higher_one_in_test_cfg(inferencer, trained_run, tmp_path):
    scores = inferencer(*trained_run.pair)["predictions"][0]["scores"]
    content = read_checkpoint(trained_run.checkpoint)
    content["config"]["model"]["test_cfg"]["score_thr"] = (scores[0] + scores[1]) / 2
    write_checkpoint(content, tmp_path / "strict.pth")
    strict = apis.PairInferencer(tmp_path / "strict.pth")
    assert strict(*trained_run.pair)["predictions"][0]["scores"] == scores[:1]
    assert strict(*trained_run.pair, score_thr=0.25)["predictions"][0]["scores"] == scores


def test_config_replaces_test_cfg_and_the_changed_key_is_printed(run, trained_run, tmp_path):
    base = "mmxspec::xspec/yolov11_tard_sscf_flir.py"
    (tmp_path / "single.py").write_text(f"_base_ = {base!r}\nmodel = dict(test_cfg=dict(max_per_img=1))")
    flags = "--config", "single.py", "--out", "out", "--score-thr", 0.001
    status, output, _ = run("predict", trained_run.checkpoint, *trained_run.pair, *flags)
    assert status == 0 and "max_per_img" in output and len(read_predictions()) == 1


def test_explain_plots_the_input_and_the_method_equations(run, trained_run, monkeypatch):
    panels = {}

    def record_panels(figure, path):
        panels.update({axes.get_title(): axes for axes in figure.axes if axes.images})
        save_figure(figure, path)

    monkeypatch.setattr("mmxspec.visualization.internals.save_figure", record_panels)
    assert run("explain", trained_run.checkpoint, *trained_run.pair, "--out", "out")[0] == 0
    assert all(cv2.imread(f"out/{name}.png") is not None for name in ("tard", "sscf"))
    images = {title: np.asarray(axes.images[0].get_array()) for title, axes in panels.items()}

    # The 96 x 72 pair has 12 rows of padding above and below, which the viewport excludes.
    assert panels["visible: input"].get_ylim() == (84 / 96, 12 / 96)
    expected_inputs = dict(
        visible=cv2.imread(str(trained_run.pair[0]), cv2.IMREAD_COLOR_RGB),
        infrared=cv2.imread(str(trained_run.pair[1]), cv2.IMREAD_GRAYSCALE),
    )
    for modality, expected in expected_inputs.items():
        np.testing.assert_allclose(images[f"{modality}: input"][12:84], expected / 255, atol=1e-6)
        reflectance = 2 * images[f"{modality}: reflectance (white = 2)"][12:84]
        product = reflectance * images[f"{modality}: illumination"][12:84]
        is_unclipped = reflectance < 2
        assert is_unclipped.mean() > 0.8
        np.testing.assert_allclose(product[is_unclipped], expected[is_unclipped] / 255, atol=0.01)  # Eq. 1

    level_names = "P3", "P4", "P5"
    assert [images[f"{name} before the fusion"].shape for name in level_names] == [(12, 12), (6, 6), (3, 3)]
    np.testing.assert_allclose(sum(images[f"weight of {name}"] for name in level_names), 1, atol=1e-5)


def test_explain_replaces_other_plots_only_with_overwrite(run, trained_run, tmp_path, monkeypatch):
    def save_file_name(figure, path):
        path.write_text(path.name)

    monkeypatch.setattr("mmxspec.visualization.internals.save_figure", save_file_name)
    (tmp_path / "tard.png").write_text("earlier")
    argv = "explain", trained_run.checkpoint, *trained_run.pair, "--out", tmp_path
    status, _, error = run(*argv)
    assert status == 1 and "tard.png: already exists" in error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"tard.png": "earlier"}
    assert run(*argv, "--overwrite")[0] == 0 and (tmp_path / "tard.png").read_text() == "tard.png"


def test_threads_do_not_share_the_state_of_a_module(trained_run):
    inferencer = apis.PairInferencer(trained_run.checkpoint, device="cpu")
    run_network, state = inferencer.backend.run_network, {}

    def run_stateful_network(pairs):
        state["pairs"] = pairs
        time.sleep(0.005)
        return run_network(state["pairs"])

    inferencer.backend.run_network = run_stateful_network
    paths = [sorted(path.parent.glob("*.png")) for path in trained_run.pair]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(inferencer, *paths)) == list(map(inferencer, *paths))


def test_levels_are_normalized_together():
    fine, coarse = normalize_responses([torch.tensor([[[[0.0, 2]], [[2, 4]]]]), torch.full((1, 3, 1, 1), 5.0)])
    assert (fine.tolist(), coarse.tolist()) == ([[0, 0.5]], [[1]])


def test_errors_are_matched_by_class_name():
    gt_boxes = [Box("Car", (0, 0, 10, 10)), Box("car", (20, 0, 30, 10)), Box("car", (50, 50, 90, 90), ignored=True)]
    boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10], [60, 60, 70, 70]]
    detections = dict(bboxes=boxes, names=["car", "car", "bus", "car"])
    assert find_mistakes(gt_boxes, detections) == ([(20, 0, 30, 10)], [boxes[2], boxes[1]])


def test_show_dir_draws_ground_truth_and_two_models(run, trained_run, checkpoint):
    flags = "--data", trained_run.data, "--work-dir", "out", "--show-dir", "shown", "--compare", checkpoint
    assert run("test", "yolov11_tard_sscf_flir", trained_run.checkpoint, *flags)[0] == 0
    gt_column, _, untrained = np.hsplit(cv2.imread("shown/val_0000.jpg").astype(int), 3)
    rings = [(np.abs(column - MISSED).max(axis=-1) < 70).sum() for column in (gt_column, untrained)]
    assert rings[0] == 0 and rings[1] > 200
