"""Puts the device's fused elementwise kernel into a user's model, for a session on the CPU provider."""

import copy
from collections import defaultdict
from itertools import count

import onnx
import torch
from onnx import helper

from ..compiler.fuse import fuse
from ..graph import Node, Value
from ..graph.proto import ELEMENT_TYPES, initializer, node_proto
from ..lower.context import KERNEL_DOMAIN
from .editing import DTYPES, Editor
from .inference import dims_of
from .topology import defined_names, reads

_BEYOND_ANY_SIZE = 2**48


def fused_copy(editor: Editor) -> onnx.ModelProto:
    """A copy of the edited model, which only the device's own sessions can run."""
    editor.infer()
    # The kernel finds its sizes as it runs. Fusing asks only which are equal, so numbers stand in for names.
    fresh = count(_BEYOND_ANY_SIZE)
    stand_ins: dict[str, int] = defaultdict(lambda: next(fresh))
    values: dict[str, Value] = {}

    def value(name: str) -> Value:
        if name not in values:
            kind = editor.type(name) if name in defined else onnx.TypeProto()
            dtype, dims = DTYPES.get(kind.tensor_type.elem_type), dims_of(kind)
            sizes = [d if isinstance(d, int) else stand_ins[d] if d else next(fresh) for d in dims or ()]
            known = dtype is not None and dims is not None
            values[name] = editor.g.value(dtype or torch.float32, sizes if known else None, name)
        return values[name]

    defined = defined_names(editor.graph)
    originals: dict[Node, onnx.NodeProto] = {}
    for proto in editor.graph.node:
        node = Node(proto.op_type, [value(name) for name in reads(proto)], {}, proto.domain)
        node.outputs = [value(name) for name in proto.output if name]
        originals[node] = proto
    # An Identity is dropped later, where the kernel would copy.
    leave = {
        n for n in originals if n.op == "Identity" or not all(v.has_shape for v in n.operands + n.outputs)
    }
    nodes = fuse(editor.g, list(originals), {value(x.name) for x in editor.graph.output}, leave)

    model = copy.deepcopy(editor.model)
    model.opset_import.add(domain=KERNEL_DOMAIN, version=1)
    graph = model.graph
    del graph.node[:], graph.value_info[:]
    graph.node.extend(originals[node] if node in originals else node_proto(node) for node in nodes)
    kernels = [node for node in nodes if node not in originals]
    graph.initializer.extend(map(initializer, {kernel.operands[-1] for kernel in kernels}))
    for result in (result for kernel in kernels for result in kernel.outputs):
        dims = [int(n) if n < _BEYOND_ANY_SIZE else None for n in result.shape]
        graph.value_info.append(helper.make_tensor_value_info(result.name, ELEMENT_TYPES[result.dtype], dims))
    return model
