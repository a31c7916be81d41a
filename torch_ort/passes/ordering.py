"""Has ORT run a graph in the order of its ops, which frees each activation when eager code would."""

from .draft import Draft


def order_for_memory(graph: Draft) -> None:
    """ORT starts from the last node that nothing reads, and computes all that this needs.

    That would be the whole backward pass, with every gradient kept for the weights' own. So such nodes go
    last, in reverse.
    """
    graph.frees_early = True
    for part in graph.parts:
        read = {value.node for node in part.nodes for value in node.operands}
        ends = [node for node in part.nodes if node not in read]
        part.nodes[:] = [*(node for node in part.nodes if node in read), *reversed(ends)]
