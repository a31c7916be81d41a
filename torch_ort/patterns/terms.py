"""Formulas with holes, and finding them in a graph.

A term is written as a lowering is. It is found whatever the layouts of the tensors are, and with the operands
of a sum or product in either order.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

from ..graph import Node, Primitive, Value
from ..graph.builder import is_elementwise
from ..graph.symbols import known
from ..passes.draft import Draft
from .places import hold_the_same


class Match(NamedTuple):
    graph: Draft
    holes: Mapping[str, Value] = {}
    nodes: tuple[Node, ...] = ()
    """Those of the graph that the term's own nodes stand for."""


def _operator(op: str, swap: bool = False) -> Callable[[Term, Term | float], Term]:
    return (lambda a, b: node(op, b, a)) if swap else (lambda a, b: node(op, a, b))


class Term(abc.ABC):
    @abc.abstractmethod
    def find(self, value: Value, match: Match) -> Iterator[Match]:
        """Each way to extend `match` so that this term is `value`."""

    def roots(self) -> set[str]:
        """The ops that its last node may be."""
        return set()

    def needs(self) -> set[str]:
        """The ops that are in every match."""
        return set()

    __add__, __radd__ = _operator("Add"), _operator("Add", swap=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swap=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swap=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swap=True)

    def __neg__(self) -> Term:
        return node("Neg", self)

    def sqrt(self) -> Term:
        return node("Sqrt", self)


@dataclass
class Hole(Term):
    """Any value, but the same elements wherever the hole appears. `hole(term)` names that term."""

    name: str
    term: Term | None = None

    def __call__(self, term: Term) -> Term:
        return Hole(self.name, term)

    def find(self, value: Value, match: Match) -> Iterator[Match]:
        if self.name in match.holes:
            if hold_the_same(match.graph, match.holes[self.name], value):
                yield match
            return
        match = match._replace(holes={**match.holes, self.name: value})
        yield from [match] if self.term is None else self.term.find(value, match)

    def roots(self) -> set[str]:
        return self.term.roots() if self.term else set()

    def needs(self) -> set[str]:
        return self.term.needs() if self.term else set()


@dataclass
class _Constant(Term):
    number: float

    def find(self, value: Value, match: Match) -> Iterator[Match]:
        if value.is_constant and not value.rank and [*map(known, value.numbers or ())] == [self.number]:
            yield match


@dataclass
class _Either(Term):
    terms: Sequence[Term]

    def find(self, value: Value, match: Match) -> Iterator[Match]:
        for term in self.terms:
            yield from term.find(value, match)

    def roots(self) -> set[str]:
        return set.union(*[term.roots() for term in self.terms])

    def needs(self) -> set[str]:
        return set.intersection(*[term.needs() for term in self.terms])


@dataclass
class _Node(Term):
    op: str
    is_primitive: bool
    operands: Sequence[Term]
    may_have_more: bool

    def find(self, value: Value, match: Match) -> Iterator[Match]:
        stored = value if self.op == "Transpose" else value.source("Transpose")
        found = stored.made_by(self.op)
        if found is None or stored is not found.outputs[0] or bool(found.primitive) != self.is_primitive:
            return
        operands = found.operands if stored is value else _transposed_operands(found, value)
        if len(operands) < len(self.operands) or (
            len(operands) > len(self.operands) and not self.may_have_more
        ):
            return
        match = match._replace(nodes=(*match.nodes, found))
        yield from _find_all(self.operands, operands, match)
        if self.op in ("Add", "Mul"):
            yield from _find_all(self.operands, operands[::-1], match)

    def roots(self) -> set[str]:
        return {self.op}

    def needs(self) -> set[str]:
        return {self.op}.union(*[term.needs() for term in self.operands])


def _find_all(terms: Sequence[Term], values: Sequence[Value], match: Match) -> Iterator[Match]:
    if not terms:
        yield match
        return
    for extended in terms[0].find(values[0], match):
        yield from _find_all(terms[1:], values[1:], extended)


def _transposed_operands(found: Node, result: Value) -> list[Value]:
    """The operands from which a node like `found` would give its transposed `result`, if there are any."""
    assert result.node is not None
    order = result.node.attrs["perm"]
    if found.primitive is not None:
        transposed = found.primitive.transposed(order)
        return transposed.operands if transposed else []
    if found.op == "Pad":  # Its pads stay in the order of the node in the graph.
        return [found.operands[0].permute(order), *found.operands[1:]]
    if not is_elementwise(found.op) and found.op != "Concat":
        return []
    return [v.unsqueeze(*range(len(order) - v.rank)).permute(order) if v.rank else v for v in found.operands]


def node(op: str | type[Primitive], *operands: Term | float | EllipsisType) -> Term:
    """An ONNX node or a primitive, with any attributes. A last `...` stands for any further operands."""
    terms = [x if isinstance(x, Term) else _Constant(x) for x in operands if not isinstance(x, EllipsisType)]
    name = op if isinstance(op, str) else op.__name__
    return _Node(name, not isinstance(op, str), terms, len(terms) < len(operands))


def either(*terms: Term) -> Term:
    """The first of `terms` that fits."""
    return _Either(terms)


def optional(op: str, term: Term) -> Term:
    """`term`, with or without an `op` such as Cast or Reshape after it."""
    return either(node(op, term, ...), term)
