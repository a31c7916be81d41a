"""Finds the types, shapes and constants of a user's model."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .topology import ancestors, reads, squeezed_by

Dims: TypeAlias = tuple[int | str | None, ...]
"""Each is a size, the name of a dynamic size, or None for a size of which nothing is known."""

INVENTED = "unk__"
"""How the names begin that inference gives to dynamic sizes. They mean nothing to a later inference."""

_LARGEST_SHAPE_OPERAND = 64
_SHAPE_OPERANDS = {"Reshape": 1, "ConstantOfShape": 0, "Expand": 1}
_RANK_PRESERVING = frozenset({"Slice", "Pad", "Tile", "Split", "Resize"})


def dims_of(kind: onnx.TypeProto | None) -> Dims | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None
        for d in kind.tensor_type.shape.dim
    )


def skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` in which weights are inputs, so that it is small whatever they weigh."""
    source = model.graph
    copy = onnx.ModelProto(
        ir_version=max(model.ir_version, 8), opset_import=model.opset_import, functions=model.functions
    )
    graph = copy.graph
    graph.name = "skeleton"
    graph.node.extend(source.node)
    graph.value_info.extend(source.value_info)
    weights = {tensor.name for tensor in source.initializer}
    graph.input.extend(x for x in source.input if x.name not in weights)
    for tensor in source.initializer:
        if math.prod(tensor.dims) <= _LARGEST_SHAPE_OPERAND and not tensor.external_data:
            graph.initializer.append(tensor)
        else:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return copy


def infer_types(model: onnx.ModelProto, known: Mapping[str, onnx.TypeProto]) -> dict[str, onnx.TypeProto]:
    """The type of every value that can be found, given those that are already `known`."""
    copy = skeleton(model)
    graph = copy.graph
    graph.value_info.extend(helper.make_value_info(name, kind) for name, kind in known.items())
    for info in graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.dim_param and not (dim.HasField("dim_value") and dim.dim_value >= 0):
                dim.dim_param = f"{INVENTED}{info.name}_{axis}"
    # Converters declare some outputs wrongly, so a declaration counts only where inference finds nothing.
    declared = {output.name: output.type for output in model.graph.output}
    while True:
        copy = onnx.shape_inference.infer_shapes(copy, data_prop=True)
        graph = copy.graph
        types = {info.name: info.type for info in (*graph.value_info, *graph.input)}
        types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
        if _fold_shape_operands(copy, types):
            continue
        found = dict(_missing_ranks(graph, types))
        found = found or {
            n: t for n, t in declared.items() if _lacks_rank(types.get(n)) and not _lacks_rank(t)
        }
        if not found:
            return declared | types
        kept = [info for info in graph.value_info if info.name not in found]
        del graph.value_info[:]
        graph.value_info.extend([*kept, *(helper.make_value_info(n, t) for n, t in found.items())])
        declared = {name: kind for name, kind in declared.items() if name not in found}


def constant(model: onnx.ModelProto, name: str) -> np.ndarray | None:
    """The elements of `name`, if initializers and constants alone decide them."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    if name in weights:
        return numpy_helper.to_array(weights[name])
    nodes = [graph.node[position] for position in ancestors(graph.node, [name])]
    sources = {x for node in nodes for x in reads(node)} - {x for node in nodes for x in node.output}
    if not nodes or not sources <= weights.keys():
        return None
    if nodes[-1].op_type == "Constant" and nodes[-1].attribute[0].name == "value":
        return numpy_helper.to_array(nodes[-1].attribute[0].t)
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    output = helper.make_empty_tensor_value_info(name)
    part = helper.make_graph(nodes, name, [], [output], [weights[source] for source in sources])
    (result,) = ReferenceEvaluator(helper.make_model(part, opset_imports=model.opset_import)).run(None, {})
    return np.asarray(result)


def _lacks_rank(kind: onnx.TypeProto | None) -> bool:
    return kind is None or (kind.WhichOneof("value") in (None, "tensor_type") and dims_of(kind) is None)


def _stuck(graph: onnx.GraphProto, types: Mapping[str, onnx.TypeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes at which ONNX's inference loses the rank."""
    for node in graph.node:
        if _lacks_rank(types.get(node.output[0])) and not any(
            _lacks_rank(types.get(x)) for x in node.input if x
        ):
            yield node


def _fold_shape_operands(model: onnx.ModelProto, types: Mapping[str, onnx.TypeProto]) -> bool:
    """Turns computed axes and shapes into constants where inference needs them. Says whether it did."""
    producers = {node.output[0]: node for node in model.graph.node if len(node.output) == 1}
    changed = False
    for name in {name for node in _stuck(model.graph, types) for name in node.input[1:]}:
        node = producers.get(name)
        if (
            node is None
            or node.op_type == "Constant"
            or types[name].tensor_type.elem_type != onnx.TensorProto.INT64
        ):
            continue
        if (array := constant(model, name)) is not None:
            node.CopyFrom(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
            changed = True
    return changed


def _missing_ranks(
    graph: onnx.GraphProto, types: Mapping[str, onnx.TypeProto]
) -> Iterator[tuple[str, onnx.TypeProto]]:
    """Types that follow from an op's definition, but that ONNX does not infer."""
    for node in _stuck(graph, types):
        operands = [dims_of(types.get(name)) or () for name in node.input]
        kind = types[node.output[0]].tensor_type.elem_type if node.output[0] in types else 0
        dims: Dims
        if node.op_type in _SHAPE_OPERANDS:
            length = operands[_SHAPE_OPERANDS[node.op_type]][:1]
            if not length or not isinstance(length[0], int):
                continue
            dims = (None,) * max(length[0], len(operands[0]) if node.op_type == "Expand" else 0)
        elif source := squeezed_by(node):
            if (after := _squeezed_dims(node, dims_of(types.get(source)))) is None:
                continue
            dims = after
        elif node.op_type in _RANK_PRESERVING:
            dims = (None,) * len(operands[0])
        elif node.op_type == "GroupNormalization":
            kind, dims = types[node.input[0]].tensor_type.elem_type, operands[0]
        elif node.op_type in ("Scaler", "Normalizer"):
            kind, dims = onnx.TensorProto.FLOAT, operands[0]
        elif node.op_type == "LinearRegressor":
            targets = next((a.i for a in node.attribute if a.name == "targets"), 1)
            kind, dims = onnx.TensorProto.FLOAT, (operands[0][0] if len(operands[0]) > 1 else 1, targets)
        else:
            continue
        if kind:
            yield from ((name, helper.make_tensor_type_proto(kind, dims)) for name in node.output)


def _squeezed_dims(node: onnx.NodeProto, dims: Dims | None) -> Dims | None:
    """The result of PyTorch's `squeeze(dim)`, if that size is static."""
    branch = next(a.g for a in node.attribute if a.name == "then_branch")
    attributes = [a for inner in branch.node for a in inner.attribute]
    if len(attributes) != 1:
        return None
    axes = helper.get_attribute_value(attributes[0])
    axis = int(np.ravel(numpy_helper.to_array(axes) if isinstance(axes, onnx.TensorProto) else axes)[0])
    if dims is None or not isinstance(dims[axis], int):
        return None
    return dims if dims[axis] != 1 else tuple(d for i, d in enumerate(dims) if i != axis % len(dims))
