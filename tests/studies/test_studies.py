import csv
import io
import json
import re
import shutil
import tarfile
from contextlib import contextmanager
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt

from mmxspec import apis
from mmxspec.config.loading import read_config_file
from mmxspec.studies import execution, summary
from mmxspec.studies.data import StudyData
from mmxspec.studies.definition import read_study
from mmxspec.studies.plan import plan_study
from mmxspec.studies.scheduling import create_workers, get_gpu_ids
from mmxspec.studies.sources import compute_source_digests
from mmxspec_core.dataset_readers.index import DatasetIndex
from mmxspec_core.dataset_readers.official import has_official_size
from mmxspec_core.imaging.registration import Homography
from mmxspec_core.imaging.synthetic import write_night_set
from mmxspec_core.utils.errors import ConfigError, InputError
from mmxspec_core.visualization.documents import format_csv, format_latex, format_markdown

STUDIES = sorted((Path(__file__).parents[2] / "configs/studies").glob("*.yml"))
UNVALIDATED = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
TINY = dict(epochs=1, img_size=64, batch_size=2)
IR_BASE = '_base_ = "mmxspec::xspec/yolov11_ir_flir.py"\n'
CRASHING = """_base_ = "mmxspec::xspec/yolov11_ir_flir.py"
custom_imports = dict(imports=["crash"])
custom_hooks = [dict(type="Crash")]
"""
CRASH = """import os, pathlib
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
@HOOKS.register_module()
class Crash(Hook):
    def after_train_epoch(self, runner):
        if runner.epoch == 1 and pathlib.Path(__file__).with_name("armed").exists():
            os._exit(9)
"""


def remove_last_box(data_root):
    path = min(path for path in data_root.glob("*/val/*.txt") if path.read_text())
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


@pytest.fixture(scope="module")
def data_roots(tmp_path_factory):
    roots = [tmp_path_factory.mktemp(name) for name in ("one", "other")]
    for seed, root in enumerate(roots):
        write_night_set(root, train_pairs=2, val_pairs=2 + seed, width=64, seed=seed)
    return roots


@pytest.fixture(scope="module")
def worker():
    (worker,) = create_workers([], 1)
    yield worker
    worker.close()


@pytest.fixture
def shared_worker(worker, monkeypatch):
    """Starting a process takes longer than a tiny run."""
    proxy = SimpleNamespace(run=worker.run, close=lambda: None, closed=False)
    monkeypatch.setattr(execution, "create_workers", lambda *_: [proxy])


