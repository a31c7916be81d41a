import pytest
import torch
import torch.nn.functional as F
from helpers import assert_matches_cpu

# Repeated labels, an empty target, a target too long for its input, and an empty input.
TARGETS = torch.tensor([[1, 1, 2], [3, 9, 9], [9, 9, 9], [2, 2, 2], [9, 9, 9]])
STEPS, COUNTS = [7, 4, 5, 3, 0], [3, 1, 0, 3, 0]


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("blank", [0, 4])
@pytest.mark.parametrize("targets", [TARGETS, TARGETS[TARGETS != 9]], ids=["padded", "joined"])
def test_loss_and_gradient(device, targets, blank, zero_infinity):
    def loss(x, targets):
        return F.ctc_loss(x, targets, STEPS, COUNTS, blank, "none", zero_infinity)

    assert_matches_cpu(loss, torch.randn(7, 5, 5).log_softmax(2), targets, device=device, grad=True)


def test_an_infinite_score_that_no_path_meets_changes_nothing():
    x = torch.randn(4, 1, 3).log_softmax(2)
    x[0, 0, 2] = torch.inf
    assert_matches_cpu(lambda x, targets: F.ctc_loss(x, targets, [4], [2]), x, torch.tensor([[1, 2]]))


@pytest.mark.filterwarnings("ignore:.*ctc_loss")
def test_an_input_length_beyond_the_input_is_refused():
    with pytest.raises(RuntimeError, match="input_lengths"):
        F.ctc_loss(torch.zeros(6, 5, 5, device="ort"), TARGETS.to("ort"), STEPS, COUNTS)
