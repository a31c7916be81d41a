"""The device itself: printing, errors, the fallback and exit."""

import pytest
import torch
from helpers import run_python

import torch_ort


def test_names_and_methods():
    x = torch.ones(2).ort()
    assert x.is_ort and x.device == torch_ort.device() == torch.device("ort:0")
    assert torch.ones(1, device="ort").device.index == torch.ort.current_device() == 0


def test_printing(device):
    x = torch.tensor([[1.5, -2e-3], [float("nan"), 4]])
    with torch_ort.strict():
        assert repr(x.to(device)) == repr(x)[:-1] + f", device='{device}')"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + torch.ones(4, device=x.device), RuntimeError, "must match the size"),
        (lambda x: x @ x, RuntimeError, "cannot be multiplied"),
        (lambda x: x @ x.t().double(), RuntimeError, "same dtype"),
        (lambda x: x[0].add_(x), RuntimeError, "doesn't match the broadcast shape"),
        (lambda x: x.long().add_(0.5), RuntimeError, "can't be cast"),
        (lambda x: x.sum(2), IndexError, "Dimension out of range"),
        (lambda x: x + torch.ones(3), RuntimeError, "same device"),
        (lambda x: torch.ones(3).add_(x[0]), RuntimeError, "same device"),
        (lambda x: torch.ones(()).add_(x[0, 0]), RuntimeError, "same device"),
        (lambda x: x.to("ort:6"), RuntimeError, r"ort:6 has no provider.*set_device"),
        (lambda x: x.to("ort:9"), RuntimeError, "0 to 7"),
        (lambda x: x.new_empty(1 << 50), torch.OutOfMemoryError, "out of memory"),
        (lambda x: x.new_empty(1 << 62, 8), RuntimeError, "overflow"),
        (lambda x: x.new_empty(-1), RuntimeError, "negative dimension"),
        (lambda x: x[0, 0].expand(1 << 45) + 1, torch.OutOfMemoryError, "out of memory"),
    ],
)
def test_a_bad_call_raises_at_once_and_the_device_works_on(call, error, words, device, mode):
    x = torch.ones(2, 3, device=device)
    with pytest.raises(error, match=words):
        call(x)
    assert (x + x).tolist() == [[2] * 3] * 2


def test_tensors_on_two_ort_devices_do_not_mix(test_provider):
    with pytest.raises(RuntimeError, match="ort:0 and ort:1"):
        torch.ones(2, device="ort:0") + torch.ones(2, device=test_provider)


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_the_fallback_is_counted_and_strict_mode_refuses_it_on_any_thread():
    x = torch.tensor([1.0, 2, 3, 4], device="ort", requires_grad=True)
    torch_ort.reset_stats()
    y = torch.view_as_real(torch.fft.rfft(x))
    assert y.tolist() == [[10, 0], [-2, 2], [-2, 0]]
    assert torch_ort.stats().fallbacks == {"aten::_fft_r2c": 1}
    with torch_ort.strict():
        with pytest.raises(RuntimeError, match=r"aten::_fft_r2c\(float32\)"):
            torch.fft.rfft(x)
        with pytest.raises(RuntimeError, match="strict"):
            y.sum().backward()


def test_exit_is_clean_with_tensors_alive_and_a_backward_just_done():
    done = run_python("""
        import sys, torch, torch_ort
        name = "TestExecutionProvider"
        torch_ort.register_provider_library(name, torch_ort.testing.provider_library_path())
        torch_ort.set_device(1, name)
        kept = [torch.ones(8, 8, device=f"ort:{i}", requires_grad=True) for i in (0, 1)]
        queued = [x.cpu().to(x.device) * 2 for x in kept]
        sys.setswitchinterval(10)  # Autograd's thread then gets the GIL only if it is given up.
        for x in kept:
            (x @ x).sum().backward()
    """)
    assert done.stderr == ""


def test_a_missing_runtime_is_named():
    done = run_python(
        "import torch, torch_ort; torch.ones(1, device='ort').item()",
        env={"TORCH_ORT_LIBRARY": "/no/such/libonnxruntime.so"},
        check=False,
    )
    assert done.returncode == 1 and "/no/such/libonnxruntime.so" in done.stderr
