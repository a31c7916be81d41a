"""Which outputs of a region may share a node of autograd's graph."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd.graph import Node

# Each costs a call in Python, and keeps every saved tensor.
_MOST_NODES = 4

_Edge = tuple[Node | None, int]


class Group(NamedTuple):
    """Positions among the outputs: those of one node, and those of other nodes that it reads."""

    own: Sequence[int]
    below: Sequence[int] = ()


def group_outputs(inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Group] | None:
    """The nodes in the order of the forward pass, or None if any choice would show.

    An output that another is computed from, such as the logits under a loss, needs a node of its own. Only
    so do its hooks see the whole of its gradient.
    """
    tracked = {i: y for i, y in enumerate(outputs) if isinstance(y, Tensor) and y.requires_grad}
    roots = {i: node for i, y in tracked.items() if (node := y.grad_fn) is not None}
    if not roots or len(roots) < len(tracked):
        return None
    places: dict[_Edge, int] = {(roots[i], y.output_nr): i for i, y in tracked.items()}
    earlier = {(x.grad_fn, x.output_nr) for x in inputs if isinstance(x, Tensor)}
    groups, owned = [], []
    for i in sorted(roots, key=lambda i: roots[i]._sequence_nr()):
        nodes = _nodes_under(roots[i], earlier | places.keys())
        read = {places[edge] for node in nodes for edge in node.next_functions if edge in places}
        groups.append(Group([i], sorted(read)))
        owned.append(nodes)
    if len(groups) <= _MOST_NODES and sum(map(len, owned)) == len(set.union(*owned)):
        return groups
    # Outputs that have nothing saved in common may each have a backward pass of their own.
    shares_saved = any(
        name.startswith("_raw_saved") for node in set.intersection(*owned) for name in dir(node)
    )
    return [Group(list(roots))] if shares_saved and not any(group.below for group in groups) else None


def _nodes_under(root: Node, ends: Collection[_Edge]) -> set[Node]:
    """Without the nodes of leaves."""
    found, pending = set(), [root]
    while pending:
        if (node := pending.pop()) not in found and (edges := node.next_functions):
            found.add(node)
            pending += [below for below, slot in edges if below is not None and (below, slot) not in ends]
    return found
