"""Replaces connected float32 elementwise nodes by the fused kernel (csrc/kernels/elementwise.h)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch

from .. import _C
from ..graph import Builder, Node, Value, hint
from ..graph.shapes import same
from ..lower.context import KERNEL_DOMAIN

FUSED = "Elementwise"
_OPCODES = {name: code for code, name in enumerate(_C.elementwise_opcodes())}
_DTYPES = (torch.float32, torch.bool)
# Alone and without broadcasting, these are as fast in ORT's own kernels, and as safe in place.
PLAIN = frozenset({"Add", "Sub", "Mul", "Div", "Relu"})


def _is_fusible(node: Node) -> bool:
    if node.op not in _OPCODES or node.domain or len(node.inputs) != len(node.operands):
        return False
    if len(node.inputs) != {"Max": 2, "Min": 2, "Clip": 3}.get(node.op, len(node.inputs)):
        return False
    return all(v.dtype in _DTYPES for v in (*node.operands, *node.outputs))


def fuse(
    g: Builder, nodes: Sequence[Node], outputs: Collection[Value], leave: Collection[Node]
) -> list[Node]:
    """`nodes` with their elementwise groups fused, in an order that can run. Those in `leave` stay apart."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in node.operands:
            readers[value].append(node)
    fusible = {node for node in nodes if node not in leave and _is_fusible(node)}

    # A node's depth is the most edges that cannot be fused on any path from it to an output. Any path that
    # leaves a group of one depth loses depth, so it cannot come back: fusing makes no cycle.
    depth: dict[Node, int] = {}
    group: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        after = [reader for value in node.outputs for reader in readers[value]]
        joinable = [r for r in after if node in fusible and r in fusible and _same_extent(node, r)]
        depth[node] = max((depth[r] + (r not in joinable) for r in after), default=0)
        group[node] = [node]
        for reader in joinable:
            if depth[reader] == depth[node] and group[reader] is not group[node]:
                small, large = sorted((group[node], group[reader]), key=len)
                large += small
                group.update(dict.fromkeys(small, large))

    position = {node: i for i, node in enumerate(nodes)}
    fused = []
    for node in nodes:
        members = group[node]
        if node not in fusible or (len(members) == 1 and _is_plain(node)):
            fused.append(node)
        elif node is members[0]:
            inside = set(members)
            members = sorted(members, key=position.__getitem__)
            values = [m.outputs[0] for m in members]
            results = [v for v in values if v in outputs or not inside.issuperset(readers[v])]
            fused.append(_kernel(g, members, results))
    return in_order(fused)


def _same_extent(a: Node, b: Node) -> bool:
    return same(a.outputs[0].shape, b.outputs[0].shape)


def _is_plain(node: Node) -> bool:
    return node.op in PLAIN and all(hint(v.numel) in (1, hint(node.outputs[0].numel)) for v in node.operands)


def _kernel(g: Builder, members: Sequence[Node], results: Sequence[Value]) -> Node:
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
        op = "ToBool" if member.op == "Cast" and result.dtype == torch.bool else member.op
        code += [_OPCODES[op], registers[result], *(reads * 3)[:3]]
    numbers = [n != 0 if v.dtype == torch.bool else n for v in scalars for n in v.numbers or ()] or [0]
    node = Node(FUSED, [*tensors, g.numbers(numbers, torch.float32, [len(numbers)])], {}, KERNEL_DOMAIN)
    node.outputs = list(results)
    node.attrs = {
        "code": code,
        "scalars": len(scalars),
        "registers": count,
        "bool_results": [int(v.dtype == torch.bool) for v in results],
    }
    return node


def in_order(nodes: Sequence[Node]) -> list[Node]:
    """`nodes` sorted so that each follows those it reads, and otherwise as they are."""
    producer = {value: node for node in nodes for value in node.outputs}
    ordered: dict[Node, None] = {}
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        missing = [p for v in node.operands if (p := producer.get(v)) is not None and p not in ordered]
        if missing:
            pending += [node, *missing]
        else:
            ordered[node] = None
    return list(ordered)
