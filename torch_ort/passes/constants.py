"""The values that are fixed when a session is made, for ORT's optimizers and for providers that compile."""

from collections.abc import Callable, Mapping

import numpy as np

from ..graph import Node, Value
from ..graph.symbols import fix
from ..lower.storage import Input

Frozen = Mapping[int, Callable[[], bytes | memoryview]]
"""For each slot whose storage is to be a constant, a function that gives its bytes."""


class Constants:
    """Frozen inputs, numbers, and these rearranged. With no frozen input ORT folds nothing."""

    def __init__(self, inputs: Mapping[Value, Input], frozen: Frozen) -> None:
        self.inputs = {value: source for value, source in inputs.items() if source.slot in frozen}
        self._frozen = frozen
        self._added: set[Value] = set()
        for value, source in self.inputs.items():
            fix(*value.shape, source.offset)

    def add(self, value: Value) -> None:
        """Counts a value that ORT will fold, whose elements are not asked for."""
        self._added.add(value)

    def __contains__(self, value: object) -> bool:
        if not self.inputs or not isinstance(value, Value):
            return False
        if value in self.inputs or value in self._added or value.is_constant:
            return True
        node = value.node
        return node is not None and _is_move(node) and all(v in self for v in node.operands)

    def __getitem__(self, value: Value) -> np.ndarray:
        from ..graph.proto import initializer, numpy_dtype

        dtype, shape = numpy_dtype(value), list(map(int, value.shape))
        if value in self.inputs:
            slot, offset = self.inputs[value]
            data = np.frombuffer(self._frozen[slot](), dtype, int(value.numel), int(offset) * dtype.itemsize)
            return data.reshape(shape)
        if value.numbers is not None:
            return np.frombuffer(initializer(value).raw_data, dtype).reshape(shape)
        assert value.node is not None
        source = self[value.node.operands[0]]
        if value.node.op == "Transpose":
            return source.transpose(value.node.attrs["perm"])
        if value.node.op == "Expand":
            return np.broadcast_to(source, shape)
        with np.errstate(all="ignore"):
            return source.reshape(shape).astype(dtype, copy=False)


def _is_move(node: Node) -> bool:
    return node.op in ("Transpose", "Reshape", "Expand") or (node.op == "Cast" and node.outputs[0].is_float)
