"""Extends a user's ONNX model with the device's graph builder."""

import itertools
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnx import helper

from ..graph import Builder, Node, Value
from ..graph.proto import ELEMENT_TYPES, node_proto
from . import shape_inference
from .shape_inference import Dims
from .topology import ancestors, defined_names, reads

OLDEST_OPSET = 11
DTYPES = {kind: dtype for dtype, kind in ELEMENT_TYPES.items()}


class Editor:
    """Edits `model` in place, at the model's own opset.

    `editor[name]` is a value of the model. It has a shape if that is wholly static; `dims` also tells of
    dynamic ones. What is built from such values, or with `editor.g`, enters the model on `commit`, under
    names that begin with `onnx::`. Constants become nodes, so the initializers stay the model's weights.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"Expected an onnx.ModelProto, not {type(model).__name__}.")
        self.model, self.graph = model, model.graph
        versions = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
        if not versions:
            # A model of ai.onnx.ml ops alone.
            versions = [model.opset_import.add(domain="", version=14).version]
        if versions[0] < OLDEST_OPSET:
            raise RuntimeError(
                f"The model has opset {versions[0]}, and training needs {OLDEST_OPSET} or later. "
                "Export it again, or convert it with onnx.version_converter."
            )
        taken = {name.partition("_")[0] for name in defined_names(self.graph)}
        prefix = next(p for n in itertools.count() if (p := f"onnx::t{n}") not in taken)
        self.g = Builder(versions[0], prefix + "_")
        self._values: dict[str, Value] = {}
        self._written: set[Node | Value] = set()
        self._declared: dict[str, onnx.TypeProto] = {}
        self._types: dict[str, onnx.TypeProto] = {}

    def __contains__(self, name: str) -> bool:
        return name in defined_names(self.graph)

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            kind = self.type(name)
            dtype = DTYPES.get(kind.tensor_type.elem_type)
            if dtype is None:
                raise RuntimeError(f"{name!r} is not a tensor of a numeric type that ONNX can infer.")
            self._values[name] = self.g.value(dtype, _static(shape_inference.dims_of(kind)), name)
        return self._values[name]

    def type(self, name: str) -> onnx.TypeProto:
        """The type of a value in the model; an empty one if it cannot be inferred."""
        if name not in self._types:
            if name not in self:
                raise RuntimeError(f"The model has no value named {name!r}.")
            self.infer()
        return self._types[name]

    def infer(self) -> None:
        """Finds the types anew. Needed only after a change to the model's existing nodes."""
        unknown = dict.fromkeys(defined_names(self.graph), onnx.TypeProto())
        self._types = unknown | shape_inference.infer_types(self.model, self._declared)

    def dims(self, value: Value) -> Dims | None:
        """The static and dynamic sizes of `value`, which this commits; None if even its rank is unknown."""
        if value.has_shape:
            return cast(Dims, value.shape)
        if value.node is not None:
            self.commit(value)
        return shape_inference.dims_of(self.type(value.name))

    def rank(self, value: Value) -> int:
        dims = self.dims(value)
        if dims is None:
            raise RuntimeError(
                f"The rank of {value.name!r} cannot be inferred. Declare it in the graph's value_info."
            )
        return len(dims)

    def constant(self, value: Value) -> np.ndarray | None:
        """The elements of a value in the model, if they do not depend on its inputs."""
        return shape_inference.constant(self.model, value.name)

    def shaped_like(self, value: Value, like: Value) -> Value:
        """`value`, known from now on to have the type and shape of `like`."""
        dims = self.dims(like)
        result = self.g.op("Identity", value, shape=_static(dims))
        self._declared[result.name] = _tensor_type(like.dtype, dims)
        return result

    def add_input(self, name: str, dtype: torch.dtype, dims: Sequence[int | str | None] | None) -> Value:
        """Appends a graph input."""
        if name in self:
            raise RuntimeError(f"Cannot add the input {name!r}: the model already has a value of that name.")
        self.graph.input.append(helper.make_value_info(name, _tensor_type(dtype, dims)))
        self._values[name] = self.g.value(dtype, _static(dims), name)
        return self._values[name]

    def commit(self, *values: Value) -> None:
        """Writes into the model the nodes that `values` need."""
        nodes = [node for node in self.g.nodes_for(values) if node not in self._written]
        for value in [*(operand for node in nodes for operand in node.operands), *values]:
            if value.numbers is not None and value not in self._written:
                self._written.add(value)
                kind, shape = ELEMENT_TYPES[value.dtype], [int(n) for n in value.shape]
                tensor = helper.make_tensor(value.name, kind, shape, cast(Sequence[float], value.numbers))
                self.graph.node.append(helper.make_node("Constant", [], [value.name], value=tensor))
        self._written.update(nodes)
        self.graph.node.extend(node_proto(node) for node in nodes)

    def set_outputs(self, outputs: Mapping[str, Value | str]) -> None:
        """Replaces the graph outputs. Each key is a new name for its value, or the one that it has."""
        self.commit(*(value for value in outputs.values() if isinstance(value, Value)))
        taken = defined_names(self.graph)
        previous = {output.name: output.type for output in self.graph.output}
        infos = []
        for name, value in outputs.items():
            source = value if isinstance(value, str) else value.name
            if name != source and name in taken:
                raise RuntimeError(
                    f"Cannot add the output {name!r}: the model already has a value of that name."
                )
            if source in previous and previous[source].WhichOneof("value"):
                kind = previous[source]
            elif isinstance(value, Value) and value.has_shape:
                kind = _tensor_type(value.dtype, self.dims(value))
            elif (kind := self._declared.get(source) or self.type(source)).HasField("tensor_type"):
                kind = helper.make_tensor_type_proto(
                    kind.tensor_type.elem_type, _lasting(shape_inference.dims_of(kind))
                )
            infos.append(helper.make_value_info(name, kind))
            if name != source:
                self.graph.node.append(helper.make_node("Identity", [source], [name]))
        del self.graph.output[:]
        self.graph.output.extend(infos)

    def make_inputs(self, names: Sequence[str]) -> None:
        """Turns initializers into graph inputs, which follow the others in the order of `names`."""
        tensors = {tensor.name: tensor for tensor in self.graph.initializer}
        infos = [helper.make_tensor_value_info(n, tensors[n].data_type, tensors[n].dims) for n in names]
        moved = set(names)
        for field in (self.graph.input, self.graph.initializer, self.graph.value_info):
            _keep(field, lambda entry: entry.name not in moved)
        self.graph.input.extend(infos)

    def prune(self, keep_inputs: Iterable[str] = ()) -> None:
        """Drops the nodes, initializers and inputs that the graph outputs do not need. Ends the editing."""
        graph = self.graph
        outputs = [output.name for output in graph.output]
        positions = set(ancestors(graph.node, outputs))
        for position in reversed(range(len(graph.node))):
            if position not in positions:
                del graph.node[position]
        needed = {*outputs, *keep_inputs, *(name for node in graph.node for name in reads(node))}
        for field in (graph.input, graph.initializer, graph.value_info):
            _keep(field, lambda entry: entry.name in needed)


def _keep(field: MutableSequence[Any], wanted: Callable[[Any], bool]) -> None:
    for position in reversed(range(len(field))):
        if not wanted(field[position]):
            del field[position]


def _static(dims: Sequence[int | str | None] | None) -> Sequence[int] | None:
    return cast(Sequence[int], dims) if dims is not None and all(isinstance(d, int) for d in dims) else None


def _lasting(dims: Sequence[int | str | None] | None) -> list[int | str | None] | None:
    """`dims` without the names that inference invented."""
    if dims is None:
        return None
    return [None if isinstance(d, str) and d.startswith(shape_inference.INVENTED) else d for d in dims]


def _tensor_type(dtype: torch.dtype, dims: Sequence[int | str | None] | None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(ELEMENT_TYPES[dtype], _lasting(dims))
