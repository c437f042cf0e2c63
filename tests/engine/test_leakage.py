"""Training frames are never scored as held out, and a fine-tuned model keeps its data settings."""

import errno
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import RUNNERS

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.checkpoint.local_paths import REMOVED_PATH, remove_local_paths
from mmxspec.config.loading import read_config_file
from mmxspec.engine.start import prepare_start
from mmxspec.errors import InputError
from mmxspec_core.dataset_readers.records import PairRecord
from mmxspec_core.dataset_readers.training_split import select_possible_originals
from mmxspec_core.imaging.registration import Homography
from mmxspec_core.imaging.synthetic import write_night_set

NO_WORKERS = {f"{role}_dataloader.num_workers": 0 for role in ("train", "val", "test")}
HOMOGRAPHY = Homography(np.array([[1.0, 0, 2], [0, 1, 0], [0, 0, 1]]), (96, 72), (96, 72)).to_dict()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def copy_train_pairs_to_val(root, indices):
    """The copies are renamed and re-encoded."""
    for index in indices:
        for modality in "visible", "infrared":
            image = cv2.imread(f"{root}/{modality}/train/train_{index:04d}.png")
            cv2.imwrite(f"{root}/{modality}/val/copy_{index}.jpg", image)
        shutil.copy(f"{root}/visible/train/train_{index:04d}.txt", f"{root}/visible/val/copy_{index}.txt")


@pytest.fixture
def leaky_set(night_set):
    copy_train_pairs_to_val(shutil.copytree(night_set, "leaky"), [1, 4, 7])
    return "leaky"


@pytest.fixture
def resplit_set(leaky_set):
    """It has no duplicates, so only the model can tell that its val split has training frames."""
    for path in list(Path(leaky_set).glob("*/train/train_000[147].*")):
        path.unlink()
    return leaky_set


def save_as_format_1(checkpoint, path):
    content = read_checkpoint(checkpoint)
    del content["train_signatures"]
    torch.save({**content, "format_version": 1}, path)
    return path


@pytest.fixture(scope="module")
def tuned_checkpoint(tiny_config, tmp_path_factory):
    """A run with every setting that another can inherit."""
    flags = dict(holdout=0.25, homography=HOMOGRAPHY, thermal_range=(0, 9000), frame_size=(96, 72))
    return apis.train(tiny_config("rgbt", NO_WORKERS, epochs=1, **flags), tmp_path_factory.mktemp("tuned"))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_resplit_copy_is_rejected_until_its_training_frames_are_excluded(run, checkpoint, resplit_set, is_format_1):
    model = save_as_format_1(checkpoint, "old.pth") if is_format_1 else checkpoint
    status, _, error = run("test", model, "--data", resplit_set, "--work-dir", "out")
    assert status == 1 and "3 of the 8 pairs of the val split are training frames" in error
    assert not Path("out/metrics.json").exists()
    exclusion = re.search(r"--exclude-list \S+", error)[0].split()
    assert run("test", model, "--data", resplit_set, "--work-dir", "clean", *exclusion)[0] == 0
    images = json.loads(Path("clean/annotations.json").read_text())["images"]
    assert [Path(image["file_name"]).stem for image in images] == [f"val_{index:04d}" for index in range(5)]


def test_format_1_check_covers_renamed_pairs_without_boxes():
    original, copy = (PairRecord(name, "visible.png", "infrared.png", []) for name in ("original", "copy"))
    assert select_possible_originals([original], [copy]) == [original]


def test_holdout_of_a_model_trained_without_one_is_rejected(run, checkpoint):
    status, _, error = run("test", checkpoint, "--holdout", 0.25, "--split", "holdout", "--work-dir", "out")
    assert status == 1 and "3 of the 3 pairs of the holdout split are training frames" in error
    assert run("test", checkpoint, "--split", "train", "--work-dir", "train")[0] == 0


