"""Plugin providers, the pool of instances, and memory that is a provider's own."""

import ctypes
import gc
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import run_python

import torch_ort

NAME = "TestExecutionProvider"
LIBRARY = torch_ort.testing.provider_library_path()
LINE = "My EP provider created, with device id: {}, some_option: {}\n"


def counter(name):
    function = ctypes.CDLL(LIBRARY).TestExecutionProviderCounter
    function.restype = ctypes.c_int64
    return function(name.encode())


@pytest.fixture(autouse=True)
def _registered(test_provider):
    yield
    for index in range(1, 4):
        torch_ort.set_device(index, "CPUExecutionProvider")
    torch_ort.clear_training_ep_instances()


def test_the_pool_reuses_instances_until_it_is_cleared(capfd):
    def printed(index, **options):
        torch_ort.set_device(index, NAME, options)
        return capfd.readouterr().out

    assert printed(1, device_id="0", some_config="val") == LINE.format(0, "val")
    assert printed(2, device_id="1", some_config="val") == LINE.format(1, "val")
    assert printed(1, quiet="1") == ""  # Now only the pool holds the first instance.
    assert printed(3, some_config="val", device_id="0") == ""
    torch_ort.clear_training_ep_instances()
    assert printed(3, some_config="val", device_id="0") == LINE.format(0, "val")


def test_options_override_the_defaults_of_a_library(capfd):
    torch_ort._register_provider_lib("WithDefaults", LIBRARY, {"device_id": "4", "some_config": "a"})
    torch_ort.set_device(2, "WithDefaults", {"some_config": "b"})
    assert capfd.readouterr().out == LINE.format(4, "b")
    info = torch_ort.get_ort_device_provider_info(2)
    assert info == {"WithDefaults": {"device_id": "4", "some_config": "b"}}
    assert {"CPUExecutionProvider", NAME, "WithDefaults"} <= set(torch_ort.get_available_providers())
    assert (torch_ort.get_ort_device(0).kind, torch_ort.get_ort_device(2).kind) == ("cpu", "gpu")


def test_tensors_stay_in_the_providers_memory(test_provider, mode):
    x = torch.ones(8, 8, device=test_provider)
    torch.ort.synchronize(test_provider)
    before = [counter(name) for name in ("copies_to_host", "runs.Gemm")]
    for _ in range(3):
        x = (x @ x + x).relu() * x
        torch.ort.synchronize(test_provider)
    assert [counter("copies_to_host"), counter("runs.Gemm")] == [before[0], before[1] + 3]


def test_strided_copies_between_any_two_devices(tmp_path):
    # A copy of the file is a second provider, with a memory that the first cannot read.
    torch_ort.register_provider_library("Second", shutil.copy(LIBRARY, tmp_path / "second.so"))
    torch_ort.set_device(2, "Second", {"quiet": "1"})
    values = torch.arange(24.0).view(4, 6)
    for source in range(3):
        for target in range(3):
            x, expected = torch.zeros(3, 4, device=f"ort:{target}"), torch.zeros(3, 4)
            x[:, 1:].copy_(values.to(f"ort:{source}")[1:, ::2].t())
            expected[:, 1:] = values[1:, ::2].t()
            assert (x + x).cpu().equal(expected * 2)


def test_rebinding_keeps_values_and_leaks_nothing():
    def rebind(*provider):
        torch_ort.clear_training_ep_instances()
        torch_ort.set_device(1, *provider)

    rebind("CPUExecutionProvider")
    gc.collect()
    before = counter("live_providers"), counter("live_allocations")
    total = torch.zeros(5, device="ort:1")
    for step, provider in enumerate(
        [(NAME, {"quiet": 1}), (NAME, {"quiet": 2}), ("CPUExecutionProvider",)] * 2
    ):
        old = total + 1
        rebind(*provider)
        total[1:] += old[1:] + torch.ones(4, device="ort:1") - total[1:]
        assert total.tolist() == [0] + [2 * step + 2] * 4
    del total, old
    assert (counter("live_providers"), counter("live_allocations")) == before


def not_a_library(tmp_path):
    (tmp_path / "text.so").write_text("no library")
    return tmp_path / "text.so"


