import json
import random
import tarfile

import pytest

from mmxspec import apis
from mmxspec_core.evaluation.miss_rate import MissRateReport
from mmxspec_core.evaluation.scoring_set import Frame, ScoringSet, build_coco_annotations
from mmxspec_core.formats.boxes import Box
from mmxspec_core.utils.errors import InputError

PUBLISHED = {
    "MLPD": dict(all=7.5756, day=7.9500, night=6.9476),
    "MBNet": dict(all=8.1295, day=8.2759, night=7.8577),
}


@pytest.fixture(scope="module", params=["json", "bbgt"])
def annotations(request, real_data, tmp_path_factory):
    if request.param == "json":
        return real_data / "kaist-eval/KAIST_annotation.json"
    directory = tmp_path_factory.mktemp("bbgt")
    with tarfile.open(real_data / "kaist-eval/bbgt-test-annotations.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.mark.parametrize("method", PUBLISHED)
def test_published_miss_rates_in_any_line_order(real_data, annotations, tmp_path, method):
    results = real_data / f"kaist-eval/{method}_result.txt"
    report = apis.score(annotations, results)
    assert report.metrics == pytest.approx(PUBLISHED[method], abs=1e-4)
    assert [(curve.frame_count, curve.box_count) for curve in report.curves.values()] == [
        (2252, 1455),
        (1455, 989),
        (797, 466),
    ]
    assert not any("official" in warning for warning in report.warnings)

    rows = results.read_text().splitlines()
    random.Random(0).shuffle(rows)
    (tmp_path / "shuffled.txt").write_text("\n".join(rows))
    assert apis.score(annotations, tmp_path / "shuffled.txt").metrics == report.metrics

    (tmp_path / "half.txt").write_text("\n".join(row for row in rows if int(row.split(",")[0]) % 2))
    assert all(rate > 45 for rate in apis.score(annotations, tmp_path / "half.txt").metrics.values())


def evaluate_miss_rate(boxes, results, name_prefix="set06/V000/I"):
    images = [Frame(number, f"{name_prefix}{number:05d}", 640, 512, [] if number else boxes) for number in range(10)]
    detections = [dict(image_id=0, category_id=1, bbox=bbox, score=score) for *bbox, score in results]
    return MissRateReport(ScoringSet(build_coco_annotations(images, {"person": 1}), detections))


PEOPLE = [Box("person", (x, 100, x + 30, 160)) for x in (100, 200, 300, 400)]


def test_a_curve_worked_by_hand():
    # One true positive, a false positive (FPPI 0.1), then two true positives. 4 of the 9 reference FPPIs are below 0.1.
    results = [(100, 100, 30, 60, 0.9), (500, 300, 30, 60, 0.8), (200, 100, 30, 60, 0.7), (300, 100, 30, 60, 0.6)]
    expected = 100 * (0.75**4 * 0.25**5) ** (1 / 9)
    assert evaluate_miss_rate(PEOPLE, results).metrics == pytest.approx({"all": expected, "day": expected})
    assert evaluate_miss_rate(PEOPLE, []).metrics == {"all": 100, "day": 100}


@pytest.mark.parametrize(
    "box, counts",
    [
        (Box("person", (5, 5, 35, 60), occlusion=1), True),
        (Box("person", (605, 447, 635, 507)), True),
        (Box("person", (5, 5, 35, 59)), False),
        (Box("person", (4, 5, 35, 65)), False),
        (Box("person", (605, 447, 636, 507)), False),
        (Box("person", (5, 5, 35, 65), occlusion=2), False),
        (Box("person", (5, 5, 35, 65), ignored=True), False),
    ],
)
def test_boxes_outside_the_reasonable_setting_are_ignore_regions(box, counts):
    x, y = box.corners[:2]
    curve = evaluate_miss_rate([*PEOPLE, box], [(x + 1, y + 1, 9, 9, 0.9), (x + 9, y + 9, 9, 9, 0.8)]).curves["all"]
    assert (curve.box_count, curve.fppi[-1]) == ((5, 0.2) if counts else (4, 0))


SMALL_BORDER_AND_CROWD = [
    Box("person", (50, 50, 60, 70)),
    Box("person", (0, 200, 30, 260)),
    Box("person", (500, 300, 600, 400), ignored=True),
]


def test_size_and_border_rule_applies_only_to_kaist():
    boxes, results = [PEOPLE[0], *SMALL_BORDER_AND_CROWD], [(100, 100, 30, 60, 0.9)]
    other = evaluate_miss_rate(boxes, results, name_prefix="street_")
    assert other.metrics == pytest.approx({"all": 100 * 2 / 3})
    assert other.counts == {"all": (10, 3, 1)} and other.warnings == []
    kaist = evaluate_miss_rate(boxes, results)
    assert kaist.metrics["all"] == 0 and kaist.counts["all"] == (10, 1, 3)


@pytest.mark.parametrize("name, row", [("street", "all 1 3 1 100.00"), ("set09/V000/I00019", "night 1 1 3 100.00")])
def test_table_states_counted_and_ignored_boxes(run, tmp_path, name, row):
    frame = Frame(0, name, 640, 512, [PEOPLE[0], *SMALL_BORDER_AND_CROWD])
    (tmp_path / "gt.json").write_text(json.dumps(build_coco_annotations([frame], {"person": 1})))
    (tmp_path / "results.json").write_text("[]")
    status, _, table = run("score", tmp_path / "gt.json", tmp_path / "results.json", "--metric", "miss-rate", "--json")
    assert status == 0 and "counted ignored" in " ".join(table.split()) and row in " ".join(table.split())
    assert ("1,455" in table) == ("reasonable" in table) == (name != "street")


def test_night_results_numbered_from_one_are_rejected(real_data, tmp_path):
    rows = [row.split(",", 1) for row in (real_data / "kaist-eval/MLPD_result.txt").read_text().splitlines()]
    annotations, results = real_data / "kaist-eval/KAIST_annotation.json", tmp_path / "night.txt"
    results.write_text("\n".join(f"{int(frame) - 1455},{box}" for frame, box in rows if int(frame) > 1455))
    with pytest.raises(InputError, match="covers only the night subset and numbers its 797 frames from 1"):
        apis.score(annotations, results)

    results.write_text("\n".join(f"{frame},{box}" for frame, box in rows if int(frame) <= 700))
    assert any("no detection in the night subset" in warning for warning in apis.score(annotations, results).warnings)


def test_missing_label_file_is_rejected(tmp_path):
    for frame in range(2251):
        (tmp_path / f"set06_V000_I{20 * frame + 19:05d}.txt").write_text("person 9 9 30 60 0 0 0 0 0 0 0")
    with pytest.raises(InputError, match="labels 2,251 test frames"):
        apis.score(tmp_path, tmp_path / "results.txt")


def test_results_as_spreadsheets_and_numpy_write_them(tmp_path):
    annotations = build_coco_annotations([Frame(n, str(n), 640, 512, PEOPLE[:n]) for n in (1, 0)], {"person": 1})
    annotations["categories"][0]["name"] = " Person "
    annotations["images"][0]["width"] = "640"
    (tmp_path / "annotations.json").write_text(json.dumps(annotations))
    (tmp_path / "r.csv").write_text('"2";"100";"100";"30";"60";"0.9"')
    (tmp_path / "r.json").write_text('[{"image_id": 1.0, "category_id": 1.0, "bbox": [100, 100, 30, 60], "score": 1}]')
    for name in "r.csv", "r.json":
        assert apis.score(tmp_path / "annotations.json", tmp_path / name, "miss-rate").metrics == {"all": 0}
