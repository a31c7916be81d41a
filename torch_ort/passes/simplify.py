"""Removes the moves that have become needless."""

from ..graph import Node, Value
from .draft import Draft


def simplify(graph: Draft) -> None:
    """Drops aliases, and joins each Transpose, Reshape or Concat to one before it."""
    for node in graph.each("Identity", "Transpose", "Reshape"):
        source, (result,) = node.operands[0], node.outputs
        if node.op == "Identity":
            if not graph.is_output(result) or (source.node is not None and not graph.is_output(source)):
                graph.replace({result: source})
        elif source.made_by(node.op):
            is_transpose = node.op == "Transpose"
            graph.replace(
                {result: source.permute(node.attrs["perm"]) if is_transpose else source.reshape(result.shape)}
            )
        elif node.op == "Transpose" and source.made_by("Cast") and source.source("Cast").made_by("Transpose"):
            graph.replace({result: source.source("Cast").permute(node.attrs["perm"]).cast(source.dtype)})
    for node in reversed(list(graph.each("Concat"))):
        if node in graph and (parts := _parts(graph, node)) != node.operands:
            graph.replace_node(node, graph.g.concat(parts, node.attrs["axis"]))
    # A Reshape is free, unless it gives an output.
    for position in graph.whole_writes:
        if (output := graph.outputs[position]).made_by("Reshape"):
            graph.replace_output(position, output.source("Reshape"))


def _parts(graph: Draft, concat: Node) -> list[Value]:
    """What `concat` joins, with each Concat that only it needs taken apart."""
    parts, pending = [], concat.operands[::-1]
    while pending:
        inner = (part := pending.pop()).made_by("Concat")
        if inner and inner.attrs == concat.attrs and graph.sole_user(part):
            pending += inner.operands[::-1]
        else:
            parts.append(part)
    return parts
