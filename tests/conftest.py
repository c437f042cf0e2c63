import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

from mmxspec.apis import load_config, train
from mmxspec_core.cli import main
from mmxspec_core.imaging.synthetic import write_night_set
from mmxspec_core.utils.extras import import_optional
from mmxspec_core.utils.garbage_collection import freeze_imported_objects

os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # Many tests compare GPU results with CPU results.
PILLOW_OPEN = Image.open


def pytest_xdist_setupnodes():
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers, which inherit it, have a core each.


def pytest_collection_finish():
    freeze_imported_objects()


@pytest.fixture(autouse=True)
def reset_global_state():
    torch.manual_seed(0)
    init_default_scope("mmyolo")
    Image.open = PILLOW_OPEN  # Importing Ultralytics replaces it.


@pytest.fixture(scope="session")
def real_data():
    if "MMXSPEC_TEST_DATA" not in os.environ:
        pytest.skip("MMXSPEC_TEST_DATA does not point to real pairs")
    return Path(os.environ["MMXSPEC_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def night_set(tmp_path_factory):
    root = tmp_path_factory.mktemp("night")
    write_night_set(root, train_pairs=12, val_pairs=5, width=96)
    return root


@pytest.fixture(scope="session")
def build_model():
    def build(variant, **options):
        return MODELS.build(load_config(f"yolov11_{variant}_flir", options=options).model)

    return build


@pytest.fixture(scope="session")
def peer(tmp_path_factory):
    """Ultralytics, offline and with its settings in a temporary directory."""
    settings_dir = str(tmp_path_factory.mktemp("ultralytics"))
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=settings_dir)
    ultralytics = pytest.importorskip("ultralytics")
    ultralytics.settings.update(sync=False)
    return ultralytics


@pytest.fixture(scope="session")
def onnxruntime():
    """ONNX Runtime, which has no build for Python 3.15."""
    if find_spec("onnxruntime") is None:
        pytest.skip("needs onnxruntime")
    return import_optional("onnxruntime", "onnx")


@pytest.fixture(scope="session")
def tiny_config(night_set):
    def load(variant="tard_sscf", options=None, **flags):
        flags = dict(data=night_set, epochs=2, img_size=64, batch_size=4) | flags
        return load_config(f"yolov11_{variant}_flir", options=options, **flags)

    return load


@pytest.fixture(scope="session")
def checkpoint(tiny_config, tmp_path_factory):
    """The last checkpoint of a tiny run of the whole method."""
    return train(tiny_config(), tmp_path_factory.mktemp("run"))


@pytest.fixture
def batch():
    """Three random pairs: with two boxes, with one, and with none."""
    boxes = torch.tensor([[[8, 8, 40, 50], [30, 20, 36, 31]], [[10, 30, 60, 60], [0] * 4], [[0] * 4] * 2]).float()
    targets = dict(boxes=boxes, labels=torch.tensor([[0, 1], [2, 0], [0, 0]]), ignored=torch.zeros(3, 0, 4))
    return dict(
        inputs=torch.randint(0, 256, (3, 64, 64, 4), dtype=torch.uint8).permute(0, 3, 1, 2), data_samples=targets
    )


@pytest.fixture
def run(capsys):
    """Run the command line in this process, giving its exit status, output and error output."""

    def call(*argv):
        capsys.readouterr()
        status = main([str(part) for part in argv])
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory):
    """The whole method, trained by the command until it detects, in its own process so that stray output shows."""
    root = tmp_path_factory.mktemp("trained_run")
    write_night_set(root / "data", train_pairs=48, val_pairs=8, width=96)
    flags = "--data data --epochs 24 --img-size 96 --batch-size 4 --work-dir run --cfg-options"
    options = "train_cfg.val_interval=12", "default_hooks.checkpoint.interval=12"
    command = sys.executable, Path(__file__).parents[1] / "tools/train.py", "yolov11_tard_sscf_flir", *flags.split()
    process = subprocess.run([*command, *options], capture_output=True, text=True, check=True, cwd=root)
    pair = [root / "data" / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    return SimpleNamespace(checkpoint=root / "run/epoch_24.pth", data=root / "data", pair=pair, process=process)
