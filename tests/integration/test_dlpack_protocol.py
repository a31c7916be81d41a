import numpy as np
import pytest
import torch

import torch_ort


@pytest.mark.parametrize("take", [np.from_dlpack, torch.from_dlpack, torch_ort.ort_from_dlpack])
def test_a_consumer_shares_the_memory(take):
    x = torch.arange(12.0, device="ort").view(3, 4) * 2
    view = x[1:, ::2].t()
    taken = take(view)
    assert taken.tolist() == [[8, 16], [12, 20]]
    x += 1
    taken[0, 0] = -1
    assert taken.tolist() == view.tolist() == [[-1, 17], [13, 21]]


def test_a_copy_leaves_the_tensor_unshared(device):
    x = torch.ones(2, device=device)
    copied = np.from_dlpack(x + 0, device="cpu", copy=True), torch.from_dlpack(x, copy=True)
    with torch_ort.capture() as graphs:
        x += 1
    assert [graph.reason for graph in graphs] == ["capture"]
    assert [y.tolist() for y in copied] == [[1, 1]] * 2


def test_the_device_takes_what_others_give(device):
    taken = torch.from_dlpack(np.arange(3), device=device)
    assert taken.device == device and (taken * 2).tolist() == [0, 2, 4]


def test_a_providers_own_memory_is_shared_only_with_the_device(test_provider):
    x = torch.ones(2, device=test_provider)
    taken = torch.from_dlpack(x)
    x += 1
    assert taken.device == test_provider and taken.tolist() == np.from_dlpack(x, device="cpu").tolist() == [
        2,
        2,
    ]
    with pytest.raises(BufferError, match="ort:1 cannot be given"):
        np.from_dlpack(x, device="cpu", copy=False)


def test_views_that_dlpack_cannot_describe():
    x = torch.ones(2, device="ort")
    assert np.from_dlpack(x._neg_view()).tolist() == [-1, -1]
    with pytest.raises(BufferError, match="require gradient"):
        np.from_dlpack(x.requires_grad_())
