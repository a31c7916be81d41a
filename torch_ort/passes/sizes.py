"""Gives providers that compile the numbers that they need, or gain by, in advance."""

from ..graph import Node, Sym, Value
from ..graph.symbols import fix
from .draft import Draft


def fix_sizes(graph: Draft) -> None:
    """Those of filters, or all if the graph is to have fixed sizes."""
    for node in graph.nodes:
        if graph.has_fixed_sizes:
            for value in (*node.operands, *node.outputs):
                fix(*value.shape)
                # A lone number is data, such as a learning rate, unless a shape comes of it.
                if value.numbers and not value.is_float and (value.rank or node.op == "Range"):
                    fix(*value.numbers)
        elif node.op in ("Conv", "ConvTranspose"):
            fix(node.operands[0].shape[1], *node.operands[1].shape)


def fix_scalars(graph: Draft) -> None:
    """Beside frozen weights, a scale or a bound is likely to stay too. As a constant it can be fused."""
    if graph.constants.inputs and graph.may_guess:
        for node in graph.nodes:
            for value in dict.fromkeys(node.operands):
                if value.is_float:
                    make_constant(graph, node, value)


def make_constant(graph: Draft, node: Node, operand: Value) -> None:
    """Under a guard, if `operand` holds numbers from the host."""
    if operand.numbers and not operand.is_constant:
        fix(*(1 / n for n in operand.numbers if isinstance(n, Sym)))  # This tells 0 from -0.
        graph.replace_operand(
            node, operand, graph.g.numbers(fix(*operand.numbers), operand.dtype, operand.shape)
        )
