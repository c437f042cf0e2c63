"""Files stored in format 1 must open, resume and give the results of the code that wrote them.

These tests use documented interfaces only, and must keep passing unchanged. See fixtures/format_1/generate.py.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from mmxspec.apis import PairInferencer

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/format_1"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
EXPORT_RUNTIMES = {".onnx": "onnxruntime", ".xml": "openvino"}

# Across instruction sets, thread counts and torch versions, scores differ by up to 4e-5 and boxes by 0.002 px.
# A resumed run that lost its optimizer state, EMA state or schedule differs by at least 1.2e-3 and 0.04 px.
SCORE_ATOL = 3e-4
BBOX_ATOL = 0.015
LOSS_RTOL = {"plus": 1e-3, "tard_sscf": 2e-2, "study": 5e-3}  # The SGD run amplifies rounding errors to 5e-3.
AP_ATOL = 1e-3


@pytest.fixture
def extract(tmp_path, monkeypatch):
    """Extract the data and the named archives into a new working directory, which the stored commands assume."""
    monkeypatch.chdir(tmp_path)

    def extract_archives(*names):
        for name in "data", *names:
            with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz") as archive:
                archive.extractall(filter="data")

    yield extract_archives
    for path in tmp_path.rglob("*.pth"):  # pytest keeps tmp_path, and these take up to 44 MB each.
        path.unlink()


@pytest.fixture
def run_command(run):
    def run_and_parse(command):
        status, output, error_output = run(*command.split())
        assert status == 0, error_output
        return json.loads(output) if "--json" in command else None

    return run_and_parse


@pytest.fixture
def require_cpu():
    if torch.cuda.is_available():
        pytest.skip("the expected results are those of training on the CPU; set CUDA_VISIBLE_DEVICES=''")


def assert_detections_match(model, cases, **arguments):
    inferencer = PairInferencer(model, device="cpu", **arguments)
    for expected in cases:
        (actual,) = inferencer(*expected["pair"], score_thr=expected["score_thr"] - SCORE_ATOL)["predictions"]
        confident_count = sum(score > expected["score_thr"] + SCORE_ATOL for score in actual["scores"])
        assert confident_count <= len(expected["scores"]) <= len(actual["scores"]), expected["pair"]
        # Matched by label and box, because detections with nearly equal scores may swap.
        distances = np.abs(np.array(expected["bboxes"])[:, None] - actual["bboxes"]).max(axis=2)
        indices = np.where(np.equal.outer(expected["labels"], actual["labels"]), distances, np.inf).argmin(axis=1)
        assert [actual["names"][index] for index in indices] == expected["names"]
        np.testing.assert_allclose(np.array(actual["bboxes"])[indices], expected["bboxes"], rtol=0, atol=BBOX_ATOL)
        np.testing.assert_allclose(np.array(actual["scores"])[indices], expected["scores"], rtol=0, atol=SCORE_ATOL)


def assert_run_matches(work_dir, expected, loss_rtol):
    """The losses of epochs 3 and 4 depend on the raw weights, and the detections on the EMA weights."""
    history = torch.load(Path(work_dir, "epoch_4.pth"), weights_only=True)["runtime_info"]["history"]
    for epoch, losses in zip(history, expected["losses"], strict=True):
        assert {name: epoch[name] for name in losses} == pytest.approx(losses, rel=loss_rtol)
    assert_detections_match(work_dir, expected["detections"])


def compute_stamp(project_root):
    """The `finished` stamp that format 1 writes for the study under `project_root`. This formula is frozen."""
    content = (FIXTURE_DIRECTORY / "stamp_content.json").read_text()
    content = content.replace(EXPECTED["project_root"], json.dumps(str(project_root))[1:-1])
    return hashlib.sha256(json.dumps(json.loads(content), sort_keys=True).encode()).hexdigest()


def get_study_states(outcome):
    return {Path(entry["folder"]).relative_to(Path.cwd()).as_posix(): entry["state"] for entry in outcome["runs"]}


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("model", EXPECTED["models"])
def test_model_gives_stored_detections_and_ap(model, extract, run_command):
    if runtime := EXPORT_RUNTIMES.get(Path(model).suffix):
        pytest.importorskip(runtime)
    extract(Path(model).parts[0])
    expected = EXPECTED["models"][model]
    assert_detections_match(model, expected["detections"])
    metrics = run_command(expected["command"])
    assert {name: metrics[name] for name in expected["metrics"]} == pytest.approx(expected["metrics"], abs=AP_ATOL)


def test_homography_gives_stored_detections(extract):
    extract("checkpoints")
    homography = "data/homography/homography.json"
    assert_detections_match("checkpoints/tard_sscf.pth", EXPECTED["homography"], homography=homography)


def test_result_files_give_stored_scores(extract, run_command):
    extract("results")
    expected = EXPECTED["scores"]
    scores = run_command("score results/annotations.json results/detections.json --json")
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.usefixtures("require_cpu")
@pytest.mark.parametrize("variant", EXPECTED["runs"])
def test_run_resumes_to_stored_result(variant, extract, run_command):
    """`plus` has MuonAdamW; `tard_sscf` has SGD with gradient accumulation, and a homography.

    The `--pretrained` checkpoint is not extracted, so a run that starts again from epoch 0 fails.
    """
    extract(f"run_{variant}")
    expected = EXPECTED["runs"][variant]
    run_command(f"{expected['command']} --resume")
    assert_run_matches(f"run_{variant}", expected, LOSS_RTOL[variant])


@pytest.mark.usefixtures("require_cpu")
def test_study_skips_finished_run_and_resumes_started_run(extract, run_command):
    """Its runs have the short-run AdamW."""
    extract("checkpoints", "study")
    expected = EXPECTED["study"]
    work_dirs = expected["work_dirs"]
    stamp_path = Path(work_dirs["finished"], "test/finished")
    assert stamp_path.read_text() == compute_stamp(EXPECTED["project_root"])
    stamp_path.write_text(compute_stamp(Path.cwd()))  # The stamp hashes data_root; this makes the study unmoved.
    modification_times = get_modification_times(work_dirs["finished"])

    plan = run_command(f"{expected['command']} --dry-run --json")
    assert get_study_states(plan) == {work_dir: state for state, work_dir in work_dirs.items()}
    outcome = run_command(f"{expected['command']} --json")

    assert get_study_states(outcome) == dict.fromkeys(work_dirs.values(), "finished")
    assert get_modification_times(work_dirs["finished"]).items() >= modification_times.items()
    assert_run_matches(work_dirs["started"], expected["resumed_run"], LOSS_RTOL["study"])
    table = Path("study/losses.md").read_text()
    for row, expected_row in zip(outcome["rows"], expected["rows"], strict=True):
        # Format 1 also gave an interval against this one-seed baseline, which was too narrow.
        expected_scores = {name: value for name, value in expected_row.items() if not name.endswith(("_low", "_high"))}
        assert "AP_gain_low" not in row
        assert {name: row[name] for name in expected_scores} == pytest.approx(expected_scores, abs=100 * AP_ATOL)
        (line,) = (line for line in table.splitlines() if line.startswith(f"| {row['name']}"))
        assert f"{row['AP50']:.1f}" in line and f"{row['AP']:.1f}" in line


def test_moved_study_keeps_its_runs(extract, run_command):
    """Its stamp hashes another data_root, so the finished run may be tested again, but no run is rejected."""
    extract("checkpoints", "study")
    work_dirs = EXPECTED["study"]["work_dirs"]
    states = get_study_states(run_command(f"{EXPECTED['study']['command']} --dry-run --json"))
    assert states.pop(work_dirs["finished"]) in {"started", "finished"}
    assert states == {work_dirs["started"]: "started", work_dirs["new"]: "new"}
