"""What CUDA graphs need of a step, checked on the CPU. tests/test_cuda.py captures real ones."""

from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import Hook
from torch.utils._python_dispatch import TorchDispatchMode

from mmxspec.deploy.network import InferenceNetwork
from mmxspec.engine import PairRunner
from mmxspec.engine.train_step import find_cuda_graph_blocker, pad_boxes
from mmxspec.models.task_modules import masking

UPSTREAM_NORMALIZATION = {"model.data_preprocessor.mean": [1, 2, 3], "model.data_preprocessor.bgr_to_rgb": True}


class RejectHostSync(TorchDispatchMode):
    """Fails on whatever would pass a value between a GPU and Python."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert name not in ("nonzero", "_local_scalar_dense", "masked_select", "lift_fresh", "is_nonzero"), name
        if name in ("index", "index_put_", "index_put"):
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operation(*args, **(kwargs or {}))


def compute_gradients(model, batch):
    losses = model(**model.data_preprocessor(batch, training=True), mode="loss")
    return losses, torch.autograd.grad(sum(losses.values()), list(model.parameters()))


@pytest.mark.parametrize("variant, options", [("tard_sscf", {}), ("plus", {}), ("rgbt", UPSTREAM_NORMALIZATION)])
@pytest.mark.parametrize("boxes", [0, 2])
def test_a_step_with_fixed_shapes_gives_the_same_gradients(build_model, batch, monkeypatch, variant, options, boxes):
    model, targets = build_model(variant, **options), batch["data_samples"]
    targets.update(boxes=targets["boxes"][:, :boxes], labels=targets["labels"][:, :boxes])
    targets["ignored"] = torch.tensor([[[0.0, 0, 30, 30]]] * 3)
    expected = compute_gradients(model, batch)
    monkeypatch.setattr(masking, "needs_fixed_shapes", lambda mask: True)
    batch["data_samples"] = {key: pad_boxes(values, 32) for key, values in targets.items()}
    with RejectHostSync():
        actual = compute_gradients(model, batch)
    torch.testing.assert_close(actual[0], expected[0])
    actual, expected = (torch.cat([gradient.flatten() for gradient in side[1]]) for side in (actual, expected))
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("variant", ["tard_sscf", "plus"])
def test_the_inference_network_never_waits_for_the_gpu(build_model, batch, variant):
    network = InferenceNetwork(build_model(variant)).eval()
    with torch.no_grad(), RejectHostSync():
        boxes, scores = network(batch["inputs"].permute(0, 2, 3, 1))
    assert boxes.shape[:2] == scores.shape[:2] == (3, 84)


@pytest.mark.parametrize("variant", ["tard_sscf", "plus"])
def test_only_declared_classes_are_captured_by_default(tiny_config, tmp_path, variant):
    class Freezer(Hook):
        pass

    cfg = tiny_config(variant)
    cfg.work_dir = str(tmp_path)
    runner = PairRunner.from_cfg(cfg)
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    assert find_cuda_graph_blocker(runner) is None
    runner.register_hook(Freezer())
    assert find_cuda_graph_blocker(runner).startswith("Freezer is not declared cuda_graph_safe")
    runner.cfg.cuda_graphs = True
    assert find_cuda_graph_blocker(runner) is None
    assert "distributed" in find_cuda_graph_blocker(SimpleNamespace(distributed=True))
