"""Which nodes and names of an ONNX graph depend on which."""

from collections.abc import Iterable, Iterator, Sequence

import onnx


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def reads(node: onnx.NodeProto) -> list[str]:
    """The names that `node` reads, those that its subgraphs take from outside included."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        found += [name for inner in graph.node for name in reads(inner)]
        found += [output.name for output in graph.output]
    return found


def squeezed_by(node: onnx.NodeProto) -> str | None:
    """The operand of PyTorch's `squeeze(dim)`: an If with Squeeze in one branch, Identity in the other."""
    branches = {a.name: [n for n in a.g.node if n.op_type != "Constant"] for a in node.attribute}
    nodes = branches.get("then_branch", []) + branches.get("else_branch", [])
    if [n.op_type for n in nodes] == ["Squeeze", "Identity"] and nodes[0].input[0] == nodes[1].input[0]:
        return nodes[0].input[0]
    return None


def defined_names(graph: onnx.GraphProto) -> set[str]:
    """The names that the nodes of `graph` can read."""
    found = {x.name for x in (*graph.input, *graph.initializer)}
    return found | {name for node in graph.node for name in node.output if name}


def ancestors(nodes: Sequence[onnx.NodeProto], names: Iterable[str]) -> list[int]:
    """The positions of those of the ordered `nodes` that `names` need."""
    needed, kept = set(names), []
    for position in reversed(range(len(nodes))):
        if not needed.isdisjoint(nodes[position].output):
            kept.append(position)
            needed.update(reads(nodes[position]))
    return kept[::-1]


def describe(node: onnx.NodeProto) -> str:
    """`node` as an error names it."""
    op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{op} node {node.name!r}" if node.name else f"the {op} node that computes {node.output[0]!r}"
