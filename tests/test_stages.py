"""`torch_ort.testing.stage`, on which the tests of warm loops rely."""

import pytest
import torch

import torch_ort


@pytest.mark.parametrize(
    ("name", "runs"), [("alone", [(1, False), (1, False)]), ("fused", [(2, False)]), ("frozen", [(2, True)])]
)
def test_a_stage_is_reached_at_once(name, runs, device):
    x = torch.arange(3.0).to(device)
    for _ in range(3):
        with torch_ort.capture() as graphs, torch_ort.testing.stage(name):
            assert (x * 2 + x).tolist() == [0, 3, 6]
        assert [(len(graph.ops), graph.frozen) for graph in graphs] == runs


def test_an_unknown_stage_is_refused():
    with pytest.raises(ValueError, match="alone, fused, frozen"), torch_ort.testing.stage("warm"):
        pass
