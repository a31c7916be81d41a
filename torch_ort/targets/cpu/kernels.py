"""Says which of our kernels takes which primitive. Those that compute on floats do so in float32."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch

from ...graph import HALVES, Primitive, Type, Value
from ...graph.shapes import volume
from ...passes.draft import Draft
from ...primitives.named_kernel import NamedKernel

DOMAIN = "torch_ort"

Results: TypeAlias = Value | Sequence[Value] | None
_Choice = TypeVar("_Choice", bound=Callable[[Draft, Any], Results])
_choices: dict[type[Primitive], Callable[[Draft, Any], Results]] = {}


def takes(kind: type[Primitive]) -> Callable[[_Choice], _Choice]:
    """Decorates a function that gives the results of such a primitive, or None to have it expanded."""

    def register(choice: _Choice) -> _Choice:
        _choices[kind] = choice
        return choice

    return register


def take(graph: Draft, primitive: Primitive) -> Results:
    choice = _choices.get(type(primitive))
    dtypes = [value.dtype for value in primitive.operands] + [dtype for dtype, _ in primitive.results()]
    has_other_floats = any(dtype.is_floating_point and dtype != torch.float32 for dtype in dtypes)
    if choice is None or (has_other_floats and not primitive.only_moves):
        return None
    return choice(graph, primitive)


def kernel(op: str, inputs: Sequence[Value | None], results: Sequence[Type], **attrs: Any) -> list[Value]:
    """Adds a node for the kernel that csrc/kernels registers as `op`."""
    return next(value for value in inputs if value is not None).g.node(op, inputs, results, DOMAIN, **attrs)


def with_optional_outputs(results: list[Value]) -> list[Value]:
    """For a kernel that skips the work for all results but the first, if nothing reads them."""
    assert results[0].node is not None
    results[0].node.has_optional_outputs = True
    return results


def as_stored(x: Value) -> Value:
    """For a kernel that widens floats of 16 bits as it reads them."""
    narrow = x.source("Cast")
    return narrow if narrow.dtype in HALVES and x.dtype == torch.float32 else x


def as_tables(x: Value, first: int, last: int | None = None) -> Value:
    """`x` as [tables, height, width], whose height is that of the dims from `first` to `last`."""
    end = (first if last is None else last) + 1
    return x.reshape([volume(x.shape[:first]), volume(x.shape[first:end]), volume(x.shape[end:])])


def sole_rounding(dtypes: set[torch.dtype]) -> torch.dtype | None:
    """What casts through `dtypes` round float32 to, if that is one float that a kernel can round to."""
    rounding, *others = dtypes - {torch.float32} or {torch.float32}
    return rounding if not others and rounding in (torch.float32, *HALVES) else None


def element_code(dtype: torch.dtype) -> int:
    """As csrc/kernels/halves.h has it. What has no 16 bits counts as float32."""
    return {torch.float16: 1, torch.bfloat16: 2}.get(dtype, 0)


@takes(NamedKernel)
def named(graph: Draft, p: NamedKernel) -> Results:
    return graph.g.node(p.op, p.inputs, p.results(), DOMAIN, **dict(p.attrs))
