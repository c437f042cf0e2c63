import os
import shutil

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from torchvision.ops import box_convert

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint
from mmxspec.checkpoint.pretrained import Pretrained
from mmxspec_core.imaging.decoding import PairReader
from mmxspec_core.utils.errors import InputError

STEM, ROWS = "backbone.stem.conv.weight", "bbox_head.head_module.cls_preds.1.4.weight"


def save_ultralytics_model(peer, path, arch="n", classes=80):
    from ultralytics.nn.tasks import DetectionModel

    model = peer.YOLO("yolo11n.yaml")
    model.model = DetectionModel(f"{arch if len(arch) > 1 else 'yolo11' + arch}.yaml", nc=classes, verbose=False)
    model.model.names = {label: {0: "person", 2: "Car"}.get(label, f"thing {label}") for label in range(classes)}
    model.save(path)
    return model.model


@pytest.fixture(scope="module")
def ultralytics_checkpoint(peer, trained_run, tmp_path_factory):
    """A 3-channel model that Ultralytics has trained on the visible images, until its BN statistics are real ones."""
    directory = tmp_path_factory.mktemp("peer")
    data = shutil.copytree(trained_run.data / "visible/train", directory / "train")
    (directory / "data.yaml").write_text(f"train: {data}\nval: {data}\nnames: [person, car, sign]")
    model, threads = peer.YOLO("yolo11n.yaml"), torch.get_num_threads()
    model.add_callback(
        "on_train_start", lambda trainer: [setattr(layer, "momentum", 0.5) for layer in trainer.model.modules()]
    )
    settings = dict(epochs=2, imgsz=64, batch=4, plots=False, val=False, device="cpu", workers=0, deterministic=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ultralytics.data.utils.check_font", lambda font: None)
        patch.setattr(os, "environ", os.environ.copy())
        model.train(data=directory / "data.yaml", project=directory, name="run", **settings)
    torch.set_num_threads(threads)
    return directory / "run/weights/last.pt"


@pytest.mark.parametrize("variant", ["rgb", "rgbt", "tard_sscf"])
@torch.no_grad()
def test_imported_model_matches_ultralytics_boxes(peer, ultralytics_checkpoint, build_model, trained_run, variant):
    model = build_model(variant).eval()
    report = Pretrained(ultralytics_checkpoint).load_into(model, ["sign", "person", "car"])
    assert "kept the classes sign, person, car" in report
    assert ("left new: nothing" in report) == (variant != "tard_sscf")
    scene = torch.from_numpy(PairReader()(*trained_run.pair)).permute(2, 0, 1)
    pairs = torch.stack([scene[:, :64], scene[:, 8:].flip(2)])
    # In fp64, since a model trained so briefly amplifies fp32's rounding a thousandfold.
    inputs = model.data_preprocessor.prepare(pairs)["inputs"].double()
    boxes, scores = model.bbox_head.decode(*model.double()(inputs))
    reference = peer.YOLO(ultralytics_checkpoint).model.eval().double()
    expected = reference((pairs[:, [2, 1, 0]] / 255).double())[0].transpose(1, 2).float()
    assert (expected[0] - expected[1]).abs().max() > 0.5, "the boxes must depend on the image"
    torch.testing.assert_close(box_convert(boxes, "xyxy", "cxcywh"), expected[..., :4], rtol=0, atol=0.01)
    torch.testing.assert_close(scores, expected[..., [6, 4, 5]], rtol=1e-3, atol=1e-6)


def test_80_class_file_sets_class_channels_and_matching_rows(peer, build_model, tmp_path):
    reference = save_ultralytics_model(peer, tmp_path / "coco.pt")
    pretrained = Pretrained(tmp_path / "coco.pt")
    model = build_model("ir", **{"model.bbox_head.head_module.class_channels": pretrained.class_channels})
    initial_rows = model.state_dict()[ROWS].clone()
    assert "left new: class sign" in pretrained.load_into(model, ["car", "sign", "person"])
    weights, source = model.state_dict(), {name: item.half().float() for name, item in reference.state_dict().items()}
    assert weights[ROWS].shape[:2] == (3, 80)
    assert torch.equal(weights[ROWS][[0, 2]], source["model.23.cv3.1.2.weight"][[2, 0]])
    assert torch.equal(weights[ROWS][1], initial_rows[1])
    torch.testing.assert_close(weights[STEM], source["model.0.conv.weight"].sum(dim=1, keepdim=True))


def test_a_run_from_80_classes_tests_and_predicts_without_the_file(peer, run, night_set, tmp_path):
    save_ultralytics_model(peer, tmp_path / "coco.pt")
    common = "yolov11_tard_sscf_flir", "--data", night_set, "--work-dir", tmp_path / "run"
    flags = "--epochs", 1, "--img-size", 64, "--pretrained", tmp_path / "coco.pt"
    status, out, _ = run("train", *common, *flags)
    assert status == 0 and "the stem from 3 to 4 channels" in out and "data_preprocessor.tard" in out
    (tmp_path / "coco.pt").unlink()
    assert run("train", *common, *flags, "--resume")[0] == 0
    assert "holds a training run" in run("test", common[0], tmp_path / "run", *common[1:])[2]
    assert run("test", common[0], tmp_path / "run", "--data", night_set)[0] == 0
    assert "PairMosaic" in (tmp_path / "run/yolov11_tard_sscf_flir.py").read_text(), "the run's config stays"
    assert apis.PairInferencer(tmp_path / "run").classes == ["person", "car", "sign"]


@pytest.mark.parametrize("file_arch, model_arch", [("s", "n"), ("m", "l"), ("yolov8n", "n")])
def test_another_size_is_an_error(peer, build_model, tmp_path, file_arch, model_arch):
    save_ultralytics_model(peer, tmp_path / "other.pt", file_arch)
    with pytest.raises(InputError, match=r"other.pt: .*size"):
        Pretrained(tmp_path / "other.pt").load_into(build_model("rgbt", **{"model.arch": model_arch}), ["person"])


def test_mmxspec_checkpoint_initializes_model(build_model, checkpoint):
    model, source = build_model("rgb"), read_checkpoint(checkpoint)["state_dict"]
    Pretrained(checkpoint).load_into(model, ["sign", "tree", "person"])
    assert torch.equal(model.state_dict()[STEM], source[STEM][:, :3])
    assert torch.equal(model.state_dict()[ROWS][[0, 2]], source[ROWS][[2, 0]])
    with pytest.raises(InputError, match="another size"):
        Pretrained(checkpoint).load_into(build_model("rgbt", **{"model.arch": "s"}), ["person"])


def test_mmdetection_checkpoint_initializes_model(build_model, tmp_path):
    source = build_model("rgbt").state_dict()
    hub = dict(log_scalars={"loss": HistoryBuffer([1.0], [1])}, runtime_info=dict(lr=np.float64(0.1)))
    torch.save(dict(state_dict=source, meta=dict(cfg="1 / 0"), message_hub=hub), tmp_path / "plain.pth")
    model = build_model("rgbt")
    Pretrained(tmp_path / "plain.pth").load_into(model, ["person", "car", "sign"])
    assert torch.equal(model.state_dict()[STEM], source[STEM])


def test_ultralytics_weights_are_mapped_by_name_not_order(peer, build_model, tmp_path):
    reference = save_ultralytics_model(peer, tmp_path / "coco.pt")
    pretrained = Pretrained(tmp_path / "coco.pt")
    pretrained.weights = dict(reversed(pretrained.weights.items()))
    model = build_model("rgb")
    pretrained.load_into(model, ["person"])
    c3k = reference.model[6].m[0]
    for actual, expected in (
        (model.backbone.stage4[1].blocks[0].enter, c3k.cv1),
        (model.backbone.stage4[1].blocks[0].bypass, c3k.cv2),
    ):
        assert torch.equal(actual.conv.weight, expected.conv.weight.half().float())
