import pytest
import sample_layouts as sample
from mmengine.config import Config

from mmxspec.config.loading import OVERRIDES_KEY
from mmxspec.config.max_dets import set_max_dets


@pytest.mark.parametrize(
    "max_per_img, overrides, expected",
    [(300, [], 500), (900, [], 900), (-1, [], -1), (300, ["model.test_cfg.max_per_img"], 300)],
)
def test_only_a_lower_default_limit_is_raised(max_per_img, overrides, expected):
    model = dict(test_cfg=dict(max_per_img=max_per_img))
    cfg = Config({"model": model, "test_evaluator": [dict(type="PairCocoMetric")], OVERRIDES_KEY: overrides})
    messages = set_max_dets(cfg, 500)
    assert (cfg.test_evaluator[0].max_dets, cfg.model.test_cfg.max_per_img) == (500, expected)
    assert bool(messages) == (expected != max_per_img)


def test_flag_reaches_the_metric_and_keeps_the_miss_rate(run, checkpoint, tmp_path):
    sample.write_kaist(tmp_path / "data")
    status, out, _ = run(
        "test", checkpoint, "--data", tmp_path / "data", "--max-dets", 400, "--work-dir", tmp_path / "out"
    )
    assert status == 0 and "AP at 400 detections" in out and "max_per_img was 300; using 400" in out
    assert "1,455" in out
