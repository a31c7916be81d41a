"""What the extension offers the compiler."""

import gc
import weakref

import onnx
import pytest
import torch
from helpers import run_python

import torch_ort
from torch_ort import _C
from torch_ort.lower.records import NumberType, TensorType


def test_a_record_names_its_parts():
    x = torch.ones(2, 3).to("ort")
    with torch_ort.capture() as graphs:
        y = x.add(torch.tensor(2.0, dtype=torch.float64), alpha=3)
    recording = graphs[0]._recording
    (record,) = recording.records
    matrix = TensorType(y.dtype, 2)
    assert record.description.name == "aten::add.Tensor"
    assert record.description.arguments == [
        matrix,
        NumberType("float", torch.float64),
        NumberType("int", None),
    ]
    assert (record.destinations, record.slots, recording.alive) == ([matrix], [0, 1], [False, True])


def test_default_options_reach_a_provider_unseen_and_give_way():
    torch_ort.register_provider_library("Alias", torch_ort.testing.provider_library_path())
    kinds = []

    def defaults(kind):
        kinds.append(kind)
        return {"quiet": "1", "device_id": "not a number"}

    with pytest.raises(RuntimeError, match="Cannot create Alias"):
        _C.acquire_provider("Alias", {}, defaults)
    provider = _C.acquire_provider("Alias", {"device_id": "0"}, defaults)
    assert (provider.name, provider.kind) == ("Alias", "TestExecutionProvider")
    assert provider.options == {"device_id": "0"}
    assert _C.acquire_provider("Alias", {"device_id": "0"}, defaults) is provider
    assert kinds == ["TestExecutionProvider"] * 2


def test_a_target_lives_as_long_as_its_provider():
    class Target:
        def __init__(self, provider):
            self.provider = provider

    def acquire():
        return _C.acquire_provider("CPUExecutionProvider", {"for": "a target"}, lambda _: {})

    assert acquire().target is None
    acquire().target = Target(acquire())
    gc.collect()
    target = weakref.ref(acquire().target)
    _C.clear_provider_pool()
    gc.collect()
    assert target() is None


def test_a_target_does_not_disturb_the_exit():
    run_python("""
        import torch, torch_ort
        from torch_ort import _C
        provider = _C.acquire_provider("CPUExecutionProvider", {"for": "a target"}, lambda _: {})
        provider.target = [provider, torch.ones(2, device="ort") + 1]
        _C.clear_provider_pool()
    """)


def model_of(text):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "ours": 1]> g {text}'
    ).SerializeToString()


def test_a_session_has_our_kernels_only_under_the_domain_that_it_names():
    model = model_of("(float[2] x) => (float[2] y) { y = ours.SafeSoftmax(x) }")
    _C.Session(_C.cpu_provider(), model, kernel_domain="ours")
    with pytest.raises(RuntimeError, match="not a registered"):
        _C.Session(_C.cpu_provider(), model)


def test_a_session_runs_only_the_optimizers_that_it_names():
    """In a process of its own, as test_optimizers.py checks all that ran in this one."""
    model = model_of("(float[1] x) => (float[1] y) <float c = {1}> { d = Neg(c) y = Mul(x, d) }")
    run_python(f"""
        from torch_ort import _C

        for optimizers in [], ["ConstantFolding"], ["NchwcTransformer"]:
            before = _C.optimizer_changes().get("ConstantFolding", 0)
            _C.Session(_C.cpu_provider(), {model!r}, optimizers)
            has_folded = _C.optimizer_changes().get("ConstantFolding", 0) > before
            assert has_folded == ("ConstantFolding" in optimizers)
    """)
