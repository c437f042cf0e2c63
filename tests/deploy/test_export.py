import gc
import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from file_limits import limit_file_size
from mmengine.registry import MODELS

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint, write_checkpoint
from mmxspec.config.resolution import resolve_config
from mmxspec_core.inference.runtimes import read_export_spec
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.extras import import_optional

CONFIG = "yolov11_tard_sscf_flir"
SIZES = [(96, 72), (101, 67), (99, 133), (1280, 1024), (50, 41)]


@pytest.fixture(scope="module")
def onnx_export(onnxruntime, trained_run, tmp_path_factory):
    return apis.export(trained_run.checkpoint, tmp_path_factory.mktemp("onnx") / "a.onnx", dynamic_batch=True)[0]


@pytest.fixture(scope="module")
def openvino_export(trained_run, tmp_path_factory):
    return apis.export(trained_run.checkpoint, tmp_path_factory.mktemp("openvino"), "openvino")[0].parent


@pytest.fixture(scope="module")
def mixed_size_dataset(trained_run, tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    for modality in "visible", "infrared":
        (root / modality / "val").mkdir(parents=True)
        for index, size in enumerate(SIZES):
            image = cv2.imread(str(trained_run.data / modality / f"val/val_000{index}.png"))
            if size[1] > size[0]:  # Cropped and padded, so that the objects keep their shape.
                image = np.pad(image[:, 24:], ((12, 12), (0, 0), (0, 0)), "median")
            cv2.imwrite(str(root / modality / f"val/{index}.png"), cv2.resize(image, size))
            shutil.copy(trained_run.data / f"visible/val/val_000{index}.txt", root / f"visible/val/{index}.txt")
    (root / "data.yaml").write_text("val: visible/val\nnames: [person, car, sign]")
    return root


def convert_to_rows(detections, image):
    return [
        [image, label, score, x, y, x2 - x, y2 - y]
        for label, score, (x, y, x2, y2) in zip(
            detections["labels"], detections["scores"], detections["bboxes"], strict=True
        )
    ]


@pytest.mark.parametrize("kind", ["checkpoint", "onnx", "openvino"])
def test_api_predict_and_test_give_the_same_boxes(request, run, trained_run, mixed_size_dataset, tmp_path, kind):
    directories = [mixed_size_dataset / modality / "val" for modality in ("visible", "infrared")]
    paths = [sorted(directory.glob("*.png")) for directory in directories]
    reference = apis.PairInferencer(trained_run.checkpoint, device="cpu")
    expected = [
        row
        for n, detections in enumerate(reference(*paths, score_thr=0.1)["predictions"])
        for row in convert_to_rows(detections, n)
    ]
    assert {row[0] for row in expected} == set(range(len(SIZES)))

    model = trained_run.checkpoint if kind == "checkpoint" else request.getfixturevalue(f"{kind}_export")
    batched = apis.PairInferencer(model)(*paths, score_thr=0.1, batch_size=3)["predictions"]
    assert run("predict", model, *directories, "--out", tmp_path, "--score-thr", 0.1)[0] == 0
    assert run("test", CONFIG, model, "--data", mixed_size_dataset, "--work-dir", tmp_path)[0] == 0
    predicted, tested = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("predictions", "detections"))
    for rows in (
        [row for index, detections in enumerate(batched) for row in convert_to_rows(detections, index)],
        [
            [int(row["image"][0]), reference.classes.index(row["label"]), row["score"], *row["bbox"]]
            for row in predicted
        ],
        [
            [row["image_id"], row["category_id"] - 1, row["score"], *row["bbox"]]
            for row in tested
            if row["score"] >= 0.1
        ],
    ):
        np.testing.assert_allclose(rows, expected, rtol=1e-3, atol=5e-3)