@pytest.fixture(scope="module")
def shared_work_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_shipped_study_completes(path, data_roots, shared_worker, shared_work_dir):
    study = read_study(path)
    outcome = apis.study(path.stem, data_roots[: len(study.data)], [0], shared_work_dir, options=UNVALIDATED, **TINY)
    assert not outcome.problems and all(run["state"] == "finished" for run in outcome.runs)
    rows = list(csv.DictReader((shared_work_dir / f"{path.stem}.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == [row.name for row in study.rows if row.config]
    assert all(float(row["latency_ms"]) > 0 and ("AP" in row) == study.train for row in rows)
    assert "paper's AP" not in (shared_work_dir / f"{path.stem}.md").read_text()


def test_paper_metrics_need_official_dataset_size(data_roots, shared_worker, monkeypatch, tmp_path):
    index = DatasetIndex(tmp_path, "any layout", splits=dict(train=[None] * 12025, val=[None] * 3463))
    assert has_official_size("LLVIP", index) and not has_official_size("KAIST", index)
    monkeypatch.setattr(summary, "has_official_size", lambda name, _: name == "LLVIP")
    apis.study("table4", data_roots[0], work_dir=tmp_path, only=["RSDet"])
    assert "| RSDet | 95.8 | 61.3 |" in (tmp_path / "table4_part.md").read_text()


def test_crashed_run_is_reported_and_resumed(run, data_roots, tmp_path):
    for name, text in {"crashing.py": CRASHING, "crash.py": CRASH, "armed": ""}.items():
        (tmp_path / name).write_text(text)
    rows = (
        "rows:\n- {name: a, config: crashing.py}\n- {name: b, config: yolov11_ir_flir, baseline: true, seeds: [3, 4]}"
    )
    (tmp_path / "mine.yml").write_text("\ufeffepochs: 2\nimg_size: 64\n" + rows, newline="\r\n")
    command = "study", tmp_path / "mine.yml", "--data", data_roots[0], "--work-dir", tmp_path / "out"

    def get_states(*flags):
        return [entry["state"] for entry in json.loads(run(*command, *flags, "--dry-run", "--json")[1])["runs"]]

    assert get_states() == ["new"] * 3 and not (tmp_path / "out").exists()
    status, output, errors = run(*command)
    assert status == 1 and "a, seed 0: its process ended with status 9" in errors
    assert re.search(r"\| b \| 2 \| [\d.]+ ± ", output) and get_states() == ["started", "finished", "finished"]

    (tmp_path / "armed").unlink()
    status, output, _ = run(*command)
    assert status == 0 and "b, seed" not in output and "ΔAP" in output and (tmp_path / "out/mine.png").exists()
    assert "Resumed after epoch 1" in next(tmp_path.glob("out/runs/crashing*/seed_0.log")).read_text()
    tables = (tmp_path / "out/mine.md").read_text()
    assert (
        get_states("--cfg-options", "train_cfg.val_interval=1", "default_hooks.logger.interval=7") == ["finished"] * 3
    )
    assert get_states("--cfg-options", "frame_size=[64,32]") == ["started"] * 3, "only tested again"
    shutil.copytree(data_roots[0], tmp_path / "moved")
    assert get_states("--data", tmp_path / "moved") == ["finished"] * 3
    remove_last_box(tmp_path / "moved")
    assert get_states("--data", tmp_path / "moved") == ["started"] * 3, "only tested again"
    for flags, change in (
        (["--batch-size", 2], "batch_size was 10, is 2"),
        (["--pretrained", "other.pth"], "load_from was None"),
        (["--cfg-options", "default_hooks.mosaic.last_epochs=0"], "last_epochs was 10, is 0"),
        (["--data", data_roots[1]], "train data"),
    ):
        assert change in run(*command, *flags)[2]
    assert (tmp_path / "out/mine.md").read_text() == tables


def test_run_directories_depend_only_on_study_file(data_roots, tmp_path, monkeypatch):
    for name in "a", "b":
        (tmp_path / name).mkdir()
        (tmp_path / name / "my.py").write_text('_base_ = "mmxspec::xspec/yolov11_ir_flir.py"')
    (tmp_path / "s.yml").write_text("rows: [{name: a, config: a/my.py}, {name: b, config: b/my.py}]")
    runs = apis.study(tmp_path / "s.yml", data_roots[0], work_dir=tmp_path, dry_run=True).runs
    monkeypatch.chdir(tmp_path)
    assert apis.study("s.yml", data_roots[0], work_dir=".", dry_run=True).runs == runs
    assert runs[0]["folder"] != runs[1]["folder"]


def test_workers_get_visible_gpus_round_robin(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,4,5")
    workers = create_workers(get_gpu_ids([0, 2]), 4)
    assert [worker._environment["CUDA_VISIBLE_DEVICES"] for worker in workers] == ["2", "5", "2", "5"]
    with pytest.raises(InputError, match="there is no GPU 3"):
        get_gpu_ids([3])


def test_third_party_results_are_matched_by_name(night_set, tmp_path):
    annotations = StudyData(night_set, {}).annotations
    third_party = dict(
        images=[
            dict(id=50 - image["id"], file_name=f"x\\{image['file_name'].upper()}.jpg")
            for image in annotations["images"]
        ],
        categories=[dict(id=9 - item["id"], name=item["name"].title()) for item in annotations["categories"]],
        annotations=[],
    )
    perfect_detections = [{**item, "score": 1} for item in annotations["annotations"]]
    detections = [
        {**item, "image_id": 50 - item["image_id"], "category_id": 9 - item["category_id"]}
        for item in perfect_detections
    ]
    for name, content in dict(third_party=third_party, detections=detections, none=[]).items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    rows = [
        dict(name="none", results="none.json", baseline=True),
        dict(name="=1|", results="detections.json", annotations="third_party.json"),
    ]
    (tmp_path / "s.yml").write_text(json.dumps(dict(rows=rows)))
    row = apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path).rows[1]
    assert [row["AP"], row["AP_gain"]] == pytest.approx([100, 100])

    (tmp_path / "third_party.json").write_text(
        json.dumps(
            {**third_party, "images": [{**third_party["images"][0], "file_name": "q"}, *third_party["images"][1:]]}
        )
    )
    with pytest.raises(InputError, match="has no image named as the test frame val_0000"):
        apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path)


def test_third_party_results_are_read_for_each_seed(night_set, tmp_path):
    gt_annotations = StudyData(night_set, {}).annotations["annotations"]
    for seed, detections in enumerate([[], [{**item, "score": 1} for item in gt_annotations]]):
        (tmp_path / f"{seed}.json").write_text(json.dumps(detections))
    (tmp_path / "s.yml").write_text(
        "seeds: [0, 1]\nrows: [{name: a, results: '{seed}.json'}, {name: b, results: 1.json}]"
    )
    seeded_row, single_row = apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path).rows
    assert [seeded_row[key] for key in ("runs", "AP", "AP_sd")] == pytest.approx([2, 50, 100 / 2**0.5])
    assert single_row["runs"] == 1
    with pytest.raises(InputError, match=r"2\.json: no such file"):
        apis.study(tmp_path / "s.yml", night_set, [1, 2], tmp_path)


def test_row_names_are_escaped():
    name = "=a|b *c* <i> 5% x_y \\input{z}"
    assert r"| =a\|b \*c\* \<i\> 5% x_y \\input{z} |" in format_markdown("t", [["h"], [name]], [])
    assert r"5\% x\_y \textbackslash{}input\{z\}" in format_latex("t", [["h"], [name]], [])
    assert format_csv([dict(name=name, gain=-1.5)]).splitlines()[1] == f"'{name},-1.5"


@pytest.mark.parametrize(
    "text, message",
    [
        ("rows: [", "expected the node content"),
        ("- 1", "Expected `object`, got `array`"),
        ("title: x", "missing required field `rows`"),
        ("rows: [{name: a, confg: b}]", r"rows\[0\] has the unknown key 'confg'; did you mean config"),
        ("rows: [{name: a, config: b}]\nepoch: 3", "unknown key 'epoch'; did you mean epochs"),
        ("rows: [{name: a, paper: {AP5: 1}}]", "unknown key 'AP5'; did you mean AP50"),
        ("rows: [{name: a, config: b}]\nepochs: -3", r"Expected `int` >= 0 - at `\$.epochs`"),
        ("rows: [{name: a, config: b, seeds: [true]}]", r"Expected `int`, got `bool` - at `\$.rows\[0\].seeds"),
        ("rows: [{name: a, config: b, options: {c: 2025-01-01}}]", "options has c"),
        ("rows: [{name: a}]", "needs either a config or results"),
        ("rows: [{name: a, config: b}]\nseeds: 3", r"Expected `array`, got `int` - at `\$.seeds`"),
        ("rows: [{name: a, config: b, seeds: [1, 1]}]", "each seed must be different"),
        ("rows: [{name: a, config: b, test_on: c}]", "not in data"),
        ('rows: [{name: "a\\e[2J", config: b}]', "expected text without control characters"),
        ("rows: &a [*a]", "more than the limit"),
    ],
)
def test_invalid_study_file_is_rejected(tmp_path, text, message):
    (tmp_path / "invalid.yml").write_text(text)
    with pytest.raises(InputError, match=f"invalid.yml(, line 1)?: .*{message}"):
        read_study(tmp_path / "invalid.yml")


@pytest.mark.parametrize(
    "text, message",
    [
        ("epochs: 1\nrows: [{name: a, config: b}]\nepochs: 2", "line 3: the key epochs is repeated from line 1"),
        (
            "rows:\n- name: a\n  config: b\n  options:\n    x: 1\n    'x': 2",
            "line 6: the key x is repeated from line 5",
        ),
    ],
)
def test_repeated_key_is_rejected_with_its_line(tmp_path, text, message):
    (tmp_path / "study.yml").write_text(text)
    with pytest.raises(ConfigError, match=f"study.yml, {message}"):
        read_study(tmp_path / "study.yml")


def test_merged_key_may_be_overridden(tmp_path):
    (tmp_path / "study.yml").write_text("rows: [&a {name: a, config: c, options: {lr: 1e-3}}, {<<: *a, name: b}]")
    row = read_study(tmp_path / "study.yml").rows[1]
    assert (row.name, row.config, row.options) == ("b", "c", {"lr": 0.001})


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    "key, expected",
    [
        ("img_sise", "img_size"),
        ("optim_wraper.optimizer.lr", "optim_wrapper"),
        ("model.test_cfg.score_thrr", "score_thr"),
    ],
)
def test_mistyped_option_is_rejected_when_planning(data_roots, tmp_path, train, key, expected):
    rows = [dict(name="a", config="yolov11_ir_flir", options={key: 64})]
    (tmp_path / "study.yml").write_text(json.dumps(dict(train=train, rows=rows)))
    with pytest.raises(ConfigError, match=f"did you mean .*{expected}"):
        apis.study(tmp_path / "study.yml", data_roots[:1] if train else [], work_dir=tmp_path / "out", dry_run=True)


