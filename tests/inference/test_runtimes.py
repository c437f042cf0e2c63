import json
from pathlib import Path

import pytest

from mmxspec_core.inference.export_format import parse_export_metadata
from mmxspec_core.inference.runtimes import choose_thread_count
from mmxspec_core.utils.errors import InputError

METADATA = dict(format_version=1, classes=["car"], img_size=64, cameras_alone=["infrared"], test_cfg={})


@pytest.mark.parametrize("value, expected", [("3", 3), ("5,2", 5), ("", 8), ("0", 8)])
def test_thread_count_obeys_omp_num_threads(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    monkeypatch.setattr("mmxspec_core.inference.runtimes.count_usable_cores", lambda: 16)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    assert choose_thread_count() == expected


def test_metadata_without_frame_size_is_square():
    metadata = parse_export_metadata(json.dumps(METADATA), Path("model.onnx"))
    assert metadata.input_shape == (64, 64) and metadata.to_spec().standalone_modalities == ["infrared"]


@pytest.mark.parametrize(
    "change, message",
    [(dict(format_version=2), "export format 2"), (dict(classes=[1]), "classes"), (dict(img_size=10**6), "img_size")],
)
def test_invalid_metadata_raises(change, message):
    with pytest.raises(InputError, match=rf"model\.onnx: .*{message}"):
        parse_export_metadata(json.dumps(METADATA | change), Path("model.onnx"))
