"""Updates weights, optimizer state and caches in their own memory."""

from collections import defaultdict

import torch

from ...graph import Node, Value, holds
from ...graph.shapes import same
from ...passes.draft import Draft, Part
from .elementwise import GROUP, PLAIN, is_viewed

# Kernels that change a few rows of a table, and the position of that among their inputs.
_TABLES = {"WriteRows": 0, "ScatterRows": 3}


def split_updates(graph: Draft) -> None:
    """Moves the nodes that can overwrite their own operands to a last session, and names the values that do.

    ORT does not order a write after the other readers of its buffer, so those run in the session before.
    """
    slots = {graph.outputs[position]: slot for position, slot in graph.whole_writes.items()}

    def overwrites(node: Node, value: Value) -> bool:
        own = [v for v in node.operands if v in graph.inputs and graph.inputs[v].slot == slots[value]]
        if node.op in _TABLES:
            table = node.operands[_TABLES[node.op]]
            return own == [table] and table.dtype == value.dtype and holds(table.numel == value.numel)
        return bool(own) and all(
            v.dtype == value.dtype and same(v.shape, value.shape) and not is_viewed(node, v) for v in own
        )

    updates = [
        node
        for node in graph.each(GROUP, *PLAIN, *_TABLES)
        if all(v in slots and not graph.users(v) for v in node.outputs)
        and (node.op in _TABLES or all(v.dtype == torch.float32 for v in node.outputs))
        and any(overwrites(node, v) for v in node.outputs)
    ]
    readers: dict[int, set[Node]] = defaultdict(set)
    for node in updates:
        for value in node.operands:
            if value in graph.inputs:
                readers[graph.inputs[value].slot].add(node)
    graph.in_place = {
        v for node in updates for v in node.outputs if overwrites(node, v) and len(readers[slots[v]]) == 1
    }
    last = set(updates)
    graph.parts = [Part(nodes) for nodes in ([n for n in graph.nodes if n not in last], updates) if nodes]
