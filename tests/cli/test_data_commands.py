import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import sample_layouts as sample
import torch

from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.datasets.batching import SampleKey
from mmxspec.engine import PairRunner
from mmxspec.evaluation.metrics import PairMetric
from mmxspec_core.dataset_readers import read_dataset
from mmxspec_core.imaging.registration import Homography
from mmxspec_core.visualization import plots

BASELINE = "yolov11_rgbt_flir"
TINY = "--epochs", 1, "--img-size", 64, "--batch-size", 2


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


@pytest.fixture
def plotted_lines(monkeypatch):
    """The points of each line in each saved plot, by file name."""
    lines = {}
    save_figure = plots.save_figure

    def record_figure(figure, path):
        lines[path.name] = [line.get_xydata().tolist() for line in figure.axes[0].lines]
        save_figure(figure, path)

    monkeypatch.setattr(plots, "save_figure", record_figure)
    return lines


def test_check_counts_a_valid_dataset(run, data, plotted_lines):
    sample.write_kaist(data)
    status, out, _ = run("data", "check", data, "--json")
    report = json.loads(out)
    assert (status, report["problems"], report["layout"], report["classes"]) == (0, [], "KAIST", ["person"])
    assert report["splits"] == dict(
        train=dict(pairs=3, boxes={"person": 3}, ignore_regions=0, day=2, night=1, handled={}),
        test=dict(pairs=2, boxes={"person": 2}, ignore_regions=0, day=1, night=1, handled={}),
    )
    assert report["offset"] is None  # The images are independent noise.
    assert any("2 pairs, not 2,252" in note for note in report["notes"])
    assert plotted_lines["box_sizes.png"] == [[[32, 80], [40, 64], [40, 80], [32, 80], [40, 112]]]
    assert cv2.imread(report["plot"]) is not None


def test_check_takes_settings_from_flags_or_config(run, data):
    sample.write_yolo(data)
    sample.write(data.with_name("config.py"), f'_base_ = "mmxspec::xspec/{BASELINE}.py"\nholdout = 0.3\n')

    def count_pairs(*flags):
        splits = json.loads(run("data", "check", data, "--json", *flags)[1])["splits"]
        return {name: split["pairs"] for name, split in splits.items()}

    assert count_pairs("--holdout", 0.3) == count_pairs("--config", "config.py") == dict(train=2, val=2, holdout=1)
    assert count_pairs("--config", "config.py", "--holdout", 0.6) == dict(train=1, val=2, holdout=2)


def test_check_reports_a_leaked_pair_once(run, data):
    sample.write_yolo(data)
    for modality in "visible", "infrared":
        shutil.copy(data / modality / "train/0.jpg", data / modality / "test")
    problems = json.loads(run("data", "check", data, "--json")[1])["problems"]
    assert [problem["file"] for problem in problems] == [str(data / "visible/test/0.jpg")]


def test_check_lists_all_errors_and_train_rejects_the_dataset(run, data):
    sample.write_yolo(data)
    for modality in "visible", "infrared":
        shutil.copy(data / modality / "train/2.jpg", data / modality / "test/renamed.jpg")
    (data / "infrared/train/0.jpg").unlink()
    (data / "visible/test/3.jpg").write_bytes((data / "visible/test/3.jpg").read_bytes()[:999])
    sample.write(data / "infrared/test/4.jpg", np.zeros((50, 50), np.uint8))
    sample.write(data / "visible/train/1.txt", "0 0.5 0.5\n4 0.5 0.5 0.1 0.1\n")
    status, out, _ = run("data", "check", data, "--json")
    locations = {(problem["file"].removeprefix(f"{data}/"), problem["line"]) for problem in json.loads(out)["problems"]}
    assert status == 1
    assert locations == {
        ("visible/train/0.jpg", None),
        ("visible/train/1.txt", 1),
        ("visible/train/1.txt", 2),
        ("visible/test/3.jpg", None),
        ("infrared/test/4.jpg", None),
        ("visible/test/renamed.jpg", None),
    }
    status, out, error = run("train", BASELINE, "--data", data, *TINY)
    assert status == 1 and "epoch" not in out and "0.jpg: has no infrared image" in error and "2 more" in error


