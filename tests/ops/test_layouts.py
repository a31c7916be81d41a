import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def eye(device="cpu"):
    return torch.eye(2, device=device)


def nested(device="cpu", **options):
    return torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)], device=device, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.quantize_per_tensor(eye(), 0.1, 0, torch.qint8).to("ort"),
        lambda: torch.quantize_per_tensor(eye("ort"), 0.1, 0, torch.qint8),
        lambda: torch.empty(2, dtype=torch.qint8, device="ort"),
    ],
)
def test_quantized_tensors_are_refused(make):
    with pytest.raises(NotImplementedError, match="dequantize"):
        make()


@pytest.mark.parametrize("make", [lambda: nested().to("ort"), lambda: nested("ort")])
def test_strided_nested_tensors_are_refused(make):
    with pytest.raises(NotImplementedError, match="to_padded_tensor"):
        make() * 2


def test_jagged_tensors_work():
    moved = nested(layout=torch.jagged).to("ort")
    assert [x.tolist() for x in (moved * 2).unbind()] == [[[2, 2]], [[2, 2]] * 3]
    made = nested("ort", layout=torch.jagged)
    assert made.to_padded_tensor(0).cpu().equal(nested(layout=torch.jagged).to_padded_tensor(0))
