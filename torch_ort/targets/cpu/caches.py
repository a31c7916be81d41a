"""Keeps a cache of keys and values from being copied for each token (csrc/kernels/cached_heads.h).

Attention reads what is about to be written along with what the cache holds. So a static cache can be written
in place by the last session, and a growing one in room that is not yet part of any tensor.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...graph import Node, Value
from ...passes.draft import Draft, Growth
from .kernels import DOMAIN, kernel

_POSITIONS = 2
_IN_ORDER = [0, 1, 2, 3]


def read_caches_in_place(graph: Draft) -> None:
    for node in graph.each("Attention", "PlainAttention"):
        if node.domain != DOMAIN or node.attrs["orders"][4:] != 2 * _IN_ORDER:
            continue
        query, key, value, *rest = node.operands
        if operands := _before_writes(key, value) or _with_room(graph, node, key, value):
            graph.take_over(replace(node, inputs=[query, *operands, *rest], key=None))


def _before_writes(*caches: Value) -> Sequence[Value]:
    writes = [
        node.operands for x in caches if (node := x.made_by("WriteRows")) and node.attrs["dim"] == _POSITIONS
    ]
    if len(writes) < len(caches):
        return []
    return [*(old for old, _, _ in writes), *(v for _, rows, index in writes for v in (index, rows))]


def _with_room(graph: Draft, attention: Node, *caches: Value) -> Sequence[Value]:
    places = [_place_if_grown(graph, attention, x) for x in caches]
    if None in places or places[0] == places[1]:
        return []
    grown = [_grow(graph, place) for place in places if place is not None]
    return [*grown, graph.g.ints([caches[0].shape[_POSITIONS]])]


def _place_if_grown(graph: Draft, attention: Node, x: Value) -> int | None:
    """Its place among the outputs, if `x` is a storage of another and more rows, for `attention` alone."""
    joined = x.made_by("Concat")
    if not joined or joined.attrs["axis"] != _POSITIONS or len(joined.operands) != 2:
        return None
    if joined.operands[0] not in graph.inputs or list(graph.users(x)) != [attention]:
        return None
    return next((place for place in graph.whole_writes if graph.outputs[place] is x), None)


def _grow(graph: Draft, place: int) -> Value:
    whole = graph.outputs[place]
    assert whole.node is not None
    old, rows = whole.node.operands
    room, start = graph.input_like(old, unknown_dim=_POSITIONS), old.shape[_POSITIONS]
    (grown,) = kernel(
        "AppendRows", [room, rows, graph.g.ints([start])], [(room.dtype, room.shape)], dim=_POSITIONS
    )
    graph.replace_output(place, grown)
    graph.grown[place] = Growth(room, start, whole.shape[_POSITIONS])
    return grown