def test_browse_replaces_other_images_only_with_overwrite(run, data):
    sample.write_flir(data)
    argv = "data", "browse", data, "--split", "test", "--count", 1, "--out", "shown"
    assert run(*argv)[0] == run(*argv)[0] == 0
    (path,) = Path("shown").rglob("*.jpg")
    path.write_text("earlier")
    assert "already exists" in run(*argv)[2] and path.read_text() == "earlier"
    assert run(*argv, "--overwrite")[0] == 0 and cv2.imread(str(path)) is not None


def test_browse_draws_the_boxes_on_both_modalities(run, data):
    sample.write_flir(data)
    for path in data.glob("align/JPEGImages/*"):
        sample.write(path, np.zeros((sample.HEIGHT, sample.WIDTH), np.uint8))
    assert run("data", "browse", data, "--split", "test", "--out", "shown")[0] == 0
    x1, _, x2, y2 = sample.BOXES[3][0]
    for panel in np.hsplit(cv2.imread("shown/FLIR_00003_boxes.jpg", cv2.IMREAD_GRAYSCALE), 2):
        rows, columns = np.nonzero(panel[40:] > 50)  # below the caption
        assert (columns.min(), columns.max(), rows.max() + 40) == (x1, x2, y2)


@pytest.mark.parametrize("flags, shape", [((), (128, 320, 3)), (("--augmented", "--img-size", 96), (96, 192, 3))])
def test_browse(run, data, flags, shape):
    sample.write_flir(data)
    assert run("data", "browse", data, "--out", "shown", *flags)[0] == 0
    assert [cv2.imread(str(path)).shape for path in data.with_name("shown").iterdir()] == [shape] * 3
    assert run("data", "browse", data, "--out", data / "shown", *flags)[0] == 1


def test_ignore_regions_reach_the_batch(data, tiny_config):
    sample.write_kaist(data)
    for label in data.glob("annotations-xml-new/set0[13]/*/*.xml"):
        sample.write(label, sample.format_voc([(20, 20, 140, 110, "people")]))
    runner = PairRunner.from_cfg(tiny_config("rgbt", {"work_dir": "run"}, data=data))
    loader = runner.train_dataloader
    targets = loader.collate_fn([loader.dataset[SampleKey(1, 0, 0, mosaic)] for mosaic in (False, True)])[
        "data_samples"
    ]
    assert targets["ignored"].any(dim=-1).any(dim=-1).all() and not targets["boxes"][0].any()


def test_kaist_metrics_of_test_and_score_match_hand_computed_values(run, data, monkeypatch, plotted_lines):
    sample.write_kaist(data, "bbgt")
    assert run("train", BASELINE, "--data", data, "--work-dir", "run", *TINY)[0] == 0

    # The model detects nothing yet, so its predictions are replaced. Each of the two frames has one person. By score,
    # there is a false positive at night and then a true positive by day.
    predictions = {0: (sample.BOXES[3][0], 0.5), 1: ((8, 8, 40, 96), 0.75)}
    process = PairMetric.process

    def process_known_predictions(metric, data_batch, data_samples):
        for data_sample in data_samples:
            box, score = predictions[data_sample["img_id"]]
            data_sample["pred_instances"] = dict(
                bboxes=torch.tensor([box]), scores=torch.tensor([score]), labels=torch.tensor([0])
            )
        process(metric, data_batch, data_samples)

    monkeypatch.setattr(PairMetric, "process", process_known_predictions)
    status, out, _ = run("test", BASELINE, "run", "--data", data, "--work-dir", "out", "--json")
    test_metrics = json.loads(out)
    expected = {
        "coco/bbox_mAP": 0.5 * 51 / 101,  # The precision is 0.5 at 51 of the 101 recall thresholds.
        "coco/precision": 0.5,
        "coco/recall": 0.5,
        "coco/day/bbox_mAP": 1,
        "coco/night/bbox_mAP": 0,
        "miss_rate/all": 100 * 0.5 ** (2 / 9),  # Two of the nine reference FPPIs are at least 0.5.
        "miss_rate/day": 0,
        "miss_rate/night": 100,
    }
    assert status == 0
    assert {key: test_metrics[key] for key in expected} == pytest.approx(expected)
    assert plotted_lines["miss_rate.png"][0] == [[1e-4, 100], [0.5, 100], [0.5, 50], [10, 50]]
    for annotations in data, "out/annotations.json":
        for detections in "out/detections.txt", "out/detections.json":
            coco_metrics = json.loads(run("score", annotations, detections, "--metric", "coco", "--json")[1])
            miss_rates = json.loads(run("score", annotations, detections, "--json")[1])
            assert coco_metrics | {f"miss_rate/{name}": value for name, value in miss_rates.items()} == test_metrics