def test_format_1_holdout_is_rejected_after_pairs_were_added(run, tuned_checkpoint, night_set):
    root = Path(shutil.copytree(night_set, "data")).resolve()
    content = torch.load(save_as_format_1(tuned_checkpoint, "old.pth"))
    content["config"]["data_root"] = str(root)
    torch.save(content, "old.pth")
    for path in list(root.glob("*/val/val_000[012].*")):
        path.rename(path.parent.with_name("train") / path.name)
    status, _, error = run("test", "old.pth", "--split", "holdout")
    assert status == 1 and "train split has changed" in error


@pytest.mark.usefixtures("onnxruntime")
def test_export_rejects_training_frames(run, checkpoint, resplit_set):
    apis.export(checkpoint, "model.onnx")
    status, _, error = run("test", "model.onnx", "--data", resplit_set)
    assert status == 1 and "3 of the 8 pairs of the val split are training frames" in error


def test_runner_rejects_training_frames(tiny_config, checkpoint, resplit_set):
    cfg = tiny_config(options=NO_WORKERS | dict(work_dir="out", load_from=str(checkpoint)), data=resplit_set)
    with pytest.raises(InputError, match="3 of the 8 pairs"):
        RUNNERS.build(cfg).test()


def test_training_rejects_its_own_frames_in_val_before_the_first_epoch(tiny_config, leaky_set):
    with pytest.raises(InputError, match="3 of the 8 pairs of the val split"):
        apis.train(tiny_config("rgbt", NO_WORKERS, data=leaky_set), "run")
    assert not list(Path("run").glob("*.pth"))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_fine_tuned_model_keeps_the_frames_of_its_predecessor(tiny_config, checkpoint, night_set, is_format_1):
    model = save_as_format_1(checkpoint, "old.pth") if is_format_1 else checkpoint
    write_night_set(Path("other"), train_pairs=4, val_pairs=2, width=96, seed=1)
    tuned = apis.train(tiny_config("rgbt", NO_WORKERS, data="other", epochs=1, pretrained=model), "run")
    assert sorted(map(len, torch.load(tuned)["train_signatures"])) == [4 * 48, 12 * 48]
    with pytest.raises(InputError, match="3 of the 3 pairs"):
        apis.test(apis.load_model_config(tuned, data=night_set, holdout=0.25), tuned, split="holdout")


def test_no_best_checkpoint_is_selected_on_a_test_split(tiny_config, night_set):
    root = Path(shutil.copytree(night_set, "data"))
    (root / "data.yaml").write_text((root / "data.yaml").read_text().replace("val:", "test:"))
    apis.train(tiny_config("rgbt", NO_WORKERS, data=root, epochs=1), "run")
    assert [path.name for path in Path("run").glob("*.pth")] == ["epoch_1.pth"]


def prepare_fine_tuning(data, pretrained, **flags):
    cfg = apis.load_config("yolov11_rgbt_flir", data=data, pretrained=pretrained, **flags)
    cfg.work_dir = "run"
    prepare_start(cfg)
    return cfg


@pytest.mark.parametrize("is_moved", [False, True])
def test_pretrained_run_passes_on_its_settings(tuned_checkpoint, night_set, is_moved):
    data, model = night_set, tuned_checkpoint.parent
    if is_moved:
        data, model = shutil.copytree(night_set, "moved"), shutil.copy(tuned_checkpoint, "published.pth")
    cfg = prepare_fine_tuning(data, model)
    assert (cfg.img_size, cfg.frame_size, cfg.thermal_range, cfg.holdout) == (64, (96, 72), (0, 9000), 0.25)
    assert cfg.homography == HOMOGRAPHY
    cfg = prepare_fine_tuning(data, model, img_size=640, homography="none", options=dict(holdout=None))
    assert (cfg.img_size, cfg.homography, cfg.holdout) == (640, None, None)