@pytest.fixture
def upstream_checkpoint(trained_run, tmp_path):
    """An untrained YOLOv8 of MMYOLO, whose scores depend on the image."""
    (tmp_path / "upstream.py").write_text(
        "_base_ = ['mmxspec::_base_/schedules/stock.py', 'mmxspec::_base_/datasets/flir.py', "
        "'mmxspec::_base_/runtime.py']\nstock_model = 'mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py'\n"
        "model = dict(backbone=dict(fusion=dict(type='SumFusion')))\n"
    )
    cfg = apis.load_config(tmp_path / "upstream.py", data=trained_run.data, img_size=64)
    resolve_config(cfg)
    weights = MODELS.build(cfg.model).state_dict()
    content = dict(classes=list(cfg.classes), config=cfg.to_dict(), meta={}, state_dict=weights)
    write_checkpoint(content, tmp_path / "upstream.pth")
    return tmp_path / "upstream.pth"


@pytest.mark.parametrize("fixture_name", [None, "upstream_checkpoint", "onnx_export", "openvino_export"])
def test_threads_sharing_an_inferencer_get_the_serial_results(request, trained_run, fixture_name):
    model = request.getfixturevalue(fixture_name) if fixture_name else trained_run.checkpoint
    config = model.with_suffix(".py") if fixture_name == "upstream_checkpoint" else None
    inferencer = apis.PairInferencer(model, config, device="cpu")
    paths = [sorted(path.parent.glob("*.png")) for path in trained_run.pair]
    calls = [(*pair, score_thr) for pair in zip(*paths, strict=True) for score_thr in (0.001, 0.5, 0.9)]
    expected = [inferencer(*arguments) for arguments in calls]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda arguments: inferencer(*arguments), calls * 2)) == expected * 2
    assert len({str(result) for result in expected}) > len(paths[0])


@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_predict_with_an_export_imports_no_torch(request, trained_run, tmp_path, kind):
    script = """
import sys
from mmxspec_core.cli import main
assert main(sys.argv[1:]) == 0
assert not {"torch", "mmengine", "mmcv", "mmdet", "mmxspec"} & sys.modules.keys()
"""
    arguments = "predict", request.getfixturevalue(f"{kind}_export"), *trained_run.pair, "--out", tmp_path
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert json.loads((tmp_path / "predictions.json").read_text())


def test_test_cfg_applies_to_checkpoints_and_exports_identically(run, trained_run, onnx_export, tmp_path):
    nms = dict(type="soft_nms", iou_threshold=0.5, class_agnostic=True)
    test_cfg = dict(score_thr=0.05, multi_label=False, min_bbox_size=8, nms=nms, max_per_img=20)
    content = read_checkpoint(trained_run.checkpoint)
    content["config"]["model"]["test_cfg"] = test_cfg
    write_checkpoint(content, tmp_path / "soft.pth")
    onnx = import_optional("onnx", "onnx")
    graph = onnx.load(onnx_export)
    (entry,) = (entry for entry in graph.metadata_props if entry.key == "mmxspec")
    entry.value = json.dumps(json.loads(entry.value) | dict(test_cfg=test_cfg))
    onnx.save(graph, tmp_path / "soft.onnx")

    def predict_scores(model):
        return apis.PairInferencer(model)(*trained_run.pair, score_thr=0.05)["predictions"][0]["scores"]

    expected = predict_scores(tmp_path / "soft.pth")
    assert len(expected) > len(predict_scores(trained_run.checkpoint)), "Soft-NMS keeps the boxes that NMS drops"
    assert predict_scores(tmp_path / "soft.onnx") == pytest.approx(expected, abs=1e-3)
    assert run("test", CONFIG, tmp_path / "soft.onnx", "--data", trained_run.data, "--work-dir", tmp_path)[0] == 0
    rows = json.loads((tmp_path / "detections.json").read_text())
    tested = [row["score"] for row in rows if row["image_id"] == 0 and row["score"] >= 0.05]
    assert tested == pytest.approx(expected, abs=1e-3)


