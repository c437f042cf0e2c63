import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from mmxspec.apis import score
from mmxspec.datasets import PairDataset
from mmxspec_core.imaging.decoding import PairReader


@pytest.fixture
def tool(peer, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    return import_module("train_peer")


@pytest.mark.parametrize("modality, channels", dict(both=[0, 1, 2, 3], visible=[0, 1, 2], infrared=[3, 3, 3]).items())
def test_ultralytics_reads_identical_pixels_and_labels(tool, night_set, tmp_path, modality, channels):
    from ultralytics.data import YOLODataset

    names = PairDataset(night_set, "train").metainfo["classes"][::-1]  # so that labels differ from category ids
    dataset = PairDataset(night_set, "train", names)
    settings = json.loads(tool.write_ultralytics_dataset(dataset, dataset, modality, tmp_path).read_text())
    settings["names"] = dict(enumerate(names))
    ultralytics_dataset = YOLODataset(str(tmp_path / "images/val"), data=settings, imgsz=96, augment=False)
    detections = []
    for index, label in enumerate(ultralytics_dataset.labels):
        image_id = int(Path(label["im_file"]).stem)
        record, image = dataset.get_data_info(image_id)["record"], ultralytics_dataset.load_image(index)[0]
        assert np.array_equal(image, PairReader()(record.visible, record.infrared)[..., channels])
        for (class_index,), (x, y, w, h) in zip(label["cls"], label["bboxes"] * (image.shape[1::-1] * 2), strict=True):
            detections.append(
                dict(image_id=image_id, category_id=int(class_index) + 1, bbox=[x - w / 2, y - h / 2, w, h], score=1)
            )
    (tmp_path / "detections.json").write_text(json.dumps(tool.translate_ids(detections, dataset)))
    assert score(night_set, tmp_path / "detections.json", split="train").metrics["coco/bbox_mAP"] == pytest.approx(1)


def test_run_resumes_and_rejects_other_settings(tool, night_set, tmp_path, monkeypatch, capsys):
    def run_tool(epochs):
        flags = f"--img-size 64 --batch-size 4 --epochs {epochs}".split()
        monkeypatch.setattr(sys, "argv", ["", "--data", str(night_set), "--work-dir", str(tmp_path), *flags])
        tool.main()

    def read_epoch_seconds():
        return json.loads((tmp_path / "both/seed_0/run.json").read_text())["epoch_seconds"]

    def interrupt_second_epoch(record, file, write=tool.write_json):
        write(record, file)
        if len(record["epoch_seconds"]) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(tool.peer, "count_usable_cores", lambda: 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tool, "write_json", interrupt_second_epoch)
        run_tool(2)
    before = read_epoch_seconds()
    run_tool(2)
    after = read_epoch_seconds()
    assert len(after) == 2 and after[0] == before[0] and after[1] != before[1]
    assert "both, seed 0: AP50 / AP" in capsys.readouterr().out
    run_tool(2)
    assert read_epoch_seconds() == after
    with pytest.raises(SystemExit, match=r"seed_0: holds a run with other settings.*epochs was 2, is 3"):
        run_tool(3)
