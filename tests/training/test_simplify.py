import math

import onnx
import pytest
import torch

from torch_ort import _C
from torch_ort.training import session


@pytest.fixture
def run(monkeypatch):
    """Runs a graph given as text. Returns its results, and the ops that were given to ORT."""
    ops, create = [], _C.Session

    def spy(provider, model, **options):
        ops.extend(node.op_type for node in onnx.load_from_string(model).graph.node)
        return create(provider, model, **options)

    def run(text, **feeds):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
        graph = session.GraphSession(session.edit_copy(model), _C.cpu_provider())
        return graph.run(feeds, {output.name: None for output in model.graph.output}), ops

    monkeypatch.setattr(_C, "Session", spy)
    return run


def test_products_read_transposes_in_place(run):
    a, b = torch.randn(3, 3), torch.randn(3, 3, 3)
    a[0, 1], b[0, 1, 2] = math.inf, math.nan
    results, ops = run(
        """(float[3,3] a, float[3,3,3] b) => (float[3,3] x, float[3,3,3] y, float[3,3,3] z) {
            at = Transpose<perm = [1, 0]>(a)
            bt = Transpose<perm = [0, 2, 1]>(b)
            other = Transpose<perm = [1, 0, 2]>(b)
            x = Gemm<transB = 1, alpha = 2.0>(at, at)
            y = MatMul(bt, at)
            z = MatMul(other, b)
        }""",
        a=a,
        b=b,
    )
    torch.testing.assert_close(results, [2 * a.T @ a, b.mT @ a.T, b.transpose(0, 1) @ b], equal_nan=True)
    assert sorted(ops) == ["FusedMatMul", "Gemm", "MatMul", "Transpose"]


def test_only_identities_that_must_copy_are_kept(run):
    a = torch.randn(3)
    results, ops = run(
        """(float[3] a, bool c) => (float[3] x, float[3] again, float[3] same, float[3] chosen) {
            s = Sin(a)
            t = Identity(s)
            x = Identity(t)
            again = Identity(t)
            same = Identity(a)
            u = Cos(t)
            v = Identity(u)
            chosen = If<then_branch = p () => (float[3] r) { r = Neg(v) },
                        else_branch = q () => (float[3] w) { w = Abs(v) }>(c)
        }""",
        a=a,
        c=torch.tensor(True),
    )
    torch.testing.assert_close(results, [a.sin(), a.sin(), a, -a.sin().cos()])
    assert ops.count("Identity") == 2


def test_a_chain_of_casts_keeps_its_middle(run):
    text = "(double[1] a) => (int32[1] y) { wide = Cast<to = 7>(a) y = Cast<to = 6>(wide) }"
    (y,), _ = run(text, a=torch.tensor([2.0**32 + 5], dtype=torch.float64))
    assert y.item() == 5
