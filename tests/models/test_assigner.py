import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mmxspec.models.task_modules import assigner

PRIORS = torch.cartesian_prod(torch.arange(4.0, 96, 8), torch.arange(4.0, 96, 8))


def sample_arguments(box_counts):
    """Return the assigner's arguments for images with these box counts."""
    batch_size, padded_count = len(box_counts), max(box_counts)
    flags = (torch.arange(padded_count) < torch.tensor(box_counts)[:, None]).float()[..., None]
    corners = torch.rand(batch_size, padded_count, 2) * 70
    boxes = torch.cat([corners, corners + 2 + torch.rand_like(corners) * 30], dim=-1) * flags
    distances = 2 + 15 * torch.rand(2, batch_size, len(PRIORS), 2)
    pred_bboxes = torch.cat([PRIORS - distances[0], PRIORS + distances[1]], dim=-1)
    labels = torch.randint(4, (batch_size, padded_count, 1))
    return pred_bboxes, torch.rand(batch_size, len(PRIORS), 4), PRIORS, labels, boxes, flags


@pytest.mark.parametrize("seed", range(3))
def test_chunks_of_boxes_give_the_same_targets(monkeypatch, seed):
    torch.manual_seed(seed)
    arguments = sample_arguments([7, 40, 0, 18])
    expected = assigner.YOLO11Assigner(4)(*arguments), assigner.mask_covered_points(PRIORS, arguments[4])
    monkeypatch.setattr(assigner, "_CHUNK_SIZE", 6)
    actual = assigner.YOLO11Assigner(4)(*arguments), assigner.mask_covered_points(PRIORS, arguments[4])
    assert expected[0]["fg_mask_pre_prior"].sum() > 100
    torch.testing.assert_close(actual, expected)


class TensorSizeRecorder(TorchDispatchMode):
    max_bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.max_bytes = max(self.max_bytes, result.untyped_storage().nbytes())
        return result


def test_largest_tensor_does_not_grow_with_the_box_count():
    sizes = []
    for box_count in 512, 4096:
        arguments = sample_arguments([box_count, 3])
        with TensorSizeRecorder() as recorder:
            assigner.YOLO11Assigner(4)(*arguments)
            assigner.mask_covered_points(PRIORS, arguments[4])
        sizes.append(recorder.max_bytes)
    assert sizes[1] <= sizes[0]
