"""Splits a graph into the sessions that run it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..graph import Node, Value
from ..graph.shapes import same
from .fuse import FUSED, PLAIN
from .trace import Trace


class Stage(NamedTuple):
    nodes: list[Node]
    on_cpu: bool
    """Runs on ORT's CPU provider, whatever the device's own."""


def split_by_provider(nodes: Sequence[Node], trusted: Callable[[torch.dtype], bool]) -> list[Stage]:
    """Keeps nodes on dtypes that are not `trusted` away from the provider, in as few sessions as can be."""
    level: dict[Value, int] = {}
    stages: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        # Shapes and axes are int64 too, but they come from the host and are small.
        data = [v for i, v in enumerate(node.operands) if i == 0 or v.numbers is None] + node.outputs
        on_cpu = not all(trusted(v.dtype) for v in data)
        stage = max((level.get(v, 0) for v in node.operands), default=0)
        stage += stage % 2 == on_cpu  # Even stages are the CPU provider's.
        stages[stage].append(node)
        level.update(dict.fromkeys(node.outputs, stage))
    return [Stage(stages[stage], stage % 2 == 0) for stage in sorted(stages)]


def split_updates(nodes: Sequence[Node], trace: Trace) -> tuple[list[Stage], set[Value]]:
    """Moves the nodes that can overwrite their own operands to a last session, and names the values that do.

    ORT does not order a write after the other readers of its buffer, so those run in the session before.
    """
    read = {value for node in nodes for value in node.operands}
    slots = {write.value: write.slot for write in trace.writes if write.view is None}

    def reads(node: Node, slot: int) -> list[Value]:
        return [v for v in node.operands if v in trace.inputs and trace.inputs[v].slot == slot]

    def overwrites(node: Node, value: Value) -> bool:
        own = reads(node, slots[value]) if value in slots else []
        return bool(own) and all(v.dtype == value.dtype and same(v.shape, value.shape) for v in own)

    updates = [
        node
        for node in nodes
        if (node.op == FUSED or node.op in PLAIN)
        and read.isdisjoint(node.outputs)
        and all(v.dtype == torch.float32 and v in slots for v in node.outputs)
        and any(overwrites(node, v) for v in node.outputs)
    ]
    readers: dict[int, set[Node]] = defaultdict(set)
    for node in updates:
        for value in node.operands:
            if value in trace.inputs:
                readers[trace.inputs[value].slot].add(node)
    in_place = {
        v for node in updates for v in node.outputs if overwrites(node, v) and len(readers[slots[v]]) == 1
    }
    last = set(updates)
    stages = [Stage([node for node in nodes if node not in last], False), Stage(updates, False)]
    return [stage for stage in stages if stage.nodes], in_place