def test_format_1_stamp_is_checked_against_settings_and_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "data", "study":
        with tarfile.open(Path(__file__).parents[1] / f"fixtures/format_1/{name}.tar.xz") as archive:
            archive.extractall(members=[item for item in archive if not item.name.endswith(".pth")], filter="data")

    def get_state(**flags):
        flags |= dict(work_dir="study", only=["MI 0.3"], pretrained="checkpoints/tard_sscf.pth", dry_run=True)
        return apis.study("study/losses.yml", "data/night", **flags).runs[0]["state"]

    (stamp_path,) = tmp_path.glob("study/runs/*/*/test/finished")
    stamp = stamp_path.read_text()
    assert get_state() == "finished" and stamp_path.read_text() == stamp
    assert get_state(options={"frame_size": [96, 64]}) != "finished"
    with pytest.raises(InputError, match="max_epochs was 4, is 5"):
        get_state(epochs=5)
    remove_last_box(tmp_path / "data/night")
    assert get_state() != "finished"


@contextmanager
def replace_content(path, content):
    original = path.read_bytes()
    assert content != original
    path.write_bytes(content)
    yield
    path.write_bytes(original)


def invert_pixels(path):
    return replace_content(path, cv2.imencode(path.suffix, 255 - cv2.imread(str(path)))[1].tobytes())


