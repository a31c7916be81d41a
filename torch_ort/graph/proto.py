"""Turns nodes into ONNX's protocol buffers. Importing this imports protobuf, so it waits for first need."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import torch

from .builder import OPSET, Node, sources
from .messages import ModelProto, NodeProto, TensorProto, ValueInfoProto, attribute
from .symbols import Sym, known
from .value import Value

ELEMENT_TYPES: dict[torch.dtype, int] = {
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.bool: TensorProto.BOOL,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.uint8: TensorProto.UINT8,
    torch.uint16: TensorProto.UINT16,
    torch.uint32: TensorProto.UINT32,
    torch.uint64: TensorProto.UINT64,
}


def numpy_dtype(value: Value) -> np.dtype:
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[value.dtype])


def initializer(value: Value) -> TensorProto:
    """The constant `value`."""
    from .. import _C

    assert value.numbers is not None
    data = _C.pack_numbers([known(n) for n in value.numbers], value.dtype)
    dims = [int(n) for n in value.shape]
    return TensorProto(name=value.name, data_type=ELEMENT_TYPES[value.dtype], dims=dims, raw_data=data)


def node_proto(node: Node) -> NodeProto:
    proto = NodeProto(
        op_type=node.op,
        # What follows the '#' only makes the name unique (csrc/runtime/node_timer.h).
        name=f"{'+'.join(node.origins)}#{node.outputs[0].name}" if node.origins else None,
        domain=node.domain,
        input=["" if v is None else v.name for v in node.inputs],
        output=[v.name for v in node.outputs],
    )
    for name, a in node.attrs.items():
        proto.attribute.append(attribute(name, ELEMENT_TYPES[a] if type(a) is torch.dtype else a))
    return proto


def _describe(info: ValueInfoProto, value: Value, suffix: str = "") -> None:
    info.name = value.name
    tensor = info.type.tensor_type
    tensor.elem_type = ELEMENT_TYPES[value.dtype]
    if value.has_shape:
        tensor.shape.SetInParent()
        for size in value.shape:
            if isinstance(size, Sym):
                tensor.shape.dim.add().dim_param = f"s{size.id}{suffix}"
            else:
                tensor.shape.dim.add().dim_value = size


def model_proto(
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    external: Collection[Value] = (),
    opset: int = OPSET,
    frees_early: bool = False,
) -> ModelProto:
    """The model of `nodes`. `external` values are initializers whose data is given to the session.

    ORT keeps a dead temporary for the next whose sizes have the same names. With `frees_early`, none has.
    """
    model = ModelProto(ir_version=10, producer_name="torch_ort")
    for domain in sorted({"", *(node.domain for node in nodes)}):
        model.opset_import.add(domain=domain, version=1 if domain else opset)
    graph = model.graph
    graph.name = "torch_ort"
    for value in sources(nodes):
        if value.is_constant:
            graph.initializer.append(initializer(value))
        elif value in external:
            dims, kind = [int(n) for n in value.shape], ELEMENT_TYPES[value.dtype]
            tensor = graph.initializer.add(name=value.name, data_type=kind, dims=dims)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=value.name)
        else:
            _describe(graph.input.add(), value)
    returned = set(outputs)
    used = returned.union(*(node.operands for node in nodes))
    for node in nodes:
        if node.has_optional_outputs and used.isdisjoint(node.outputs[1:]):
            node = replace(node, outputs=node.outputs[:1])
        graph.node.append(node_proto(node))
        for value in node.outputs:
            if value not in returned and value.has_shape:
                _describe(graph.value_info.add(), value, value.name if frees_early else "")
    for value in outputs:
        _describe(graph.output.add(), value)
    return model
