import errno
import gc
import json
import os
import tarfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import psutil
import pytest
from mmengine.runner import Runner

from mmxspec import apis
from mmxspec.engine.hooks.report import ReportHook
from mmxspec.engine.result_files import claim_image_directory, claim_test_directory
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.utils.errors import InputError

CONFIG = "yolov11_tard_sscf_flir"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A directory with a model that detects and its data, which need no training."""
    root = tmp_path_factory.mktemp("stored")
    for name in "data", "checkpoints":
        with tarfile.open(Path(__file__).parents[1] / f"fixtures/format_1/{name}.tar.xz") as archive:
            archive.extractall(root, filter="data")
    return root


@pytest.fixture
def cfg(stored):
    return apis.load_config(CONFIG, data=stored / "data/night", homography="none")


@pytest.fixture
def model(stored):
    return stored / "checkpoints/tard_sscf.pth"


@pytest.mark.parametrize("name", ["annotations.json", "metrics.json", "detections.txt", "robustness.md"])
def test_users_file_is_not_overwritten(cfg, model, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: exists"):
        apis.test(cfg, model, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_runs_metrics_are_not_overwritten(cfg, model, tmp_path):
    for name in "run.json", "metrics.json":
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="holds a training run"):
        apis.test(cfg, model, tmp_path)
    cfg.load_from, cfg.work_dir = str(model), str(tmp_path)
    metrics = Runner.from_cfg(cfg).test()
    assert (tmp_path / "metrics.json").read_text() == "{}"
    assert json.loads((tmp_path / "test/metrics.json").read_text()) == metrics


def test_second_test_keeps_results_and_images_of_first(cfg, model, tmp_path):
    work_dir, show_dir = tmp_path / "out", tmp_path / "shown"
    first_metrics = apis.test(cfg, model, work_dir, show_dir)
    first_images = {path: path.read_bytes() for path in show_dir.iterdir()}
    second_metrics = apis.test(cfg, model, work_dir, show_dir, img_size=64)
    assert first_metrics != second_metrics == json.loads((work_dir / "metrics.json").read_text())
    assert json.loads((work_dir / "previous/results/metrics.json").read_text()) == first_metrics
    assert all(path.read_bytes() == content for path, content in first_images.items())
    assert {path.name for path in (show_dir / "test").iterdir()} == {path.name for path in first_images}

    (work_dir / "annotations.json").write_text("edited")
    with pytest.raises(InputError, match=r"annotations\.json: exists"):
        apis.test(cfg, model, work_dir)


def test_concurrent_tests_get_different_directories(tmp_path):
    barrier = Barrier(8, timeout=30)

    def claim_directories(_):
        barrier.wait()
        with (
            claim_test_directory(None, tmp_path / "test") as directory,
            claim_image_directory(tmp_path / "shown", [Path("a.jpg")]) as image_directory,
        ):
            barrier.wait()
        return directory, image_directory

    with ThreadPoolExecutor(8) as pool:
        assert len({path for paths in pool.map(claim_directories, range(8)) for path in paths}) == 16


def test_work_dir_of_running_test_is_rejected(cfg, model, tmp_path):
    with claim_test_directory(tmp_path, tmp_path), pytest.raises(InputError, match="is in use"):
        apis.test(cfg, model, tmp_path)


@pytest.mark.parametrize("worker_count", [0, 1])
def test_robustness_decodes_once_and_matches_corrupting_pipeline(cfg, model, tmp_path, monkeypatch, worker_count):
    cfg.test_dataloader.update(num_workers=worker_count, batch_size=2)
    cfg.test_dataloader.dataset.indices = 3
    dataset = cfg.test_dataloader.dataset
    if worker_count:
        cfg.test_dataloader.dataset = dict(type="ConcatDataset", datasets=[dataset, {**dataset, "indices": 1}])
    join_pair, read_counts = PairReader.join, Counter()

    def count_read(reader, visible, infrared, name):
        read_counts[name] += 1
        return join_pair(reader, visible, infrared, name)

    monkeypatch.setattr(PairReader, "join", count_read)
    actual = apis.test(cfg, model, tmp_path / "all", robustness=True)
    if not worker_count:
        assert list(read_counts.values()) == [2, 1, 1], "a dataset also validates its first pair"
    assert not list(tmp_path.glob("all/.partial*"))

    pipelines = [item["pipeline"] for item in cfg.test_dataloader.dataset.get("datasets", [dataset])]
    for name, arguments in dict(visible_glare=dict(fault="visible_glare"), shift_16_up=dict(shift=(0, -16))).items():
        originals = [list(pipeline) for pipeline in pipelines]
        for pipeline, original in zip(pipelines, originals, strict=True):
            pipeline[:] = [original[0], dict(type="CameraFault", **arguments), *original[-2:]]
        expected = apis.test(cfg, model, tmp_path / name)["coco/bbox_mAP"]
        assert actual[f"robustness/{name}/bbox_mAP"] == expected != actual["coco/bbox_mAP"]


@pytest.mark.skipif(os.name != "posix", reason="counts POSIX file descriptors")
def test_no_file_descriptor_leaks(cfg, model, tiny_config, tmp_path):
    def run_commands(directory):
        options = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
        apis.train(tiny_config("ir", options | {"train_dataloader.dataset.indices": 2}, epochs=1), directory / "run")
        apis.test(cfg, model, directory / "test")
        cfg.test_evaluator, evaluator = dict(type="NoSuchMetric"), cfg.test_evaluator
        with pytest.raises(InputError, match="NoSuchMetric"):
            apis.test(cfg, model, directory / "failed")
        cfg.test_evaluator = evaluator

    descriptor_counts = []
    for name in "first", "second":
        run_commands(tmp_path / name)
        gc.collect()
        descriptor_counts.append(psutil.Process().num_fds())
    assert descriptor_counts[1] <= descriptor_counts[0]


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("target", [(Path, "mkdir"), (Runner, "build_logger"), (ReportHook, "before_test")])
def test_full_or_read_only_disk_is_named(cfg, model, tmp_path, monkeypatch, error_number, target):
    def raise_disk_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(*target, raise_disk_error)
    with pytest.raises(InputError, match=f"out: .*{os.strerror(error_number).lower()}"):
        apis.test(cfg, model, tmp_path / "out")


def test_training_keeps_earlier_metrics(tiny_config, tmp_path):
    (tmp_path / "metrics.json").write_text("earlier")
    apis.train(tiny_config("ir", {"train_dataloader.dataset.indices": 2}, epochs=1), tmp_path)
    assert (tmp_path / "previous/results/metrics.json").read_text() == "earlier"
