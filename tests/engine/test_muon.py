import copy

import pytest
import torch
from torch import nn

from mmxspec.engine import MuonAdamW
from mmxspec.engine.muon import orthogonalize


@pytest.mark.parametrize("shape", [(16, 144), (96, 32), (40, 64)])
@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values(shape, size):
    matrices = size * torch.randn(3, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.21
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)


def test_orthogonalize_maps_zero_to_zero():
    assert not orthogonalize(torch.zeros(1, 16, 16)).any()


def build_network():
    layers = nn.Conv2d(4, 16, 3), nn.Conv2d(16, 32, 3), nn.Conv2d(32, 32, 3, groups=32), nn.Conv2d(32, 3, 1)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def test_muon_adamw_matches_pytorchs_optimizers():
    model = build_network()
    starts = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    references = {name: nn.Parameter(weight.clone()) for name, weight in starts.items() if name != "1.weight"}
    matrix, settings = nn.Parameter(starts["1.weight"].flatten(1).clone()), dict(lr=0.01, weight_decay=0.5)
    optimizers = (
        MuonAdamW(model.parameters(), **settings),
        torch.optim.AdamW(references.values(), **settings),
        torch.optim.Muon([matrix], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
    )
    for _ in range(4):
        for name, weight in model.named_parameters():
            weight.grad = torch.randn_like(weight)
            clone = references.get(name, matrix)
            clone.grad = weight.grad.reshape(clone.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    for name, weight in references.items():
        torch.testing.assert_close(model.get_parameter(name), weight)
    change = matrix - starts["1.weight"].flatten(1)
    assert (model[1].weight.flatten(1) - matrix).norm() < 0.03 * change.norm()  # PyTorch's works in bf16.
    assert model[1].weight.grad is not None


def test_muon_resumes_from_state_dict():
    def step(model, optimizer):
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()

    images, model = torch.randn(2, 4, 9, 9), build_network()
    step(model, optimizer := MuonAdamW(model.parameters(), lr=0.01))
    clone = copy.deepcopy(model)
    resumed = MuonAdamW(clone.parameters(), lr=1)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step(model, optimizer), step(clone, resumed)
    assert all(map(torch.equal, model.parameters(), clone.parameters()))