def test_metadata_has_the_documented_keys(onnx_export):
    (entry,) = import_optional("onnx", "onnx").load(onnx_export).metadata_props
    metadata = json.loads(entry.value)
    expected = dict(format_version=1, classes=["person", "car", "sign"], img_size=96, frame_size=None, pad_value=114)
    expected |= dict(thermal_range="auto", homography=None, cameras_alone=[])
    assert {key: metadata[key] for key in expected} == expected
    assert metadata["test_cfg"]["nms"]["iou_threshold"] == 0.7
    spec = read_export_spec(onnx_export)
    assert (spec.classes, spec.img_size, spec.test_cfg) == (expected["classes"], 96, metadata["test_cfg"])


def test_frame_size_pads_checkpoints_and_exports_identically(
    onnxruntime, run, trained_run, mixed_size_dataset, tmp_path
):
    """The frames are wider than any of the pairs, so all but the widest are downscaled to fit."""
    flag, paths = (
        ("--frame-size", "300x200"),
        [sorted(mixed_size_dataset.glob(f"{modality}/val/*.png")) for modality in ("visible", "infrared")],
    )
    inferencer = apis.PairInferencer(trained_run.checkpoint, device="cpu", frame_size=(300, 200))
    assert inferencer.collate_pairs([inferencer.reader(*trained_run.pair)])["inputs"].shape == (1, 4, 64, 96)
    predictions = inferencer(*paths, score_thr=0.1)["predictions"]
    expected = [row[2:] for index, detections in enumerate(predictions) for row in convert_to_rows(detections, index)]
    assert run("export", trained_run.checkpoint, "--out", tmp_path / "wide.onnx", *flag)[0] == 0
    for model, flags in (trained_run.checkpoint, flag), (tmp_path / "wide.onnx", ()):
        _, output, _ = run(
            "test", CONFIG, model, "--data", mixed_size_dataset, "--work-dir", tmp_path, "--json", *flags
        )
        tested = json.loads((tmp_path / "detections.json").read_text())
        rows = [[row["score"], *row["bbox"]] for row in tested if row["score"] >= 0.1]
        np.testing.assert_allclose(rows, expected, rtol=1e-3, atol=5e-3)
        assert json.loads(output)["coco/bbox_mAP_50"] > 0.2
    errors = run("predict", tmp_path / "wide.onnx", *trained_run.pair, "--frame-size", "9x9")[2]
    assert "was exported for inputs of 96 x 64 px" in errors


def test_onnx_file_has_only_standard_ops(onnx_export):
    model = import_optional("onnx", "onnx").load(onnx_export)
    import_optional("onnx", "onnx").checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    assert not {"If", "Loop", "NonZero"} & {node.op_type for node in model.graph.node}
    assert [node.op_type for node in model.graph.node if "pairs" in node.input and node.op_type != "Shape"] == ["Cast"]


@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_export_contains_no_absolute_path(request, tmp_path_factory, kind):
    path = request.getfixturevalue(f"{kind}_export")
    files = list(path.iterdir()) if path.is_dir() else [path]
    assert len(files) == dict(onnx=1, openvino=2)[kind]
    for file in files:
        for text in tmp_path_factory.getbasetemp(), Path(apis.__file__).parents[1], sys.prefix, "site-packages":
            assert str(text).encode() not in file.read_bytes()


def test_export_replaces_another_file_only_with_overwrite(run, trained_run, onnx_export, tmp_path, monkeypatch):
    monkeypatch.setattr("mmxspec.apis.exporting.convert_to_onnx", lambda *_: onnx_export.read_bytes())
    path = tmp_path / "model.ONNX"
    path.write_text("deployed")
    status, _, error = run("export", trained_run.checkpoint, "--out", path)
    assert status == 1 and f"{path}: already exists" in error and path.read_text() == "deployed"
    assert run("export", trained_run.checkpoint, "--out", path, "--overwrite")[0] == 0
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == onnx_export.read_bytes()


def test_failed_openvino_write_names_the_cause(run, trained_run, onnx_export, tmp_path, monkeypatch):
    monkeypatch.setattr("mmxspec.deploy.converting.convert_to_onnx", lambda *_: onnx_export.read_bytes())
    with limit_file_size(2**20):
        status, _, error = run("export", trained_run.checkpoint, "--out", tmp_path / "model.xml")
    assert status == 1 and f"{tmp_path}: cannot be written: it exceeds the file size limit" in error
    assert not list(tmp_path.iterdir())