def serialize_weights(value):
    content = io.BytesIO()
    torch.save(dict(state_dict=dict(weight=torch.tensor([value]))), content)
    return content.getvalue()


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_bmp_set(root):
    """The size of a BMP file does not depend on its pixels."""
    write_night_set(root, train_pairs=2, val_pairs=2, width=64)
    for path in list(root.rglob("*.png")):
        cv2.imwrite(str(path.with_suffix(".bmp")), cv2.imread(str(path)))
        path.unlink()


def test_changed_inputs_are_detected_and_results_are_kept(shared_worker, build_model, tmp_path):
    data, work_dir = tmp_path / "data", tmp_path / "out"
    write_bmp_set(data)
    homography = Homography(np.eye(3), (64, 48), (64, 48)).to_dict()
    (tmp_path / "h.json").write_text(json.dumps(homography))
    torch.save(dict(state_dict=build_model("ir").state_dict()), tmp_path / "start.pth")
    (tmp_path / "inputs_plugin.py").write_text("import inputs_helper\n")
    (tmp_path / "inputs_helper.py").write_text("GAIN = 1\n")
    (tmp_path / "my.py").write_text(f'{IR_BASE}custom_imports = dict(imports=["inputs_plugin"])')
    (tmp_path / "s.yml").write_text("rows: [{name: a, config: my.py}]")
    flags = dict(homography=str(tmp_path / "h.json"), pretrained=tmp_path / "start.pth", options=UNVALIDATED, **TINY)

    def run_study(**arguments):
        outcome = apis.study(tmp_path / "s.yml", data, work_dir=work_dir, **flags, **arguments)
        assert not outcome.problems
        return outcome.runs[0]

    run_directory = Path(run_study()["folder"])
    stored_files = read_files(work_dir)
    shifted = Homography(np.array([[1, 0, 2], [0, 1, 0], [0, 0, 1.0]]), (64, 48), (64, 48)).to_dict()
    for change, message in (
        (replace_content(tmp_path / "h.json", json.dumps(shifted).encode()), "homography"),
        (replace_content(tmp_path / "start.pth", serialize_weights(1)), "the pretrained file"),
        (replace_content(tmp_path / "inputs_helper.py", b"GAIN = 2\n"), "the source of the module inputs_helper"),
        (invert_pixels(data / "infrared/train/train_0001.bmp"), "changed: the images"),
    ):
        with change, pytest.raises(InputError, match=message):
            run_study()
    assert read_files(work_dir) == stored_files

    (tmp_path / "inputs_helper.py").write_bytes(b"# A comment\r\n\r\nGAIN = 1  # and another\r\n")
    assert run_study(dry_run=True)["state"] == "finished"

    stale_results = read_files(run_directory / "test")
    with invert_pixels(data / "visible/val/val_0001.bmp"):
        assert run_study(dry_run=True)["state"] == "started"
        assert run_study()["state"] == "finished"
        assert read_files(run_directory / "previous/results/test") == stale_results
        for name in "finished", ".results.json":  # as after a kill during the test
            (run_directory / "test" / name).unlink()
        assert run_study()["state"] == "finished"
        (tmp_path / "start.pth").unlink()
        assert run_study(dry_run=True)["state"] == "finished"


