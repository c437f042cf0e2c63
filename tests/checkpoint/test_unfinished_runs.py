import shutil

import pytest

from mmxspec import apis
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.run_paths import locate_checkpoint


@pytest.fixture
def killed_run(checkpoint, tmp_path, monkeypatch):
    """A run of two epochs, as it is after the first."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    for name in "run.json", "epoch_1.pth", "last_checkpoint":
        shutil.copy(checkpoint.with_name(name), tmp_path / "run")
    return tmp_path / "run"


def test_every_command_rejects_an_unfinished_run(run, killed_run, night_set):
    pair = [night_set / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    for argv in (
        ("predict", killed_run, *pair),
        ("predict", killed_run / "last_checkpoint", *pair),
        ("explain", killed_run, *pair),
        ("export", killed_run, "--format", "openvino"),
        ("test", killed_run, "--data", night_set),
        ("train", "yolov11_tard_sscf_flir", "--data", night_set, "--pretrained", killed_run),
    ):
        status, _, error = run(*argv)
        assert status == 1 and "unfinished run, at epoch 1 of 2" in error and f"pass {killed_run}/epoch_1.pth" in error
    with pytest.raises(InputError, match="unfinished"):
        apis.PairInferencer(killed_run)
    assert run("predict", killed_run / "epoch_1.pth", *pair)[0] == 0


def test_unfinished_run_resumes_and_is_then_accepted(killed_run, tiny_config):
    assert apis.train(tiny_config(), killed_run, resume=killed_run) == killed_run / "epoch_2.pth"
    assert locate_checkpoint(killed_run) == killed_run / "epoch_2.pth"


def test_run_without_a_record_needs_an_explicit_checkpoint(killed_run):
    (killed_run / "run.json").unlink()
    with pytest.raises(InputError, match=r"no valid run\.json.*epoch_1\.pth"):
        locate_checkpoint(killed_run)


def test_early_stopping_finishes_a_run(tiny_config, tmp_path):
    cfg = tiny_config("rgbt", options={"train_cfg.val_interval": 1}, epochs=9)
    cfg.default_hooks.early_stopping = dict(type="EarlyStoppingHook", monitor="coco/bbox_mAP", stopping_threshold=-1)
    apis.train(cfg, tmp_path)
    assert locate_checkpoint(tmp_path) == tmp_path / "epoch_1.pth"
