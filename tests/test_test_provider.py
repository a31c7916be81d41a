"""The test provider's own options, seen through stock sessions of `onnxruntime`."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import torch_ort.testing

NAME = "TestExecutionProvider"


@pytest.fixture(scope="module", autouse=True)
def _registered():
    onnxruntime.register_execution_provider_library("own_tests", torch_ort.testing.provider_library_path())
    yield
    onnxruntime.unregister_execution_provider_library("own_tests")


def session(graph: str, **options) -> onnxruntime.InferenceSession:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g {graph}')
    settings = onnxruntime.SessionOptions()
    settings.enable_mem_pattern = False
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    device = next(d for d in onnxruntime.get_ep_devices() if d.ep_name == NAME)
    settings.add_provider_for_devices([device], {k: str(v) for k, v in {"quiet": 1, **options}.items()})
    return onnxruntime.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)


def run(graph: str, x, **options) -> list:
    return [y.tolist() for y in session(graph, **options).run(None, {"x": np.float32(x)})]


def test_wrong_on_nan_turns_only_that_ops_nan_into_zero():
    graph = "(float[n] x) => (float[n] y, float[n] z) { y = Relu(x) z = Add(x, x) }"
    y, z = run(graph, [np.nan, 2], wrong_on_nan="Relu")
    assert y == [0, 2]
    assert np.isnan(z[0])


def test_wrong_when_fused_needs_a_node_before_it():
    graph = """(float[n] x) => (float[n] alone, float[n] fused, float[n] then_on_cpu) {
        alone = Add(x, x) n = Neg(x) fused = Add(n, n) a = Add(alone, x) then_on_cpu = Neg(a) }"""
    assert run(graph, [-1], wrong_when_fused="Add") == [[-2], [5], [-1]]
    assert run(graph, [-1]) == [[-2], [2], [3]]


@pytest.mark.parametrize("option", ["wrong_on_nan", "wrong_when_fused"])
def test_a_bad_value_is_refused(option):
    with pytest.raises(Exception, match=f"option {option} must be .*, not 'Sin'"):
        session("(float x) => (float y) { y = Relu(x) }", **{option: "Sin"})
