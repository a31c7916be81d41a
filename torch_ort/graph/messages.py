"""ONNX's protocol buffers, without the rest of `onnx`, whose import takes longer than a first step."""

import importlib.util
import numbers
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
else:
    # A message has one class in a process, so these are the classes that `onnx` has or will have.
    _generated = runpy.run_path(
        str(Path(importlib.util.find_spec("onnx").origin).with_name("onnx_ml_pb2.py"))
    )
    AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto = (
        _generated[f"{name}Proto"] for name in ("Attribute", "Model", "Node", "Tensor", "ValueInfo")
    )

__all__ = ["ModelProto", "NodeProto", "TensorProto", "ValueInfoProto", "attribute"]


def attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, numbers.Integral):
        return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
    if isinstance(value, float):
        return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
    if isinstance(value, str):
        return AttributeProto(name=name, type=AttributeProto.STRING, s=value.encode())
    if isinstance(value, list | tuple) and value and _are_integers(value):
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=map(int, value))
    from onnx import helper

    return helper.make_attribute(name, value)


def _are_integers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, numbers.Integral) for value in values)
