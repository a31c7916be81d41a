"""Takes copies out of a user's model. ORT's own rules for that come only with others that change results."""

import onnx
from onnx import helper

from .topology import reads


def drop_identities(graph: onnx.GraphProto) -> None:
    """An Identity copies if it gives an output of the graph, so the node before it takes over that name."""
    outputs = {output.name for output in graph.output}
    in_subgraphs = {name for node in graph.node for name in reads(node)[sum(map(bool, node.input)) :]}
    renamable = {name for node in graph.node for name in node.output} - outputs - in_subgraphs
    sources: dict[str, str] = {}
    new_names: dict[str, str] = {}
    kept = set()
    for position, node in enumerate(graph.node):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if _is(node, "Identity") and node.output[0] in renamable:
            sources[node.output[0]] = node.input[0]
        elif _is(node, "Identity") and node.input[0] in renamable and node.input[0] not in new_names:
            new_names[node.input[0]] = node.output[0]
        else:
            kept.add(position)
    _keep_nodes(graph, kept)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]
    # ORT cannot infer the types that our kernels give.
    typed = outputs | {info.name for info in graph.value_info}
    for info in graph.value_info:
        if new_names.get(info.name, info.name) not in typed:
            info.name = new_names[info.name]


def fence_casts(graph: onnx.GraphProto) -> None:
    """Puts an Identity between two Casts, which ORT would otherwise merge (passes/fences.py)."""
    casts = {node.output[0] for node in graph.node if _is(node, "Cast")}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if _is(node, "Cast") and node.input[0] in casts:
            source, node.input[0] = node.input[0], f"onnx::fence::{node.output[0]}"
            graph.node.insert(position, helper.make_node("Identity", [source], [node.input[0]]))


def _is(node: onnx.NodeProto, *ops: str) -> bool:
    return node.op_type in ops and node.domain in ("", "ai.onnx")


def _keep_nodes(graph: onnx.GraphProto, positions: set[int]) -> None:
    for position in reversed(range(len(graph.node))):
        if position not in positions:
            del graph.node[position]
