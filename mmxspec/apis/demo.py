"""A first result with no download."""

from pathlib import Path

from mmxspec.apis.testing import test
from mmxspec.apis.training import train
from mmxspec.config.loading import load_config
from mmxspec_core.imaging.synthetic import write_night_set
from mmxspec_core.utils.console import console
from mmxspec_core.utils.errors import InputError
from mmxspec_core.utils.files import create_unused_directory

_IMG_SIZE = 128


def demo(work_dir: str | Path | None = None) -> dict[str, float]:
    """Generate a synthetic night set, train the whole method on it, test it and draw its detections."""
    directory = Path(work_dir or create_unused_directory(Path("work_dirs/demo")))
    data = directory / "data"
    if data.exists():
        raise InputError(f"{data}: already exists; choose another --work-dir")
    write_night_set(data, train_pairs=192, val_pairs=32, width=_IMG_SIZE)
    console.print(f"Synthetic night set in {data}: people show only in infrared, signs only in visible, cars in both")
    cfg = load_config("yolov11_tard_sscf_flir", data=data, epochs=30, img_size=_IMG_SIZE, batch_size=16)
    return test(cfg, train(cfg, directory), directory / "test", show_dir=directory / "detections")
