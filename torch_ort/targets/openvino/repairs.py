"""Rewrites what OpenVINO would decline, get wrong or crash on."""

from ...graph import Value
from ...graph.symbols import fix, known
from ...passes.draft import Draft
from ...passes.sizes import make_constant

_DECLINED_ON_SCALARS = "LessOrEqual Not Or Xor Abs Sign Round Reciprocal Exp Log Sin Cos Tanh Sigmoid Erf"


def find_nan_by_equality(graph: Draft) -> None:
    """The built-in provider declines IsNaN, and the plugin does not fuse it with its neighbours."""
    for node in graph.each("IsNaN"):
        graph.replace_node(node, node.operands[0].ne(node.operands[0]))


def fix_fillers(graph: Draft) -> None:
    """It may pad with zeros in place of a value that is not a constant."""
    for node in graph.each("Pad"):
        for filler in node.operands[2:3]:
            make_constant(graph, node, filler)


def lift_scalars(graph: Draft) -> None:
    """The built-in provider declines these ops on no dims, and then the small pieces that this cuts off."""
    for node in graph.each(*_DECLINED_ON_SCALARS.split()):
        if not all(x.rank or x.is_constant for x in node.operands):
            operands = [x if x.rank else x.reshape([1]) for x in node.operands]
            graph.replace_node(node, graph.g.op(node.op, *operands).reshape(node.outputs[0].shape))
    for node in graph.each("ReduceSum"):
        if not node.outputs[0].rank and (x := node.operands[0]).rank:
            graph.replace_node(node, x.reduce("ReduceSum", range(x.rank), keepdim=True).reshape([]))


def squeeze_to_scalars(graph: Draft) -> None:
    """It crashes as it compiles a product that is reshaped to no dims."""
    for node in graph.each("Reshape"):
        if not node.outputs[0].rank and (x := node.operands[0]).rank:
            graph.replace_node(node, graph.g.op("Squeeze", x, graph.g.ints(range(x.rank)), shape=[]))


def hide_constant_keys(graph: Draft) -> None:
    """The built-in provider misreads constant keys or values if it fuses attention, as it does up to 4-d."""
    if "Softmax" not in graph.ops:
        return
    constants: set[Value] = set(graph.constants.inputs)

    def is_folded(value: Value) -> bool:
        return value.numbers is not None or value in constants

    for node in graph.nodes:
        if all(map(is_folded, node.operands)):
            constants.update(node.outputs)
        elif node.op == "MatMul" and is_folded(right := node.operands[1]) and right.rank in (3, 4):
            left, right = (x.reshape([1] * (5 - x.rank) + [*x.shape]) for x in node.operands)
            graph.replace_node(node, (left @ right).reshape(node.outputs[0].shape))


def reduce_without_ones(graph: Draft) -> None:
    """Before a reduction, the built-in provider takes a Reshape that splits a dim for one that adds ones."""

    def long_dims(x: Value) -> list[int]:
        sizes = fix(*x.shape) if graph.has_fixed_sizes else map(known, x.shape)
        return [d for d, n in enumerate(sizes) if not isinstance(n, int) or n != 1]

    for node in graph.each("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"):
        x = node.operands[0]
        source, dims = x.source("Reshape"), long_dims(x)
        if x.rank > source.rank and len(long_dims(source)) < len(dims) < x.rank:
            axes = [dims.index(d) for d in fix(*node.operands[1].numbers or ()) if d in dims]
            y = x.reshape([x.shape[d] for d in dims]).reduce(node.op, axes, keepdim=True)
            graph.replace_node(node, y.reshape(node.outputs[0].shape))