def test_format_1_run_is_checked_against_inputs_of_its_first_use(shared_worker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "data", "study":
        with tarfile.open(Path(__file__).parents[1] / f"fixtures/format_1/{name}.tar.xz") as archive:
            archive.extractall(members=[item for item in archive if not item.name.endswith(".pth")], filter="data")
    (pretrained := Path("checkpoints/tard_sscf.pth")).parent.mkdir()
    pretrained.write_bytes(serialize_weights(0))

    def get_state(dry_run):
        flags = dict(work_dir="study", only=["MI 0.3"], pretrained=pretrained, dry_run=dry_run)
        return apis.study("study/losses.yml", "data/night", **flags).runs[0]["state"]

    assert get_state(dry_run=False) == "finished"
    with replace_content(pretrained, serialize_weights(1)), pytest.raises(InputError, match="the pretrained file"):
        get_state(dry_run=True)
    with invert_pixels(min(Path("data/night/infrared/val").iterdir())):
        assert get_state(dry_run=True) != "finished"
    assert get_state(dry_run=True) == "finished"


def test_training_frames_in_test_split_are_rejected_before_training(night_set, tmp_path):
    data, work_dir = shutil.copytree(night_set, tmp_path / "data"), tmp_path / "out"
    for index in 1, 4:
        for modality in "visible", "infrared":
            image = cv2.imread(str(data / f"{modality}/train/train_{index:04d}.png"))
            cv2.imwrite(str(data / f"{modality}/val/copy_{index}.jpg"), image)
    (tmp_path / "s.yml").write_text("rows: [{name: a, config: yolov11_ir_flir}]")
    for dry_run in True, False:
        assert not work_dir.exists()
        with pytest.raises(InputError, match="2 of the 7 pairs of the val split are training frames of the row a"):
            apis.study(tmp_path / "s.yml", data, work_dir=work_dir, dry_run=dry_run, options=UNVALIDATED, **TINY)
    (exclude_list,) = work_dir.iterdir()
    assert exclude_list.read_text().split() == ["val/copy_1", "val/copy_4"]
    assert apis.study(tmp_path / "s.yml", data, work_dir=work_dir, dry_run=True, exclude_list=exclude_list).runs


def test_source_digests_cover_only_the_users_modules(tmp_path):
    sources = {
        "own_package/__init__.py": "",
        "own_package/fusion.py": "import os, numpy, mmxspec\nfrom . import layers\ndef f():\n    import own_lazy",
        "own_package/layers.py": "from .fusion import f",
        "own_package/unused.py": "",
        "own_lazy.py": "",
        "my.py": f'{IR_BASE}custom_imports = dict(imports=["own_package.fusion", "mmxspec_projects.cft.fusion"])',
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    digests = compute_source_digests(read_config_file(tmp_path / "my.py"))
    assert digests.keys() == {"own_package", "own_package.fusion", "own_package.layers", "own_lazy"}


def test_different_modules_of_one_name_are_rejected(data_roots, tmp_path):
    for name in "a", "b":
        (tmp_path / name).mkdir()
        (tmp_path / name / "same_name.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "my.py").write_text(f'{IR_BASE}custom_imports = dict(imports=["same_name"])')
    (tmp_path / "s.yml").write_text("rows: [{name: a, config: a/my.py}, {name: b, config: b/my.py}]")
    with pytest.raises(InputError, match="different modules called same_name"):
        apis.study(tmp_path / "s.yml", data_roots[0], work_dir=tmp_path / "out", dry_run=True)


def test_rows_with_different_classes_are_not_compared(night_set, shared_worker, tmp_path):
    (tmp_path / "none.json").write_text("[]")
    rows = [
        dict(name="all", results="none.json", baseline=True),
        dict(name="same", results="none.json"),
        dict(name="cars", config="yolov11_ir_flir", options={"classes": ["car"], "test_evaluator.max_dets": 7}),
    ]
    (tmp_path / "s.yml").write_text(json.dumps(dict(rows=rows)))
    outcome = apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path, options=UNVALIDATED, **TINY)
    assert [("AP" in row, "AP_gain" in row) for row in outcome.rows] == [(True, False), (True, True), (True, False)]
    table = (tmp_path / "s.md").read_text()
    assert "cars: scored on the classes 'car' in 5 frames with max_dets=7, so not comparable" in table
    assert "same: the results have no detection in 5 of the 5 images" in table


@pytest.mark.parametrize(
    "baseline, row, cell",
    [
        ("{seed}_none", "{seed}_all", "+100.0 (+100.0 to +100.0)"),
        ("{seed}_none", "0_all", "+100.0"),
        ("0_none", "{seed}_all", "+100.0"),
    ],
)
def test_table_shows_interval_only_with_several_seeds_in_both_rows(night_set, tmp_path, baseline, row, cell):
    detections = [{**item, "score": 1} for item in StudyData(night_set, {}).annotations["annotations"]]
    for seed in 0, 1:
        (tmp_path / f"{seed}_none.json").write_text("[]")
        (tmp_path / f"{seed}_all.json").write_text(json.dumps(detections))
    rows = [dict(name="a", results=f"{baseline}.json", baseline=True), dict(name="b", results=f"{row}.json")]
    (tmp_path / "s.yml").write_text(json.dumps(dict(seeds=[0, 1], rows=rows)))
    metrics = apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path).rows[1]
    assert f"| {cell} | {cell} |" in (tmp_path / "s.md").read_text()
    assert ("AP_gain_low" in metrics) == (" to " in cell)


def test_names_render_as_their_own_text(night_set, tmp_path):
    names = ["=1+1", "a|b", "<img src=x>", "[a](b)", "**a** _b_ `c` ~~d~~", "&amp; \\", '@a,"b"']
    (tmp_path / "none.json").write_text("[]")
    (tmp_path / "s.yml").write_text(json.dumps(dict(rows=[dict(name=name, results="none.json") for name in names])))
    apis.study(tmp_path / "s.yml", night_set, work_dir=tmp_path)
    html = MarkdownIt().enable(["table", "strikethrough"]).render((tmp_path / "s.md").read_text())
    assert [unescape(cell) for cell in re.findall("<td>([^<]*)</td>", html)] == names
    csv_names = [row["name"] for row in csv.DictReader((tmp_path / "s.csv").read_text().splitlines())]
    assert csv_names == ["'=1+1", *names[1:-1], '\'@a,"b"']


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk_is_named_when_the_log_cannot_be_written(data_roots, worker, tmp_path):
    (tmp_path / "s.yml").write_text("rows: [{name: a, config: yolov11_ir_flir}]")
    study = read_study(tmp_path / "s.yml")
    plan = plan_study(study, tmp_path / "s.yml", dict(data=StudyData(data_roots[0], {})), [0], TINY, tmp_path)
    reply = worker.run(execution._build_job(plan.runs[0]) | dict(log="/dev/full"))
    assert "no space left on device" in reply["error"]
