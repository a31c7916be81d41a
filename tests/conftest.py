import contextlib
import fnmatch
import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TORCH_ORT_VERIFY", "1")
os.environ.setdefault("TORCH_ORT_CACHE", "0")

import pytest
import torch

import torch_ort

# Left to `make test-sweeps`: slow variants of cases that `make test` runs, and the benchmark of tokens.
SWEPT = [
    "*_narrower_vectors[[]baseline]",
    "*_instruction_sets[[]baseline]",
    "*test_logits_are_as_close_to_float64_as_on_cpu[[]int8]",
    "*test_logits_are_as_close_to_float64_as_on_cpu[[]float16]",
    "*test_a_compiled_model_gives_the_tokens_of_cpu[[]eager-int8]",
    "*test_the_nth_allocation_fails[[]test_provider-*adamw*",
    "*test_tokens_are_timed_and_checked",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(fnmatch.fnmatchcase(item.name, pattern) for pattern in SWEPT):
            item.add_marker(pytest.mark.sweep)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _allowance():
    """Each test may build graphs at second sight, as a new process does."""
    torch_ort._C.renew_allowance()


@pytest.fixture(params=["deferred", "immediate"])
def mode(request):
    with torch_ort.immediate() if request.param == "immediate" else contextlib.nullcontext():
        yield request.param


@pytest.fixture
def test_provider():
    """A device on the test provider, which has memory of its own."""
    torch_ort.register_provider_library("TestExecutionProvider", torch_ort.testing.provider_library_path())
    torch_ort.set_device(1, "TestExecutionProvider", {"quiet": "1"})
    return torch_ort.device(1)


@pytest.fixture
def new_test_provider(test_provider):
    """The same on an instance that has built nothing, and has not learnt to wait before it freezes."""
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(1, "TestExecutionProvider", {"quiet": "1"})
    return test_provider


@pytest.fixture
def openvino_library():
    """The OpenVINO plugin, or None if the runtime has the provider built in."""
    import onnxruntime_ep_openvino

    if "GenuineIntel" in Path("/proc/cpuinfo").read_text():
        return onnxruntime_ep_openvino.get_library_path()
    if "OpenVINOExecutionProvider" not in torch_ort.get_available_providers():
        pytest.skip(
            "OpenVINO's plugin offers only Intel CPUs; `make test` runs this on a build that has it built in"
        )
    return None


@pytest.fixture
def openvino(openvino_library):
    if openvino_library:
        torch_ort.register_provider_library("OpenVINOExecutionProvider", openvino_library)
    torch_ort.set_device(2, "OpenVINOExecutionProvider")
    return torch_ort.device(2)


@pytest.fixture(params=["cpu_provider", "test_provider"])
def device(request):
    """A device in host memory, then one in a provider's own."""
    return torch_ort.device() if request.param == "cpu_provider" else request.getfixturevalue("test_provider")
