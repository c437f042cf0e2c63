"""On a GPU these run the real compiler. On the CPU, where that takes minutes, they only trace."""

import numpy as np
import pytest
import torch

from mmxspec import apis
from mmxspec.checkpoint.format import read_checkpoint


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    traced, real = [], torch.compile

    def trace(graph, inputs):
        traced.append(graph)
        return graph

    if not torch.cuda.is_available():
        monkeypatch.setattr(
            torch, "compile", lambda function, **_: real(function, backend=trace, dynamic=False, fullgraph=True)
        )
    yield traced
    torch.compiler.reset()


def test_compiled_training_sums_the_same_gradients(tiny_config, graphs, tmp_path):
    options = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator", "short_run"])
    options |= {"optim_wrapper.precision": "fp32", "optim_wrapper.optimizer.lr": 1e-5}
    options |= {"param_scheduler.warmup_bias_lr": 0, "param_scheduler.warmup_epochs": 0}
    start = apis.train(tiny_config(options=options, epochs=1), tmp_path / "start")
    content = torch.load(start)
    for name, tensor in content["state_dict"].items():
        if name.endswith("num_batches_tracked"):
            tensor.fill_(99)  # so that the BN warm-up is over
    torch.save(content, start)
    steps, compile_options = [], {"compile": True, "train_cfg.eager_iters": 1}
    for name, extra in ("eager", {}), ("compiled", compile_options):
        cfg = tiny_config(options=options | extra, batch_size=5, pretrained=start)  # batches of 5, 5 and 2
        state = read_checkpoint(apis.train(cfg, tmp_path / name))["optimizer"]["state"]
        steps.append(torch.cat([entry["momentum_buffer"].flatten() for entry in state.values()]))
    assert torch.cosine_similarity(*steps, dim=0) > 0.99
    assert torch.cuda.is_available() or len(graphs) == 2


def test_compiled_prediction_gives_the_same_boxes(trained_run, graphs):
    eager, compiled = (apis.PairInferencer(trained_run.checkpoint, compile=flag) for flag in (False, True))
    (expected,), (actual,) = eager(*trained_run.pair)["predictions"], compiled(*trained_run.pair)["predictions"]
    assert actual["labels"] == expected["labels"] != []
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=0.01)
    np.testing.assert_allclose(actual["bboxes"], expected["bboxes"], atol=0.2)
    assert torch.cuda.is_available() or len(graphs) == 1
