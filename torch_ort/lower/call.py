"""One recorded call: decodes it, and gives its lowering promoted and widened operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _C
from ..graph import HALVES, Number, Sym, Value, hint
from ..graph.shapes import broadcast, inverse, same
from .context import Graph, Out, Result, Unsupported
from .halves import narrowed
from .records import Argument, Description, NumberType, TensorType
from .registry import LOWERINGS
from .views import View

_EXACT = {"bool": torch.bool, "int": torch.int64, "float": torch.float64}


def symbols_of(g: Graph, words: Sequence[int]) -> Callable[[str], Sym]:
    """A function that takes the next of `words` as a symbol of the given kind."""
    numbered: Iterator[tuple[int, int]] = enumerate(words)

    def take(kind: str) -> Sym:
        position, word = next(numbered)
        return g.symbols.input(
            position, _C.as_float(word) if kind == "float" else word if kind == "int" else bool(word)
        )

    return take


def take_view(take: Callable[[str], Sym], tensor: TensorType) -> View:
    rank = tensor.rank
    numbers = [take("int") for _ in range(2 * rank + 2)]
    return View(tensor.dtype, tuple(numbers[:rank]), tuple(numbers[rank:-2]), numbers[-2], numbers[-1])


class _Scalar(NamedTuple):
    number: Sym
    dtype: torch.dtype
    is_python: bool
    """A Python number, which gives way in promotion, and not a 0-dim CPU tensor."""


class Call:
    def __init__(self, g: Graph, description: Description, take: Callable[[str], Sym]) -> None:
        self.g, self.description = g, description
        self.lowering = LOWERINGS[description.lowering]
        self.views: list[View] = []
        self.is_random = False
        self._key = take("int")
        self._arguments = [self._decode(argument, take) for argument in description.arguments]
        self.results = [
            Result(r.dtype, tuple(take("int") for _ in range(r.rank))) if r else None
            for r in description.results
        ]

    def _decode(self, argument: Argument, take: Callable[[str], Sym]) -> Any:
        match argument:
            case list():
                return [self._decode(item, take) for item in argument]
            case TensorType():
                self.views.append(take_view(take, argument))
                return self.views[-1]
            case NumberType(kind=kind, dtype=dtype):
                return _Scalar(take(kind), dtype or _EXACT[kind], dtype is None)
        return argument

    def _take_key(self) -> Sym:
        self.is_random = True
        return self._key

    def lower(self, operands: Sequence[Value], order: Sequence[int] | None = None) -> list[Out | None]:
        """Runs the lowering. An elementwise one computes with its dims in `order`, that of its result."""
        g, lowering = self.g, self.lowering
        g.op_name, g.key_source = self.description.name, self._take_key
        g.may_approximate = self.description.may_approximate
        g.results, g.views, g.writes = self.results, {}, {}
        dtype = self._promoted()
        g.dtype = dtype or next(
            (x.dtype for x in (*self.views, *self.results) if x), self.description.default_dtype
        )
        shape = broadcast(*[view.shape for view in self.views]) if lowering.elementwise else ()
        if order is not None and (not lowering.elementwise or list(order) == sorted(order)):
            order = ()  # Nothing to permute, and no layout left to choose, which would add guards.

        def convert(argument: Any, position: int) -> Any:
            name, kind = lowering.parameters[position]
            promoted = None if name in lowering.keep else dtype
            if isinstance(argument, list):
                return [convert(item, position) for item in argument]
            if isinstance(argument, _Scalar):
                if kind not in ("Value", "plain"):
                    return argument.number
                own = promoted or (g.dtype if argument.is_python else argument.dtype)
                return self._widen(g.scalar(argument.number, self._taken_as(own, argument, position)))
            if not isinstance(argument, View):
                return argument
            index = self.views.index(argument)
            value = operands[index]
            if lowering.elementwise:
                value = value.source("Expand")
                if order and value.rank:
                    value = value.reshape([1] * (len(shape) - value.rank) + [*value.shape]).permute(order)
            value = self._widen(value.cast(promoted and self._taken_as(promoted, argument, position)))
            if value in g.views and not lowering.elementwise:
                value = g.alias(value)  # Two tensors may hold one value, and `g.write` must tell them apart.
            g.views.setdefault(value, (index, argument))
            return value

        given = self._arguments[: len(lowering.parameters)]
        arguments = [convert(argument, position) for position, argument in enumerate(given)]
        checks = len(g.checks)
        returned = lowering.function(g, *arguments)
        returned = returned if isinstance(returned, list | tuple) else [] if returned is None else [returned]
        outs = [Out(r) if isinstance(r, Value) else r for r in returned]
        for position, out in enumerate(outs):
            if out is not None:
                if lowering.elementwise:
                    self._spread(out, shape, order)
                self._settle(out, position)
        self._round([out for out in outs if out], has_effects=bool(g.writes) or len(g.checks) > checks)
        return outs

    def _round(self, outs: Sequence[Out], has_effects: bool) -> None:
        values, dtypes = [out.value for out in outs], [out.dtype or out.value.dtype for out in outs]
        if outs and self.g.dtype in HALVES and self.lowering.widen and not has_effects:
            values = narrowed(values, dtypes, self.g.dtype)
        for out, value, dtype in zip(outs, values, dtypes, strict=True):
            out.value = value.cast(dtype)

    def _widen(self, value: Value) -> Value:
        return value.cast(torch.float32) if self.lowering.widen and value.dtype in HALVES else value

    def _taken_as(self, dtype: torch.dtype, operand: View | _Scalar, position: int) -> torch.dtype:
        """`dtype`, or float32 for a single number that `cpu` does not round to 16 bits."""
        lowering = self.lowering
        if (
            dtype not in HALVES
            or dtype == operand.dtype
            or not lowering.widen
            or lowering.promote == "compare"
        ):
            return dtype
        if lowering.parameters[position][0] == lowering.factor:
            is_unrounded = isinstance(operand, _Scalar) or operand.numel == 1
        elif lowering.elementwise and (
            position == 0 or isinstance(lowering.op._schema.arguments[position].type, torch.TensorType)
        ):
            is_unrounded = False  # `cpu` makes a tensor of a number that comes first.
        else:
            is_unrounded = isinstance(operand, _Scalar) or not operand.shape
        return torch.float32 if is_unrounded else dtype

    def _promoted(self) -> torch.dtype | None:
        """PyTorch's `result_type`: 0-dim tensors, then numbers, count only if they are of a higher kind."""
        if self.lowering.promote is None:
            return None
        default = self.description.default_dtype
        ranks: list[list[torch.dtype]] = [[], [], []]
        for (name, kind), argument in zip(self.lowering.parameters, self._arguments, strict=False):
            if kind == "Value" and name not in self.lowering.keep:
                for x in argument if isinstance(argument, list) else [argument]:
                    if isinstance(x, View):
                        ranks[0 if x.shape else 1].append(x.dtype)
                    elif isinstance(x, _Scalar):
                        ranks[1 + x.is_python].append(
                            default if x.is_python and x.dtype.is_floating_point else x.dtype
                        )
        dtype, *lesser = [functools.reduce(torch.promote_types, dtypes) for dtypes in ranks if dtypes]
        for other in lesser:
            if _kind(other) > _kind(dtype):
                dtype = other
        return default if self.lowering.promote == "float" and not dtype.is_floating_point else dtype

    def _spread(self, out: Out, shape: Sequence[Number], order: Sequence[int] | None) -> None:
        """Gives an elementwise result the whole shape, and the layout of the first operand that has it."""
        if order:
            out.value = out.value.expand([shape[d] for d in order]).permute(inverse(order))  # type: ignore[misc]
        elif order is None and not self.results and out.order is None and len(shape) > 1:
            full = (
                v
                for v in self.views
                if len(v.shape) == len(shape) and all(a == b for a, b in zip(v.shape, shape, strict=True))
            )
            out.order = next((view.preserved_order() for view in full), None)
        out.value = out.value.expand(shape)  # type: ignore[arg-type]

    def _settle(self, out: Out, position: int) -> None:
        result = self.results[position] if position < len(self.results) else None
        if result is not None:
            out.dtype = result.dtype
            if not same(out.value.shape, result.shape):
                got, wanted = ([hint(n) for n in s] for s in (out.value.shape, result.shape))
                raise AssertionError(f"{self.description.name}: lowered to shape {got}, not {wanted}")
        elif out.dtype is None:
            widened = self.lowering.widen and self.g.dtype in HALVES and out.value.dtype == torch.float32
            out.dtype = self.g.dtype if widened else out.value.dtype
        if out.dtype.is_complex:
            raise Unsupported


def _kind(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)
