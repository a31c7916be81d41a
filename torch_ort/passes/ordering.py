"""Has ORT run a graph in the order of its ops, which frees each activation when eager code would."""

from itertools import pairwise

from .draft import Draft

_FAR_APART = 32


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


def widen_again(graph: Draft) -> None:
    """A backward pass gets casts of its own, so that what is kept for it is the mask or the 16-bit tensor."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    for cast in graph.each("Cast"):
        (narrow,), (wide,) = cast.operands, cast.outputs
        users = sorted(graph.users(wide), key=lambda user: places.get(user, 0))
        if narrow.dtype.itemsize >= wide.dtype.itemsize or graph.is_output(wide):
            continue
        own = wide
        for before, user in pairwise(users):
            if places.get(user, 0) - places.get(before, 0) > _FAR_APART:
                (own,) = graph.g.variant(cast, cast.inputs, cast.outputs)
            if own is not wide:
                graph.replace_operand(user, wide, own)
