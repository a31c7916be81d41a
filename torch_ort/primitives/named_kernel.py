"""What `Graph.kernel` builds."""

from collections.abc import Sequence
from typing import Any

from ..graph import Builder, Primitive, Type, Value


class NamedKernel(Primitive):
    """A kernel that a lowering asks for by name, with its results in standard ONNX already built."""

    op: str
    inputs: Sequence[Value | None]
    twins: Sequence[Value]
    attrs: Sequence[tuple[str, Any]]

    def results(self) -> list[Type]:
        return [(twin.dtype, twin.shape) for twin in self.twins]

    def expand(self, g: Builder) -> Sequence[Value]:
        return self.twins