REGISTER = torch_ort.register_provider_library


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda p: torch_ort.set_device(1, "Nope"), RuntimeError, f"Nope.*CPUExecutionProvider.*{NAME}"),
        (lambda p: REGISTER("A", p / "gone.so"), FileNotFoundError, "gone.so"),
        (lambda p: REGISTER("A", not_a_library(p)), RuntimeError, "text.so cannot be loaded"),
        (lambda p: REGISTER("A", torch_ort._C.__file__), RuntimeError, "not a plugin execution provider"),
        (lambda p: REGISTER(NAME, LIBRARY, "NoSuchSymbol"), RuntimeError, "NoSuchSymbol"),
        (lambda p: REGISTER(NAME, shutil.copy(LIBRARY, p)), RuntimeError, "already registered"),
        (lambda p: torch_ort.set_device(8, NAME), RuntimeError, "0 to 7"),
        (lambda p: torch_ort.set_device(-1, NAME), RuntimeError, "0 to 7"),
        (lambda p: torch_ort.set_device("1", NAME), TypeError, "integer"),
        (lambda p: torch_ort.set_device(1, NAME, {"fail": "create"}), RuntimeError, f"Cannot create {NAME}"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(call, error, words, tmp_path):
    x = torch.ones(2, device="ort:1")
    with pytest.raises(error, match=words):
        call(tmp_path)
    assert torch_ort.get_ort_device_provider_info(1) == {NAME: {"quiet": "1"}}
    assert (x + x).tolist() == [2, 2] and "A" not in torch_ort.get_available_providers()


def test_a_failure_in_a_run_names_the_op_and_spares_its_operands(mode):
    REGISTER(NAME, LIBRARY, "ProviderEntryPoint")
    torch_ort.set_device(2, NAME, {"quiet": "1", "fail": "run"})
    x = torch.ones(2, device="ort:2")
    with pytest.raises(RuntimeError, match=f"aten::mul.Tensor failed on {NAME}"):
        (x * x).cpu()
    assert x.tolist() == [1, 1]


@pytest.mark.openvino
def test_a_provider_that_narrows_is_kept_from_wide_types(openvino):
    torch_ort.reset_stats()
    for _ in range(3):
        whole = torch.tensor([2**40], device=openvino) + 1
        fine = torch.tensor([1.0], dtype=torch.float64, device=openvino) + 2.0**-40
        wrapped = torch.tensor([200], dtype=torch.uint8, device=openvino) + 100
        mixed = (whole % 4).float() * 2
        assert [x.item() for x in (whole, fine, wrapped, mixed)] == [2**40 + 1, 1 + 2.0**-40, 44, 2]
    counts = torch_ort.stats()
    assert counts.cpu_nodes["Add"] >= 3 and counts.provider_nodes["Mul"] and not counts.fallbacks


@pytest.mark.openvino
@pytest.mark.skipif("OPENVINO_RUNTIME" not in os.environ, reason="`make test` installs that build")
@pytest.mark.parametrize("first", ["torch_ort", "onnxruntime"])
def test_a_built_in_provider_beside_another_build_of_the_runtime(first):
    code = f"""
        import {first}, onnxruntime, torch, torch_ort
        try:
            torch_ort.set_device(0, "OpenVINOExecutionProvider")
        except RuntimeError as error:
            print(error)
        print((torch.ones(2, device="ort") + 1).tolist())
    """
    output = run_python(code, env={"TORCH_ORT_LIBRARY": os.environ["OPENVINO_RUNTIME"]}).stdout
    assert ("Import torch_ort before onnxruntime" in output) == (first == "onnxruntime")
    assert "[2.0, 2.0]" in output


def test_dlpack_shares_host_memory_both_ways():
    array = np.ones((2, 3), np.float32)
    x = torch_ort.ort_from_dlpack(array)
    x.mul_(2)[0].add_(1)
    assert x.is_ort and array.tolist() == [[3] * 3, [2] * 3]
    y = torch.zeros(4, device="ort") + 1
    alias = torch.from_dlpack(torch_ort.ort_to_dlpack(y[1:]))
    alias[0] = 5
    doubled = y * 2
    alias.zero_()
    y += 1
    assert (doubled.tolist(), alias.tolist()) == ([2, 10, 2, 2], [1, 1, 1])


def test_dlpack_shares_a_providers_memory(test_provider):
    x = torch.ones(4, device=test_provider)
    alias = torch_ort.ort_from_dlpack(torch_ort.ort_to_dlpack(x))
    alias[1:].add_(1)
    assert alias.device == test_provider and (x * 2).tolist() == [2, 4, 4, 4]
    with pytest.raises(BufferError, match="offset"):
        torch_ort.ort_to_dlpack(x[1:])


def test_a_device_bound_after_a_backward_can_run_one():
    run_python(f"""
        import torch, torch_ort
        torch.ones(2, device="ort", requires_grad=True).sum().backward()
        torch_ort.register_provider_library({NAME!r}, {LIBRARY!r})
        torch_ort.set_device(7, {NAME!r})
        x = torch.ones(2, 2, device="ort:7", requires_grad=True)
        (x @ x).sum().backward()
        assert x.grad.tolist() == [[4, 4], [4, 4]] and torch.ort.device_count() == 8
    """)
