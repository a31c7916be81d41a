"""Finds what a pass has broken, and prints a graph to read."""

from collections.abc import Iterator

from .builder import Node, implied_shape
from .edit import EditableGraph
from .symbols import hint
from .value import Value

_ONE_DTYPE = frozenset({"Add", "Sub", "Mul", "Div", "Max", "Min", "Concat", "MatMul", "Gemm", "Conv"})
_SAME_ELEMENTS = frozenset({"Reshape", "Transpose", "Identity"})


class BrokenGraph(AssertionError):
    pass


def verify(graph: EditableGraph) -> None:
    """Raises `BrokenGraph` at the first fault. It adds no guard."""
    computed: set[Value] = set()
    for node in graph.nodes:
        for fault in (*_faults_of_links(graph, node, computed), *_faults_of_types(node)):
            raise BrokenGraph(f"{_line(node)}: {fault}")
        computed.update(node.outputs)
    if len(set(graph.outputs)) != len(graph.outputs) or not computed.issuperset(graph.outputs):
        raise BrokenGraph("each output must be a value of its own that a node computes")


def _faults_of_links(graph: EditableGraph, node: Node, computed: set[Value]) -> Iterator[str]:
    if node not in graph or not any(map(graph.is_used, node.outputs)):
        yield "it is not among the nodes that the outputs need"
    for value in node.operands:
        if value.node is not None and value not in computed:
            yield f"it reads {value.name} before that is computed"
        if node not in graph.users(value):
            yield f"it is not among the users of {value.name}"
    for value in node.outputs:
        if value.node is not node or value in computed:
            yield f"another node computes {value.name}"
        if any(user not in graph or value not in user.inputs for user in graph.users(value)):
            yield f"{value.name} has a user that does not read it"


def _faults_of_types(node: Node) -> Iterator[str]:
    result, operands = node.outputs[0], node.operands
    if node.primitive is not None:
        types = [(dtype, list(map(hint, shape))) for dtype, shape in node.primitive.results()]
        if node.primitive.operands != operands or types != [(v.dtype, _sizes(v)) for v in node.outputs]:
            yield "its operands or results are not those of its primitive"
    elif not node.domain:
        alike = operands if node.op in _ONE_DTYPE else operands[:1] if node.op in _SAME_ELEMENTS else []
        if any(value.dtype != result.dtype for value in alike):
            yield "its dtypes differ"
        if node.op == "Transpose":
            shape = [_sizes(operands[0])[dim] for dim in node.attrs["perm"]]
        else:
            shape = list(implied_shape(node.op, map(_sizes, operands)) or _sizes(result))
        if shape != _sizes(result) or (
            node.op == "Reshape" and hint(operands[0].numel) != hint(result.numel)
        ):
            yield "its shape does not follow from its operands'"


def _sizes(value: Value) -> list[int]:
    return list(map(hint, value.shape))


def dump(graph: EditableGraph) -> str:
    """A line for each node, with the present values of its symbols."""
    return "\n".join([*map(_line, graph.nodes), "return " + ", ".join(v.name for v in graph.outputs)])


def _line(node: Node) -> str:
    results = (f"{v.name}: {str(v.dtype).removeprefix('torch.')}{_sizes(v)}" for v in node.outputs)
    fields = node.attrs if node.primitive is None else vars(node.primitive)
    operands = map(_shown, node.inputs if node.primitive is None else ())
    arguments = ", ".join([*operands, *(f"{name}={_shown(field)}" for name, field in fields.items())])
    return f"{', '.join(results)} = {node.domain and node.domain + '.'}{node.op}({arguments})"


def _shown(field: object) -> str:
    if isinstance(field, Value):
        is_short = field.numbers is not None and len(field.numbers) <= 8
        return str(list(field.numbers or ())).strip("" if field.rank else "[]") if is_short else field.name
    return f"[{', '.join(map(_shown, field))}]" if isinstance(field, list | tuple) else str(field)