def test_other_data_requires_a_choice_of_homography(tuned_checkpoint):
    write_night_set(Path("other"), train_pairs=4, val_pairs=2, width=96, seed=1)
    with pytest.raises(InputError, match="--homography stored"):
        prepare_fine_tuning("other", tuned_checkpoint)
    cfg = prepare_fine_tuning("other", tuned_checkpoint, homography="stored")
    assert (cfg.homography, cfg.holdout) == (HOMOGRAPHY, None)
    with pytest.raises(InputError, match="needs an mmxspec checkpoint"):
        prepare_fine_tuning("other", None, homography="stored")


def test_fine_tuning_resumes_with_its_inherited_settings(tuned_checkpoint, night_set):
    flags = dict(data=night_set, epochs=1, pretrained=shutil.copy(tuned_checkpoint, "start.pth"), options=NO_WORKERS)
    last = apis.train(apis.load_config("yolov11_rgbt_flir", **flags), "run")
    Path("start.pth").unlink()
    assert apis.train(apis.load_config("yolov11_rgbt_flir", **flags), "run", resume=True) == last


def test_only_the_work_dir_holds_local_paths(run, checkpoint, night_set):
    assert str(night_set.parent).encode() not in checkpoint.read_bytes()
    assert apis.load_model_config(checkpoint).data_root == str(night_set)
    status, _, error = run("test", shutil.copy(checkpoint, "published.pth"))
    assert status == 1 and "pass --data" in error


def test_fine_tuned_model_reports_that_its_predecessors_frames_are_unknown(run, tiny_config, checkpoint):
    content = read_checkpoint(save_as_format_1(checkpoint, "old.pth"))
    content["meta"]["data"]["sha256"] = "of a dataset that no longer exists"
    torch.save(content, "old.pth")
    write_night_set(Path("other"), train_pairs=4, val_pairs=2, width=96, seed=1)
    tuned = apis.train(tiny_config("rgbt", NO_WORKERS, data="other", epochs=1, pretrained="old.pth"), "run")
    assert "does not identify its training frames" in run("test", tuned)[1]


def test_local_paths_of_every_form_are_removed():
    paths = [
        "/home/a/x",
        "~a/x",
        "../../home/a",
        r"C:\Users\a",
        "C:/Users/a",
        r"\\host\a",
        "file:///home/a",
        "from /home/a",
    ]
    others = ["https://example.com/a.pth", "torchvision://resnet50", "timm/resnet18", "coco/bbox_mAP"]
    content = dict(model=[dict(paths=paths, others=others)], classes=["/slash"])
    expected = dict(model=[dict(paths=[REMOVED_PATH] * len(paths), others=others)], classes=["/slash"])
    assert remove_local_paths(content) == expected


def test_user_text_survives_the_saved_config(tiny_config):
    names = ["{{ fileBasename }}", "{{{$HOME:x}}}", "{{_base_.model}}", "a'\"\\{{\n\x1b行人"]
    runner = RUNNERS.build(tiny_config("rgbt", dict(work_dir="run", classes=names)))
    runner.cfg.data_root = "/data/{{fileDirname}}"
    runner._save_config()
    saved = read_config_file(Path("run/yolov11_rgbt_flir.py"))
    assert (saved.classes, saved.data_root) == (names, "/data/{{fileDirname}}")


@pytest.mark.parametrize("number, text", [(errno.ENOSPC, "full"), (errno.EROFS, "read-only")])
@pytest.mark.parametrize(
    "target", ["tempfile.NamedTemporaryFile", "pathlib.Path.mkdir", "mmengine.runner.Runner.build_logger", "os.fsync"]
)
def test_disk_error_is_not_blamed_on_the_config(tiny_config, monkeypatch, target, number, text):
    def raise_disk_error(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(target, raise_disk_error)
    with pytest.raises(InputError, match=f"cannot be written: the disk is {text}") as caught:
        apis.train(tiny_config("rgbt", NO_WORKERS, epochs=1, batch_size=12), "run")
    assert "yolov11" not in str(caught.value)


def test_missing_temporary_directory_is_reported_as_a_disk_error(tiny_config, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: ["missing"])
    with pytest.raises(InputError, match=r"^the disk is full or read-only"):
        tiny_config()
