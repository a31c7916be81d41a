"""Removes the moves that have become needless."""

from .draft import Draft


def simplify(graph: Draft) -> None:
    """Drops aliases, and joins each Transpose or Reshape to one before it."""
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
    # A Reshape is free, unless it gives an output.
    for position in graph.whole_writes:
        if (output := graph.outputs[position]).made_by("Reshape"):
            graph.replace_output(position, output.source("Reshape"))
