"""The graph that passes edit, and its verifier."""

import pytest
import torch

from torch_ort.graph import Builder, EditableGraph, Node
from torch_ort.graph.edit import depends_on
from torch_ort.graph.verify import BrokenGraph, dump, verify
from torch_ort.lower import Graph
from torch_ort.primitives.norms import RmsNorm
from torch_ort.primitives.sums import Sum


@pytest.fixture
def x():
    return Builder().value(torch.float32, [2, 3], "x")


def ops(graph):
    verify(graph)
    return [node.op for node in graph.nodes]


def test_only_what_the_outputs_need_is_there(x):
    y, unused = x.exp(), x.log()
    graph = EditableGraph(x.g, [y * y])
    assert ops(graph) == ["Exp", "Mul"] and unused.node not in graph
    assert list(graph.users(x)) == [y.node] and graph.sole_user(x) is y.node
    assert graph.sole_user(y) is None  # It is read twice.


def test_a_replacement_takes_the_place_of_the_old_node(x):
    first, second = -x.exp(), x.sqrt()
    graph = EditableGraph(x.g, [first + second, first])
    graph.replace({first: abs(x.log())})
    assert ops(graph) == ["Log", "Abs", "Sqrt", "Add"]
    assert graph.outputs[1].made_by("Abs") and not graph.is_used(first)


def test_each_output_stays_a_computed_value_of_its_own(x):
    graph = EditableGraph(x.g, [x, y := x.exp(), y, z := -x])
    assert sorted(ops(graph)) == ["Exp", "Identity", "Identity", "Neg"]
    graph.replace({z: y})
    assert sorted(ops(graph)) == ["Exp", "Identity", "Identity", "Identity"]


def test_one_reader_can_be_given_another_operand(x):
    y = x.exp()
    graph = EditableGraph(x.g, [a := -y, abs(y)])
    graph.replace_operand(a.node, y, x.g.alias(y))
    assert ops(graph) == ["Exp", "Identity", "Neg", "Abs"] and len(graph.users(y)) == 2


def test_a_node_can_take_over_from_several(x):
    y = x.exp()
    graph = EditableGraph(x.g, [y, z := -abs(y)])
    graph.take_over(Node("Both", [x], {}, "mine", [y, z]))
    assert ops(graph) == ["Both"] and graph.outputs == [y, z]


def test_a_primitive_follows_its_operands(x):
    y = x.exp()
    graph = EditableGraph(x.g, [Sum(y, [1], False, False).output])
    graph.replace({y: -x})
    assert ops(graph) == ["Neg", "Sum"] and graph.outputs[0].primitive(Sum).x.made_by("Neg")


def test_primitives_are_shared_only_if_their_symbols_are_the_same():
    g = Graph()
    x, (first, second) = g.value(torch.float32, [2, 3]), [g.symbols.input(i, 0.5) for i in range(2)]
    assert RmsNorm(x, first).output is RmsNorm(x, first).output is not RmsNorm(x, second).output
    assert not g.symbols.guards


def test_a_long_chain_needs_no_recursion(x):
    y = start = x.exp()
    for _ in range(5000):
        y = -y
    graph = EditableGraph(x.g, [y])
    assert depends_on(y, start.node) and not depends_on(start, y.node)
    graph.replace({y: abs(x)})
    assert ops(graph) == ["Abs"]


@pytest.mark.parametrize("other", [lambda x: x.cast(torch.float64), lambda x: x.transpose()])
def test_a_replacement_of_another_type_is_refused(other, x):
    graph = EditableGraph(x.g, [y := x.exp()])
    with pytest.raises(TypeError, match="another type"):
        graph.replace({y: other(x)})
    assert ops(graph) == ["Exp"]


def test_an_expansion_may_build_again_what_a_pattern_replaced(x):
    inner = x.exp()
    graph = EditableGraph(x.g, [-inner])
    whole = x.g.op("Whole", x, shape=x.shape)
    graph.replace({inner: abs(whole)})
    graph.replace({whole: -x.exp()})
    assert ops(graph) == ["Exp", "Neg", "Abs", "Neg"]


def test_a_cycle_is_refused(x):
    y = x.exp()
    graph = EditableGraph(x.g, [z := -y])
    graph.replace({y: abs(z)})
    with pytest.raises(AssertionError, match="depends on itself"):
        verify(graph)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph, x, y: y.node.inputs.append(x.g.scalar(1, x.dtype)), "not among the users"),
        (lambda graph, x, y: graph.outputs.append(graph.outputs[0]), "a value of its own"),
        (
            lambda graph, x, y: graph.replace_operand(graph.nodes[1], y, x.cast(torch.float64)),
            "dtypes differ",
        ),
        (
            lambda graph, x, y: graph.replace_operand(graph.nodes[1], y, x.unsqueeze(0)),
            "shape does not follow",
        ),
        (lambda graph, x, y: graph.outputs[0].node.outputs.append(y), "another node computes"),
    ],
)
def test_the_verifier_names_the_fault(damage, message, x):
    y = x.exp()
    graph = EditableGraph(x.g, [y + x])
    damage(graph, x, y)
    with pytest.raises(BrokenGraph, match=message):
        verify(graph)


def test_a_dump_has_a_line_for_each_node(x):
    graph = EditableGraph(x.g, [Sum(x * 2, [1], True, False).output])
    assert dump(graph).splitlines() == [
        "v3: float32[2, 3] = Mul(x, 2)",
        "v4: float32[2, 1] = primitive.Sum(x=v3, axes=[1], keepdim=True, squares=False)",
        "return v4",
    ]
