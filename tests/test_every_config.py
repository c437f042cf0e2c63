import math
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.dataset import Compose
from mmengine.registry import MODELS

from mmxspec import apis
from mmxspec.config.loading import list_shipped_configs
from mmxspec.config.resolution import resolve_config
from mmxspec.datasets import pair_collate
from mmxspec.datasets.batching import SampleKey
from mmxspec.engine import PairRunner

ROOT = Path(__file__).parents[1]
FEW_PROPOSALS = {"model.train_cfg.rcnn.sampler.num": 8, "model.test_cfg.rpn.max_per_img": 8}
DOC_CODE_BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)


def find_doc_code_block(text):
    (block,) = (block for block in DOC_CODE_BLOCKS if text in block)
    return block


@pytest.fixture(autouse=True)
def block_network_and_use_tmp_path(monkeypatch, tmp_path):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("unexpected network connection"))
    monkeypatch.chdir(tmp_path)


def test_every_config_file_is_listed():
    files = [*ROOT.glob("configs/xspec/*.py"), *ROOT.glob("projects/*/configs/*.py")]
    assert sorted(list_shipped_configs().values()) == sorted(files) and len(files) >= 48


@pytest.mark.parametrize("name", list_shipped_configs())
def test_config_builds_trains_one_step_and_predicts(name, night_set):
    options = FEW_PROPOSALS if "rcnn" in name else {}
    cfg = apis.load_config(name, data=night_set, img_size=64, batch_size=2, options=options)
    resolve_config(cfg)
    model = MODELS.build(cfg.model).train()
    loaders = [
        PairRunner.build_dataloader({**cfg[f"{split}_dataloader"], "num_workers": 0, "persistent_workers": False})
        for split in ("train", "test")
    ]
    batch = loaders[0].collate_fn([loaders[0].dataset[SampleKey(index, 0, 0, False)] for index in range(2)])
    loss, _ = model.parse_losses(model(**model.data_preprocessor(batch, training=True), mode="loss"))
    loss.backward()
    # DDP rejects a model with a weight that gets no gradient.
    assert math.isfinite(loss.item()) and all(weight.grad is not None for weight in model.parameters())
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    with torch.no_grad():
        samples = model.eval().test_step(next(iter(loaders[1])))
    assert len(samples) == 2
    for boxes in (sample.pred_instances.bboxes for sample in samples):
        assert ((boxes >= 0) & (boxes <= torch.tensor([96, 72] * 2) + 1e-3)).all()


def test_the_fusion_method_in_the_docs(run, night_set, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/gated.py").write_text(find_doc_code_block("class GatedFusion"))
    small_swin = '"mmdet.SwinTransformer", embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 2, 2)'
    config = tmp_path / "mine/swin_gated.py"
    config.write_text(find_doc_code_block("SwinTransformer").replace('"mmdet.SwinTransformer"', small_swin))
    assert run("train", config, "--data", night_set, "--epochs", 1, "--img-size", 64, "--work-dir", "run")[0] == 0
    pair = [night_set / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    assert "pass its --config" in run("predict", "run", *pair)[2]
    assert run("predict", "run", *pair, "--config", config)[0] == 0


def test_the_upstream_detector_in_the_docs(run, night_set, tmp_path):
    (config := tmp_path / "rtmdet.py").write_text(find_doc_code_block("stock_model"))
    assert run("train", config, "--data", night_set, "--epochs", 1, "--img-size", 64, "--work-dir", "run")[0] == 0
    pair = [night_set / modality / "val/val_0000.png" for modality in ("visible", "infrared")]
    inferencer = apis.PairInferencer("run", config, device="cpu")
    (detections,) = inferencer(*pair, score_thr=0.001)["predictions"]

    # Its head shares convolutions between norms, so fusing them would change the boxes.
    unfused = MODELS.build(apis.load_config("run/rtmdet.py").model).eval()
    unfused.load_state_dict(torch.load("run/epoch_1.pth")["state_dict"])
    with torch.no_grad():
        expected = unfused.test_step(inferencer.collate_pairs([inferencer.reader(*pair)]))[0].pred_instances
    assert detections["scores"] and np.allclose(detections["scores"], expected.scores)


def test_upstream_head_returns_boxes_in_original_pixels(night_set):
    cfg = apis.load_config("faster_rcnn_r50_flir", data=night_set, img_size=64)
    resolve_config(cfg)
    pair = np.zeros((60, 200, 4), np.uint8)
    pair[25:50, 100:150] = 255
    batch = pair_collate([Compose(cfg.test_dataloader.dataset.pipeline)({"pair": pair})])
    rows, columns = (batch["inputs"][0, 0] > 200).nonzero().T
    rois = torch.tensor([[0, columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]).float()
    head = MODELS.build({**cfg.model.roi_head.bbox_head, "_scope_": "mmdet", "fc_out_channels": 1})
    outputs = [rois], [torch.tensor([[9.0, 0, 0, 0]])], [torch.zeros(1, 12)], [batch["data_samples"][0].metainfo]
    (detections,) = head.predict_by_feat(*outputs, cfg.model.test_cfg.rcnn, rescale=True)
    np.testing.assert_allclose(detections.bboxes[0], [100, 25, 150, 50], atol=3)