def test_another_dataset_is_matched_by_name_and_keeps_its_ids(run, data, checkpoint):
    sample.write_coco(data)
    status, out, _ = run("test", "yolov11_tard_sscf_flir", checkpoint, "--data", data, "--work-dir", "out")
    assert status == 0 and "no boxes match these classes of the model: car, sign" in out
    written = json.loads(data.with_name("out").joinpath("annotations.json").read_text())
    assert {item["name"]: item["id"] for item in written["categories"]} == dict(person=7, car=3)
    assert run("score", data / "Annotation_test.json", "out/detections.json")[0] == 0


def test_camera_settings_are_stored_with_the_model(run, data, night_set):
    sample.write_yolo(data)
    for path in data.glob("infrared/*/*"):
        sample.write(path, np.random.default_rng(0).integers(7000, 9000, (100, 100), np.uint16))
    assert "need a homography" in run("train", BASELINE, "--data", data, *TINY)[2]
    homography = Homography(np.diag([1.6, 1.3, 1]), (160, 128), (100, 100)).to_dict()
    sample.write(data.with_name("h.json"), json.dumps(homography))
    flags = "--homography", "h.json", "--thermal-range", "7000:9000", "--holdout", 0.3
    status, out, _ = run("train", BASELINE, "--data", data, "--work-dir", "run", *TINY, *flags)
    assert status == 0 and "Training on 2 pairs" in out and "1 pair of the holdout split" in out
    data.with_name("h.json").unlink()
    stored = read_checkpoint("run/epoch_1.pth")["config"]
    assert (stored["homography"], tuple(stored["thermal_range"])) == (homography, (7000, 9000))

    assert "2 pairs of the val split" in run("test", BASELINE, "run", "--data", data, "--show-dir", "shown")[1]
    assert "1 pair of the holdout split" in run("test", BASELINE, "run", "--data", data, "--split", "holdout")[1]
    assert "--homography none" in run("test", BASELINE, "run", "--data", night_set)[2]
    assert run("test", BASELINE, "run", "--data", night_set, "--homography", "none")[0] == 0
    assert len(read_dataset(data).splits["train"]) == 3


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("r.txt", "0,1,1,9,9,0.5", "line 1: has frame 0; frames count from 1 to 2"),
        ("r.txt", "1 1,5 1 9 9 0,5", "decimal comma"),
        ("r.json", '[{"image_id": 5, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 1}]', "image_id 5"),
        ("r.json", '[{"image_id": 0, "category_id": 0, "bbox": [1, 1, 9, 9], "score": 1}]', "unknown class 0"),
        ("r.json", '[{"image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 9]}]', "no `score`"),
        ("r.json", "[\n{", "line 2: is not JSON"),
    ],
)
def test_score_rejects_invalid_results(run, data, name, content, cause):
    sample.write_kaist(data)
    sample.write(data.with_name(name), content)
    status, _, error = run("score", data, name)
    assert status == 1 and name in error and cause in error
