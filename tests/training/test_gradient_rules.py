"""Every gradient rule against PyTorch's autograd, in a stock InferenceSession."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gradient_cases import CASES, NEWEST, OLDEST, floats
from onnx import TensorProto, helper, numpy_helper

from torch_ort.training import dynamic
from torch_ort.training.editing import Editor
from torch_ort.training.gradients import differentiate
from torch_ort.training.gradients.rule import RULES

ML = "ai.onnx.ml"


def model_of(nodes, inputs, opset, constants=(), functions=()):
    graph = helper.make_graph(nodes, "test", inputs, [], constants)
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def declare(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_gradients(model, feeds, wrt, dy):
    """`y`, and the gradients of sum(y * dy)."""
    editor = Editor(model)
    y = editor["y"]
    loss = y * editor.add_input("dy", y.dtype, dy.shape)
    gradients = differentiate(editor, loss, [editor[name] for name in wrt])
    editor.set_outputs({"y": y} | {f"d_{name}": dx for name, dx in zip(wrt, gradients, strict=True)})
    return [torch.from_numpy(array) for array in run(model, feeds | {"dy": dy.numpy()})]


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
@pytest.mark.parametrize(
    ("c", "opset"), [pytest.param(c, v, id=f"{c.op}-{v}") for c in CASES for v in c.opsets]
)
def test_rule_matches_autograd(c, opset, sizes):
    operands = [x.clone().requires_grad_() if torch.is_tensor(x) else x for x in c.inputs]
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    leaves = {name: x for name, x in zip(names, operands, strict=True) if torch.is_tensor(x)}
    y = c.reference(*(torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in operands))
    dy = torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(1))
    expected = torch.autograd.grad(y, list(leaves.values()), dy, materialize_grads=True)

    feeds = {name: x.detach().numpy() for name, x in leaves.items()}
    inputs = [
        declare(
            name, x.shape if sizes == "static" else [None] * x.ndim, helper.np_dtype_to_tensor_dtype(x.dtype)
        )
        for name, x in feeds.items()
    ]
    constants = [
        numpy_helper.from_array(x, n) for n, x in zip(names, operands, strict=True) if type(x) is np.ndarray
    ]
    outputs = ["y" if i == c.output else f"other{i}" for i in range(c.outputs)]
    node = helper.make_node(c.op, names, outputs, domain=ML if (ML, c.op) in RULES else "", **c.attrs)
    model = model_of([node], inputs, opset, constants)
    actual = run_gradients(model, feeds, list(leaves), dy)

    onnx.checker.check_model(model, full_check=True)
    torch.testing.assert_close(actual, [y.detach(), *expected], rtol=1e-5, atol=1e-5)


def test_every_rule_has_a_case():
    assert {op for _, op in RULES} <= {c.op for c in CASES} | {
        "If",
        "SplitToSequence",
        "SequenceAt",
    }  # Tested below.


@pytest.mark.parametrize("opset", [OLDEST, NEWEST])
@pytest.mark.parametrize(("a", "b"), [(1, 3), (3, 1), (3, 3)])
def test_dynamic_sizes_may_broadcast_or_not(opset, a, b):
    model = model_of(
        [helper.make_node("Add", ["a", "b"], ["y"])], [declare("a", ["A"]), declare("b", ["B"])], opset
    )
    feeds = {"a": np.ones(a, np.float32), "b": np.ones(b, np.float32)}
    _, da, db = run_gradients(model, feeds, ["a", "b"], torch.ones(3))
    assert (da.tolist(), db.tolist()) == ([3 / a] * a, [3 / b] * b)


def test_broadcasting_needs_no_rank():
    model = model_of(
        [helper.make_node("Add", ["a", "b"], ["y"])], [declare("a", None), declare("b", None)], 13
    )
    feeds = {"a": np.ones((2, 1), np.float32), "b": np.ones(3, np.float32)}
    _, da, db = run_gradients(model, feeds, ["a", "b"], torch.ones(2, 3))
    assert (da.tolist(), db.tolist()) == ([[3], [3]], [2, 2, 2])


@pytest.mark.parametrize("opset", [12, NEWEST])
def test_dropout_passes_the_gradient_of_what_it_keeps(opset):
    constants = [
        numpy_helper.from_array(floats(0.75), "ratio"),
        numpy_helper.from_array(np.array(True), "on"),
    ]
    model = model_of(
        [helper.make_node("Dropout", ["x", "ratio", "on"], ["y"])], [declare("x", ["N"])], opset, constants
    )
    y, dx = run_gradients(model, {"x": np.ones(200, np.float32)}, ["x"], torch.ones(200))
    assert set(y.tolist()) == {0, 4}
    assert torch.equal(dx, y)


@pytest.mark.parametrize("opset", [OLDEST, NEWEST])
@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("lengths", [None, 3, [1, 2, 2]])
def test_a_part_of_a_split_sequence(opset, position, lengths):
    x = torch.randn(2, 5, 3, requires_grad=True)
    y = (x.unbind(1) if lengths is None else x.split(lengths, 1))[position]
    nodes = [
        helper.make_node(
            "SplitToSequence",
            ["x", "lengths"][: 1 + bool(lengths)],
            ["parts"],
            axis=-2,
            keepdims=int(bool(lengths)),
        ),
        helper.make_node("SequenceAt", ["parts", "at"], ["y"]),
    ]
    constants = [
        numpy_helper.from_array(np.array(a), n)
        for n, a in [("lengths", lengths), ("at", position)]
        if a is not None
    ]
    model, dy = model_of(nodes, [declare("x", ["N", "T", 3])], opset, constants), torch.randn_like(y)
    actual = run_gradients(model, {"x": x.detach().numpy()}, ["x"], dy)
    torch.testing.assert_close(actual, [y, *torch.autograd.grad(y, x, dy)])


@pytest.mark.parametrize("size", [1, 3])
def test_the_conditional_squeeze_that_pytorch_exports(size):
    def only(op, name, **attrs):
        nodes = [helper.make_node(op, ["x"], [name], **attrs)]
        return helper.make_graph(nodes, name, [], [helper.make_empty_tensor_value_info(name)])

    node = helper.make_node(
        "If", ["c"], ["y"], then_branch=only("Squeeze", "a", axes=[1]), else_branch=only("Identity", "b")
    )
    model = model_of([node], [declare("x", ["N", "M"]), declare("c", [], TensorProto.BOOL)], 12)
    dy = torch.randn(2, size).squeeze(1)
    model.graph.output.append(declare("y", [None] * dy.ndim))
    _, dx = run_gradients(model, {"x": np.ones((2, size), np.float32), "c": np.array(size == 1)}, ["x"], dy)
    assert torch.equal(dx, dy.view(2, size))


def test_a_function_of_the_model_is_differentiated_through():
    body = [helper.make_node("Mul", ["a", "a"], ["b"])]
    square = helper.make_function("own", "Square", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    model = model_of(
        [helper.make_node("Square", ["x"], ["y"], domain="own")], [declare("x", [2])], 17, (), [square]
    )
    assert run_gradients(model, {"x": floats([1, 3])}, ["x"], torch.ones(2))[1].tolist() == [2, 6]


def branch(name):
    return helper.make_graph([helper.make_node("Exp", ["x"], [name])], name, [], [declare(name, [2, 2])])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (helper.make_node("Det", ["x"], ["y"], "volume"), "Det node 'volume': the op has no gradient rule"),
        (
            helper.make_node("Einsum", ["row", "x"], ["y"], equation="ij,ij->i"),
            "broadcasts along the index 'i'",
        ),
        (helper.make_node("Det", ["x"], ["y"]), "the Det node that computes 'y'"),
        (
            helper.make_node("Einsum", ["x"], ["y"], "trace", equation="ii->"),
            "'trace': the term 'ii' takes a diagonal",
        ),
        (
            helper.make_node("LayerNormalization", ["x", "x"], ["z", "y"], "norm"),
            "'norm': only its first output",
        ),
        (
            helper.make_node("If", ["c"], ["y"], "fork", then_branch=branch("a"), else_branch=branch("b")),
            "'fork'",
        ),
    ],
)
def test_a_node_without_a_gradient_is_named(node, message):
    editor = Editor(
        model_of(
            [node], [declare("x", [2, 2]), declare("row", [1, 2]), declare("c", [], TensorProto.BOOL)], 17
        )
    )
    with pytest.raises(RuntimeError, match=re.escape(message)):
        differentiate(editor, editor["y"], [editor["x"]])


def test_a_node_off_the_path_needs_no_gradient():
    nodes = [helper.make_node("Det", ["m"], ["det"]), helper.make_node("Mul", ["det", "x"], ["y"])]
    model = model_of(nodes, [declare("m", [2, 2]), declare("x", []), declare("unused", [2])], 17)
    feeds = {"m": floats([[2, 0], [0, 3]]), "x": floats(1), "unused": floats([1, 1])}
    _, dx, unused = run_gradients(model, feeds, ["x", "unused"], torch.tensor(1.0))
    assert (dx.item(), unused.tolist()) == (6, [0, 0])


def test_integers_have_no_gradient():
    editor = Editor(model_of([], [declare("x", [2]), declare("n", [2], TensorProto.INT64)], 17))
    with pytest.raises(RuntimeError, match=r"'n' is torch\.int64"):
        differentiate(editor, dynamic.total(editor["x"]), [editor["n"]])


def test_an_old_opset_is_refused():
    with pytest.raises(RuntimeError, match="opset 9"):
        Editor(model_of([], [declare("x", [2])], 9))
