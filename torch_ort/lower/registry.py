"""The ways to define an op: a lowering, a composite for dense or sparse tensors, and a decomposition."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch._ops import OpOverload, OpOverloadPacket

from .. import _C

Function = TypeVar("Function", bound=Callable[..., Any])
Op = OpOverload | OpOverloadPacket
Promotion = Literal["common", "float", "compare"]


@dataclass
class Lowering:
    op: OpOverload
    function: Callable[..., Any]
    elementwise: bool
    promote: Promotion | None
    keep: Sequence[str]
    factor: str | None
    widen: bool

    @functools.cached_property
    def parameters(self) -> list[tuple[str, str]]:
        """The name of each parameter after the graph, and its kind: "Value", "Number", "Int" or "plain"."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        return [(p.name, _kind(p.annotation)) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


def _kind(annotation: object) -> str:
    words = set(re.findall(r"\w+", str(annotation)))
    if "Value" in words:
        return "Value"
    if "Number" in words or {"Sym", "float"} <= words:
        return "Number"
    return "Int" if words & {"Int", "Sym", "Shape"} else "plain"


LOWERINGS: list[Lowering] = []
"""C++ names a lowering by its position here."""


def _overload(op: Op) -> OpOverload:
    return op.default if isinstance(op, OpOverloadPacket) else op


def lowering(
    *ops: Op,
    elementwise: bool = False,
    promote: Promotion | None = None,
    keep: Sequence[str] = (),
    factor: str | None = None,
    widen: bool = True,
    meta: bool | None = None,
    fits: Sequence[str] = (),
    host: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Defines `ops` on the device by a function from ONNX values to ONNX values.

    The function takes a `Graph`, then the op's arguments in the order of its schema; it may omit the last
    ones. A parameter's annotation says how a number reaches it: `Value` as a 0-dim tensor, `Number` as a
    symbol that shapes do not depend on, `Int` as a symbol that they may, anything else as a plain number that
    is built into the graph. It returns a `Value`, `Out` or None for each result. The in-place and `out=`
    forms are derived.

    Args:
        elementwise: Operands broadcast and are promoted, and the result keeps their layout.
        promote: Casts the `Value` parameters to their "common" dtype (the default if `elementwise`); "float"
            also turns integers to the default float; "compare" rounds numbers to that dtype first.
        keep: Parameters that are not promoted, such as a mask.
        factor: A tensor parameter that is not rounded to 16 bits if it has one element, as in `cpu`'s product
            and quotient. Other tensors of an elementwise op are, even those that were Python numbers.
        widen: float16 and bfloat16 operands arrive as float32, and results are rounded once.
        meta: Whether PyTorch's meta kernel gives the results' shapes, dtypes and strides and checks the
            arguments. If not, they are those of the returned values, and the function makes its own checks
            with `require`. The default is true, except for an elementwise op whose meta kernel would be
            Python's.
        fits: Scalar arguments, by their name in the schema, that must convert to the first operand's dtype
            without overflow.
        host: Tensor arguments, by their name in the schema, that may be on the CPU, as indices may.
    """

    def register(function: Function) -> Function:
        for op in map(_overload, ops):
            promotion = promote or ("common" if elementwise else None)
            schema = op._schema
            _C.register_lowering(
                schema.name, schema.overload_name, len(LOWERINGS), elementwise, meta, fits, host
            )
            LOWERINGS.append(Lowering(op, function, elementwise, promotion, keep, factor, widen))
        return function

    return register


def _define(register: Callable[..., None], ops: Sequence[Op], function: Function) -> Function:
    for op in map(_overload, ops):
        register(op._schema.name, op._schema.overload_name, function)
    return function


def composite(*ops: Op) -> Callable[[Function], Function]:
    """Defines `ops` by a Python function on tensors: for results whose shape depends on data, and rare ops.

    It runs at each call or, if the op already has a lowering, at those for which that raises `Unsupported`.
    It may return `NotImplemented` to ask for the CPU fallback. The in-place and `out=` forms are derived.
    """
    return functools.partial(_define, _C.register_composite, ops)


def on_sparse(*ops: Op) -> Callable[[Function], Function]:
    """Defines `ops`, for calls with a sparse tensor, by a Python function as `composite` does.

    No form is derived: PyTorch's own kernels for most of them call the `out=` form (csrc/record/sparse.cpp).
    """
    return functools.partial(_define, _C.register_sparse, ops)


def decompose(*ops: Op) -> None:
    """Defines `ops` by their decompositions in `torch._decomp`."""
    for op in map(_overload, ops):
        composite(op)(torch._decomp.decomposition_table[op])
