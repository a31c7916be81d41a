"""What a lowering is given to work with, and what it may hand back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..graph import Builder, Int, Number, Value
from ..graph.shapes import Shape
from ..graph.symbols import Symbols
from ..primitives.indices import CheckedIndex, failure_flag
from ..primitives.named_kernel import NamedKernel
from .views import View


class Unsupported(Exception):
    """Raised by a lowering to hand this call to the counted CPU fallback."""


def require(condition: Number, message: str, error: type[Exception] = RuntimeError) -> None:
    """Checks shapes, dtypes or arguments. It raises at the call, for any sizes."""
    if not condition:
        raise error(message)


@dataclass
class Out:
    """A result of an op with `meta=False` whose dtype or layout is not the default."""

    value: Value
    dtype: torch.dtype | None = None
    """By default the value's, with float32 narrowed again if the operands were widened."""
    order: Sequence[int] | None = None
    """Its dims in memory, outermost first. By default contiguous."""


class Result(NamedTuple):
    """What PyTorch's shape rule says of a result."""

    dtype: torch.dtype
    shape: Shape


Culprits = Callable[[], Mapping[str, Value | Int]]
"""Gives the numbers for the fields in a check's message. It is called only once the check has failed."""


class Check(NamedTuple):
    failed: Value
    """A vector of one int32, which is positive if the check failed."""
    error: type[Exception]
    message: str
    culprits: Culprits | None


class Graph(Builder):
    """The graph that ops are lowered into."""

    symbolic = True

    own_kernels = False
    """No lowering knows where it will run. This and the argument remain for those that ask."""

    def __init__(self, own_kernels: bool = False) -> None:
        super().__init__()
        self.symbols = Symbols()
        self.checks: list[Check] = []
        self.weights: list[Value] = []
        self.approximable: dict[Value, bool] = {}
        # The op that is being lowered:
        self.op_name = ""
        self.results: list[Result | None] = []
        """The dtype and shape of each result, if the op has `meta=True`."""
        self.dtype = torch.float32
        """The dtype of the first operand, or the promoted one, before 16-bit floats were widened."""
        self.may_approximate = False
        """Whether `torch.set_float32_matmul_precision` was "high" or "medium" at its call."""
        self.views: dict[Value, tuple[int, View]] = {}
        self.writes: dict[int, Value] = {}
        self.key_source: Callable[[], Int] = int

    def where(
        self, condition: Value, a: Value | Number, b: Value | Number, dtype: torch.dtype | None = None
    ) -> Value:
        """ORT's Where keeps a -0 only in its last operand."""
        where = super().where
        if not isinstance(a, Value) or a.dtype != torch.float64:
            return where(condition, a, b, dtype)
        return where(~condition, 1, a) * where(condition, 1, b, a.dtype)

    def write(self, operand: Value, value: Value) -> None:
        """Overwrites the tensor that the op was given as `operand`. `value` is cast and broadcast to fit."""
        self.writes[self.views[operand][0]] = value

    def dtype_of(self, operand: Value) -> torch.dtype:
        """The dtype of the tensor that the op was given as `operand`, before promotion and widening."""
        return self.views[operand][1].dtype if operand in self.views else operand.dtype

    def order_of(self, operand: Value) -> list[int]:
        """The dims of `operand` in memory, outermost first, for a result that keeps its layout."""
        return (
            self.views[operand][1].preserved_order() if operand in self.views else list(range(operand.rank))
        )

    def format_of(self, *operands: Value) -> list[int] | None:
        """The order of dims for channels_last, if any of `operands` has that memory format."""
        if any(self.views[x][1].is_channels_last() for x in operands if x in self.views):
            return [0, *range(2, operands[0].rank), 1]
        return None

    def check(
        self, ok: Value, message: str, error: type[Exception] = RuntimeError, culprits: Culprits | None = None
    ) -> None:
        """Raises by the next read unless all of `ok` is true. The graph runs on, so it must stay harmless."""
        self.check_flag(failure_flag(ok), message, error, culprits)

    def check_flag(
        self, failed: Value, message: str, error: type[Exception], culprits: Culprits | None
    ) -> None:
        """`check`, for the flag that a primitive gives."""
        self.checks.append(Check(failed, error, f"{self.op_name}: {message}", culprits))

    def first_where(self, condition: Value, x: Value) -> Value:
        """The first element of `x` at which `condition` holds, for the message of a check."""
        flags = condition.cast(torch.int32).reshape([x.numel])
        return x.reshape([x.numel]).gather(0, self.op("ArgMax", flags, shape=[1], dtype=torch.int64))

    def checked_index(
        self, index: Value, size: Int, message: str, error: type[Exception] = IndexError, wrap: bool = False
    ) -> Value:
        """`index` as int64 within [0, size), with a check that it was. `wrap` accepts negative indices.

        The first bad one and the size fill `{index}` and `{size}` in `message`, or else follow it.
        """
        index = index.cast(torch.int64)
        if "{index}" not in message:
            message += ": got index {index} for size {size}"

        def culprits() -> dict[str, Value | Int]:
            outside = (index < (-size if wrap else 0)) | (index >= size)
            return {"index": self.first_where(outside, index), "size": size}

        safe, failed = CheckedIndex(index, size, wrap).outputs
        self.check_flag(failed, message, error, culprits)
        return safe

    def weight(self, *values: Value | None) -> None:
        """Says that ORT is faster with these as constants, which they become if they stop changing."""
        self.weights += [value for value in values if value is not None]

    def approximate(self, value: Value, allowed: bool | None = None) -> Value:
        """Lets `value` be computed less exactly, if each op that asks for it is `allowed` to."""
        allowed = self.may_approximate if allowed is None else allowed
        self.approximable[value] = allowed and self.approximable.get(value, True)
        return value

    def random_key(self) -> Int:
        """64 fresh bits for each call of the op, from its generator."""
        return self.key_source()

    def kernel(
        self, op: str, inputs: Sequence[Value | None], twins: Sequence[Value], **attrs: object
    ) -> list[Value]:
        """Our kernel `op` on a target that runs those; elsewhere `twins`, the same in standard ONNX."""
        return NamedKernel(op, inputs, twins, [*attrs.items()]).outputs
