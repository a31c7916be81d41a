"""Lets an optimizer's step overwrite weights and state within one session, and so need no second copy."""

from collections import defaultdict

from ..graph import Node, Value, holds
from ..graph.builder import is_elementwise
from ..graph.shapes import same
from .draft import Draft
from .split import HEAVY

# A provider gives the result of these the memory of their operand.
_ALIASES = ("Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")


def update_in_place(graph: Draft) -> None:
    """ORT does not order a write after other readers, so the new value must be computed from them all.

    A run that fails cannot be repeated once it has written. So a graph is left pure if it has checks on data,
    or products, whose temporaries are what runs out of memory.
    """
    if len(graph.parts) > 1 or graph.has_checks or graph.constants.inputs or not graph.ops.isdisjoint(HEAVY):
        return
    olds: dict[int, list[Value]] = defaultdict(list)
    for value, source in graph.inputs.items():
        if graph.is_used(value):
            olds[source.slot].append(value)
    order = {node: place for place, node in enumerate(graph.nodes)}
    for position, slot in graph.whole_writes.items():
        new = graph.outputs[position]
        if new.node is None or not is_elementwise(new.node.op) or new.node.op in _ALIASES or not olds[slot]:
            continue
        names = [name for old in olds[slot] for name in _names_of(graph, old)]
        if any(graph.is_output(v) or v.dtype != new.dtype or not holds(v.numel == new.numel) for v in names):
            continue
        is_aligned = all(same(v.shape, new.shape) for v in new.node.operands if v in names)
        if is_aligned and _follows(new.node, {user for v in names for user in graph.users(v)}, order):
            graph.in_place.add(new)


def _names_of(graph: Draft, value: Value) -> list[Value]:
    aliases = [user.outputs[0] for user in graph.users(value) if user.op in _ALIASES]
    return [value, *(name for alias in aliases for name in _names_of(graph, alias))]


def _follows(last: Node, others: set[Node], order: dict[Node, int]) -> bool:
    """Whether `last` is computed from each of the `others` that it is not."""
    first, seen, pending = min(order[node] for node in others), {last}, [last]
    while pending:
        earlier = {v.node for v in pending.pop().operands if v.node is not None and order[v.node] >= first}
        pending += earlier - seen
        seen |= earlier
    return others <= seen
