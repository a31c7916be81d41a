"""Models beyond the 2 GiB that a protobuf message can hold."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import external_data_helper, helper, numpy_helper

from .files import PathLike, write_atomically

LIMIT = 2**31 - 2**24
"""The bytes of tensors that one message takes, with room left for the nodes."""

_SMALL = 1024  # Shapes and axes must stay in the model, where shape inference reads them.


def excess(tensors: Iterable[onnx.TensorProto]) -> list[onnx.TensorProto]:
    """Those to keep outside the model: none if all fit, else all but the small ones."""
    sized = [(t, math.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize) for t in tensors]
    if sum(size for _, size in sized) <= LIMIT:
        return []
    return [t for t, size in sized if size >= _SMALL and t.data_type != onnx.TensorProto.STRING]


def write_model(path: PathLike, model: onnx.ModelProto) -> None:
    """Writes `model`. If it is too large, its tensors move out of it, into `<path>.data`."""
    constants = (a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))
    if tensors := excess([*model.graph.initializer, *constants]):
        target = Path(path).resolve()
        # onnx appends to a file that exists, and a running session may have the old one mapped.
        with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=target.parent) as folder:
            data = Path(folder, f"{target.name}.data")
            data.touch()  # onnx would let only its owner read it.
            for tensor in tensors:
                if not tensor.HasField("raw_data"):
                    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
                external_data_helper.set_external_data(tensor, data.name)
            external_data_helper.write_external_data_tensors(model, folder)
            data.replace(target.with_name(data.name))
    write_atomically(path, model.SerializeToString())