def test_documented_onnx_script_matches_pytorch(trained_run, onnx_export, mixed_size_dataset):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text()
    script = next(block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in block)
    guard = "import sys; sys.modules.update(torch=None, mmxspec=None)\n"
    pair = [mixed_size_dataset / modality / "val/2.png" for modality in ("visible", "infrared")]
    output = subprocess.check_output([sys.executable, "-c", guard + script, onnx_export, *pair], text=True)
    (detections,) = apis.PairInferencer(trained_run.checkpoint)(*pair)["predictions"]
    rows = [line.split() for line in output.splitlines()]
    assert [row[0] for row in rows] == detections["names"] != []
    np.testing.assert_allclose(np.array([row[2:] for row in rows], float), detections["bboxes"], atol=0.1)


def test_int8_is_small_and_still_detects(run, trained_run, openvino_export, tmp_path):
    flags = "--precision", "int8", "--data", trained_run.data
    assert run("export", trained_run.checkpoint, "--out", tmp_path / "small.xml", *flags)[0] == 0
    assert (tmp_path / "small.bin").stat().st_size < (openvino_export / "model.bin").stat().st_size / 3
    fp32_metrics, int8_metrics = (
        json.loads(run("test", CONFIG, model, "--data", trained_run.data, "--work-dir", tmp_path, "--json")[1])
        for model in (openvino_export, tmp_path / "small.xml")
    )
    assert int8_metrics["coco/bbox_mAP_50"] > fp32_metrics["coco/bbox_mAP_50"] - 0.1
    assert (tmp_path / "small.xml").read_text().count('type="Sigmoid"') < 10, "SiLU is one operation"
    assert sys.modules["openvino_telemetry"] is None


def test_export_outside_tolerance_is_not_written(trained_run, onnx_export, tmp_path, monkeypatch):
    content = read_checkpoint(trained_run.checkpoint)
    content["state_dict"]["data_preprocessor.tard.strength.bias"] += 0.5
    write_checkpoint(content, tmp_path / "other.pth")
    monkeypatch.setattr("mmxspec.apis.exporting.convert_to_onnx", lambda *_: onnx_export.read_bytes())
    with pytest.raises(InputError, match="was not written, as it differs from PyTorch"):
        apis.export(tmp_path / "other.pth")
    assert [path.name for path in tmp_path.iterdir()] == ["other.pth"]


@pytest.mark.parametrize("version, advice", [((3, 14), 'pip install ".[onnx]"'), ((3, 15), "no build for Python 3.15")])
def test_missing_onnxruntime_is_explained_in_one_line(run, trained_run, monkeypatch, tmp_path, version, advice):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr("mmxspec_core.utils.extras.sys", SimpleNamespace(version_info=version, modules=sys.modules))
    (tmp_path / "model.onnx").touch()
    for argv in ("export", trained_run.checkpoint), ("predict", tmp_path / "model.onnx", *trained_run.pair):
        status, _, error = run(*argv)
        assert status == 1 and advice in error and error.count("\n") == 1


def test_damaged_export_raises_with_its_path(run, trained_run, onnx_export, openvino_export, tmp_path):
    (tmp_path / "truncated.onnx").write_bytes(onnx_export.read_bytes()[:9999])
    shutil.copy(openvino_export / "model.xml", tmp_path / "no_weights.xml")
    for name in "truncated.onnx", "no_weights.xml":
        assert f"{name}: is damaged" in run("predict", tmp_path / name, *trained_run.pair)[2]


def test_signals_are_safe_after_openvino_models_are_freed_out_of_order(openvino_export):
    first, second = (apis.PairInferencer(openvino_export) for _ in range(2))
    del first
    gc.collect()
    del second
    gc.collect()
    received = []
    before = signal.signal(signal.SIGUSR1, lambda index, frame: received.append(index))
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)
    assert received == [signal.SIGUSR1]
