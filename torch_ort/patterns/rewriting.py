"""Makes a pass of a term and a function that says what replaces it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from ..graph import Node, Value
from ..graph.shapes import inverse
from ..passes.draft import Draft, Pass
from .terms import Hole, Match, Term

Replacement: TypeAlias = Value | Mapping[Value, Value] | None

REWRITES: list[Pass] = []
"""In the order of their definition."""


def rewrite(formula: Callable[..., Term]) -> Callable[[Callable[..., Replacement]], Pass]:
    """Adds a pass that replaces `formula` wherever it is found. Each parameter of `formula` is a hole.

    The decorated function takes the graph, the value that the formula gives, and those of the holes that it
    names; a hole that took no part is None. It returns what replaces that value, or a mapping to replace
    several, or None to decline. A match is dropped if anything else still needs one of its inner values.
    """
    term = formula(*map(Hole, inspect.signature(formula).parameters))
    roots, needs = term.roots(), term.needs()
    if not roots:
        raise ValueError("A formula must compute something: a lone hole would match every value.")

    def define(function: Callable[..., Replacement]) -> Pass:
        names = list(inspect.signature(function).parameters)[2:]

        def replace(graph: Draft, result: Value, match: Match) -> bool:
            answer = function(graph, result, *map(match.holes.get, names))
            if answer is None:
                return False
            replacements = _as_stored({result: answer} if isinstance(answer, Value) else answer)
            inner = (value for node in match.nodes for value in node.outputs)
            if any(_escapes(graph, value, match.nodes, replacements) for value in inner):
                return False
            graph.replace(replacements)
            return True

        def apply(graph: Draft) -> None:
            if needs <= graph.ops:
                for root in graph.each(*roots):
                    result = root.outputs[0]
                    any(replace(graph, result, match) for match in term.find(result, Match(graph)))

        apply.__name__, apply.__doc__ = function.__name__, function.__doc__
        REWRITES.append(apply)
        return apply

    return define


def _as_stored(replacements: Mapping[Value, Value]) -> dict[Value, Value]:
    """A hole may hold a value of the graph transposed."""
    stored = {}
    for old, new in replacements.items():
        node = old.made_by("Transpose")
        stored[old.source("Transpose")] = new.permute(inverse(node.attrs["perm"])) if node else new
    return stored


def _escapes(graph: Draft, value: Value, inside: Collection[Node], replaced: Collection[Value]) -> bool:
    """Whether `value` would still have to be computed."""
    if value in replaced:
        return False
    return graph.is_output(value) or any(
        user.op != "Transpose" or _escapes(graph, user.outputs[0], inside, replaced)
        for user in graph.users(value)
        if user not in inside
    )
