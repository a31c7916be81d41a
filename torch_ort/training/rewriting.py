"""Runs a target's passes on a user's model."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

import onnx
import torch
from onnx import helper

from ..graph import EditableGraph, Node, Value
from ..graph.builder import sources
from ..graph.proto import ELEMENT_TYPES, initializer, node_proto
from .editing import DTYPES, Editor
from .shape_inference import dims_of
from .topology import defined_names, reads

_BEYOND_ANY_SIZE = 2**48


_NUMBERS = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT)


def rewritten_copy(editor: Editor, passes: Sequence[Callable[[EditableGraph], None]]) -> onnx.ModelProto:
    """A copy of the edited model, which after any pass only the device's own sessions can run."""
    model = copy.deepcopy(editor.model)
    if not passes:
        return model
    graph, originals = _as_graph(editor)
    for step in passes:
        step(graph)
    new = [node for node in graph.nodes if node not in originals]
    for domain in {node.domain for node in new} - {"", *(entry.domain for entry in model.opset_import)}:
        model.opset_import.add(domain=domain, version=1)
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(
        originals[node] if node in originals else node_proto(node) for node in graph.nodes
    )
    model.graph.initializer.extend(initializer(value) for value in sources(new) if value.is_constant)
    for result in (result for node in new if node.domain for result in node.outputs if result.has_shape):
        dims = [int(n) if n < _BEYOND_ANY_SIZE else None for n in result.shape]
        model.graph.value_info.append(
            helper.make_tensor_value_info(result.name, ELEMENT_TYPES[result.dtype], dims)
        )
    return model


def _as_graph(editor: Editor) -> tuple[EditableGraph, dict[Node, onnx.NodeProto]]:
    editor.infer()
    # Kernels find their sizes as they run. Passes ask only which are equal, so numbers stand in for names.
    fresh = count(_BEYOND_ANY_SIZE)
    stand_ins: dict[str, int] = defaultdict(lambda: next(fresh))
    defined = defined_names(editor.graph)
    values: dict[str, Value] = {}

    def value(name: str) -> Value:
        if name not in values:
            kind = editor.type(name) if name in defined else onnx.TypeProto()
            dtype, dims = DTYPES.get(kind.tensor_type.elem_type), dims_of(kind)
            sizes = [d if isinstance(d, int) else stand_ins[d] if d else next(fresh) for d in dims or ()]
            known = dtype is not None and dims is not None
            values[name] = editor.g.value(dtype or torch.float32, sizes if known else None, name)
        return values[name]

    originals: dict[Node, onnx.NodeProto] = {}
    for proto in editor.graph.node:
        attrs = {a.name: helper.get_attribute_value(a) for a in proto.attribute if a.type in _NUMBERS}
        node = Node(proto.op_type, [value(name) for name in reads(proto)], attrs, proto.domain)
        node.outputs = [value(name) for name in proto.output if name]
        for output in node.outputs:
            output.node = node
        originals[node] = proto
    # An output may also be an input or a weight.
    outputs = dict.fromkeys(v for x in editor.graph.output if (v := value(x.name)).node is not None)
    return EditableGraph(editor.g, outputs, originals), originals
