"""Groups connected float32 elementwise nodes into one kernel (csrc/kernels/elementwise.h)."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

import torch

from ... import _C
from ...graph import HALVES, Builder, EditableGraph, Node, Value, holds
from ...graph.shapes import same
from ...passes.draft import Draft
from .kernels import DOMAIN, as_stored, element_code
from .slices import as_view

GROUP = "Elementwise"
_OPCODES = {name: code for code, name in enumerate(_C.elementwise_opcodes())}
_DTYPES = (torch.float32, torch.bool)
_CASTS = {torch.float32: "Cast", torch.bool: "ToBool", torch.float16: "ToHalf", torch.bfloat16: "ToBFloat16"}
# Alone and without broadcasting, these are as fast in ORT's own kernels, and as safe in place.
PLAIN = frozenset({"Add", "Sub", "Mul", "Div", "Relu"})
_Read = Callable[[Value], list[Value]]
"""Gives the inputs by which the kernel reads a tensor."""


def _can_join(node: Node) -> bool:
    if node.op not in _OPCODES or node.domain or len(node.inputs) != len(node.operands):
        return False
    if len(node.inputs) != {"Max": 2, "Min": 2, "Clip": 3}.get(node.op, len(node.inputs)):
        return False
    if node.op == "Cast" and (dtypes := (node.operands[0].dtype, node.outputs[0].dtype))[1] in HALVES:
        return dtypes[0] == torch.float32
    return _undoes_cast(node) or all(v.dtype in _DTYPES for v in (*node.operands, *node.outputs))


def _undoes_cast(node: Node) -> bool:
    """Whether it widens what has just been rounded. Other 16-bit floats are widened as they are read."""
    narrow = node.operands[0]
    is_widening = node.op == "Cast" and narrow.dtype in HALVES and node.outputs[0].dtype == torch.float32
    return is_widening and narrow.source("Cast").dtype == torch.float32


def group_elementwise(graph: Draft) -> None:
    _group(graph, (), lambda value: as_view(graph, as_stored(value)))


def is_viewed(node: Node, value: Value) -> bool:
    """Whether the group `node` reads a view of `value`."""
    return any(a is value and b.dtype == torch.int64 for a, b in pairwise(node.operands))


def group_in_model(graph: EditableGraph) -> None:
    """A user's Identity is dropped later, where the kernel would copy."""
    unshaped = {node for node in graph.nodes if not all(v.has_shape for v in node.operands + node.outputs)}
    _group(graph, {*unshaped, *graph.each("Identity")}, lambda value: [value])


def _group(graph: EditableGraph, leave: Collection[Node], read: _Read) -> None:
    nodes = graph.nodes
    candidates = {node for node in nodes if node not in leave and _can_join(node)}
    # A node's depth is the most edges between groups on any path from it to an output. Any path that leaves a
    # group of one depth loses depth, so it cannot come back: grouping makes no cycle.
    depth: dict[Node, int] = {}
    group: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        after = [user for value in node.outputs for user in graph.users(value)]
        joinable = [u for u in after if node in candidates and u in candidates and _same_extent(node, u)]
        depth[node] = max((depth[user] + (user not in joinable) for user in after), default=0)
        group[node] = [node]
        for user in joinable:
            if depth[user] == depth[node] and group[user] is not group[node]:
                small, large = sorted((group[node], group[user]), key=len)
                large += small
                group.update(dict.fromkeys(small, large))

    position = {node: i for i, node in enumerate(nodes)}
    for node in nodes:
        members = group[node]
        if node in candidates and node is members[0] and not (len(members) == 1 and _is_plain(node, read)):
            inside, members = set(members), sorted(members, key=position.__getitem__)
            values = [member.outputs[0] for member in members]
            results = [v for v in values if graph.is_output(v) or not inside.issuperset(graph.users(v))]
            if results:  # A cast has none left if another group has come to read its operand.
                graph.take_over(_kernel(graph.g, members, results, read))


def _same_extent(a: Node, b: Node) -> bool:
    return same(a.outputs[0].shape, b.outputs[0].shape)


def _is_plain(node: Node, read: _Read) -> bool:
    count = node.outputs[0].numel
    return node.op in PLAIN and all(
        holds((v.numel == count) | (v.numel == 1)) and read(v) == [v] for v in node.operands
    )


def _kernel(g: Builder, members: Sequence[Node], results: Sequence[Value], read: _Read) -> Node:
    """Registers are the tensors, then the scalars, then the results, then temporaries, which are reused."""
    computed = {member.outputs[0] for member in members}
    operands = list(dict.fromkeys(v for member in members for v in member.operands if v not in computed))
    scalars = [v for v in operands if v.numbers is not None and not v.rank]
    tensors = [v for v in operands if v not in scalars]
    registers = {v: i for i, v in enumerate((*tensors, *scalars, *results))}
    fixed = count = len(registers)
    last_read = {v: member for member in members for v in member.operands}
    free: list[int] = []
    code = []
    for member in members:
        reads = [registers[v] for v in member.operands]
        result = member.outputs[0]
        if result not in registers:
            registers[result] = free.pop() if free else count
            count = max(count, registers[result] + 1)
        free += {registers[v] for v in member.operands if last_read[v] is member and registers[v] >= fixed}
        op = _CASTS[result.dtype] if member.op == "Cast" else member.op
        code += [_OPCODES[op], registers[result], *(reads * 3)[:3]]
    numbers = [n != 0 if v.dtype == torch.bool else n for v in scalars for n in v.numbers or ()] or [0]
    inputs = [value for tensor in tensors for value in read(tensor)]
    node = Node(GROUP, [*inputs, g.numbers(numbers, torch.float32, [len(numbers)])], {}, DOMAIN)
    node.outputs = list(results)
    node.attrs = {
        "code": code,
        "scalars": len(scalars),
        "registers": count,
        "bool_results": [int(v.dtype == torch.bool) for v in results],
        "elements": [element_code(v.dtype) for v in results],
    }
    return node
