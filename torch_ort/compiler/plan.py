"""Turns a recording into ONNX models, and says what C++ must bind to their inputs and outputs."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from .. import _C
from ..graph import Value, hint
from ..graph.builder import sources
from ..graph.symbols import Code
from ..lower.records import Recording
from ..lower.trace import Trace
from ..passes.constants import Frozen
from ..passes.draft import Draft, Sizes
from ..targets import Target, target_of
from .pipeline import passes_for, run_passes

# After this many graphs for the same ops, no more is assumed of their scalars.
_GUESSING_GRAPHS = 2


@dataclass
class Port:
    """An input or output of a model (csrc/execute/plan.h). Its numbers are registers."""

    kind: str
    name: str
    dtype: torch.dtype
    shape: list[int]
    on_host: bool = False
    slot: int = -1
    offset: int = -1
    numbers: list[int] = field(default_factory=list)
    """The elements of a "numbers" port; the strides of a "patch"; the old and new rows of a "room"."""
    are_floats: list[bool] = field(default_factory=list)
    partner: int = -1
    """The "room" of a "grown"."""


@dataclass
class Model:
    onnx: bytes
    on_cpu: bool
    inputs: list[int]
    outputs: list[int]
    constants: list[int]
    optimizers: list[str]
    """The only ones of ORT's optimizers that may run."""
    kernel_domain: str
    """The domain of our kernels, or "" if it has none of them."""
    options: dict[str, str]
    """The provider's defaults that differ for it."""


@dataclass
class Plan:
    """Read by csrc/python/compiler.cpp."""

    code: Code
    ports: list[Port]
    models: list[Model]
    weights: list[int]
    """The slots that are worth making constants."""
    may_need_fixed_sizes: bool
    """Whether to ask again, with fixed sizes, if ORT refuses a model."""
    has_fixed_sizes: bool
    needs_fixed_sizes: bool
    gains_by_fixed_sizes: bool
    may_leave_to_cpu: bool
    may_use_openmp: bool
    objection: str
    """Why nodes are kept away from the provider, if any are."""


def compile_plan(recording: Recording, provider: _C.Provider, frozen: Frozen, sizes: int, built: int) -> Plan:
    """The plan that runs `recording` on `provider`, with the storages in `frozen` slots as constants.

    `built` says how many graphs the same ops have had, for other sizes or scalars.
    """
    target, count = target_of(provider), len(recording.records)
    trace = Trace(recording, target.is_addressable)
    weights = _worth_freezing(trace, target, provider)
    graph = Draft(trace.g, trace.outputs(), trace.inputs, trace.whole_writes())
    graph.provider, graph.take, graph.frozen = provider, target.take, frozen
    graph.has_kernel = functools.partial(target.has_kernel, provider) if target.computes_halves else None
    most_fixed = target.most_fixed_graphs(provider, count)
    graph.sizes = Sizes.FIXED if built < most_fixed else Sizes(sizes)
    graph.may_guess = sizes == Sizes.SYMBOLIC and count > 1 and (bool(frozen) or built < _GUESSING_GRAPHS)
    graph.has_checks = trace.failed is not None
    graph.allows_tf32_products = all(r.description.allows_tf32_products for r in recording.records)
    graph.allows_tf32_convolutions = all(r.description.allows_tf32_convolutions for r in recording.records)
    run_passes(graph, passes_for(target))
    models, values = _models(graph, target)
    code = trace.g.symbols.compile([])
    return Plan(
        code,
        _ports(trace, graph, code, values),
        models,
        weights,
        target.may_need_fixed_sizes and not graph.has_fixed_sizes,
        graph.has_fixed_sizes,
        target.needs_fixed_sizes(provider),
        most_fixed > 0,
        target.may_fail_to_compile and target.is_addressable and graph.has_fixed_sizes,
        target.may_use_openmp,
        graph.objection,
    )


def review(provider: _C.Provider, nodes: tuple[dict[str, int], ...], objection: str, log: bytes) -> str:
    """A warning, if a new graph shows that `provider` takes little of the work."""
    taken, left = nodes
    return target_of(provider).review.note(taken, left, objection, log.decode(errors="replace"))


def _worth_freezing(trace: Trace, target: Target, provider: _C.Provider) -> list[int]:
    """The slots of the weights that the graph only reads. If there is no room for all, of the smallest."""
    if not target.gains_by_constants:
        return []
    sizes = {trace.inputs[value].slot: hint(value.numel) * value.dtype.itemsize for value in trace.weights()}
    slots = sorted(sizes.keys() - {write.slot for write in trace.writes}, key=lambda s: (sizes[s], s))
    totals = itertools.accumulate(sizes[slot] for slot in slots)
    return sorted(s for s, total in zip(slots, totals, strict=True) if target.has_room_for(provider, total))


def _models(graph: Draft, target: Target) -> tuple[list[Model], list[Value]]:
    """The model of each part, and the values that they exchange."""
    from ..graph.proto import model_proto

    constants = graph.constants.inputs
    feeds = [[v for v in sources(part.nodes) if not v.is_constant] for part in graph.parts]
    kept = {*graph.outputs, *(value for values in feeds for value in values)}
    fetches = [[v for node in part.nodes for v in node.outputs if v in kept] for part in graph.parts]
    # Writes come first, as C++ commits them in this order.
    values = list(dict.fromkeys([*graph.outputs, *(v for values in (*feeds, *fetches) for v in values)]))
    position = {value: i for i, value in enumerate(values)}
    models = [
        Model(
            model_proto(part.nodes, fetched, constants, frees_early=graph.frees_early).SerializeToString(),
            part.on_cpu,
            [position[v] for v in fed if v not in constants],
            [position[v] for v in fetched],
            [position[v] for v in fed if v in constants],
            # They pay with constant weights, and otherwise only cost time.
            list(target.optimizers) if any(v in constants for v in fed) else [],
            target.domain_of_kernels_in(part.nodes),
            {} if part.on_cpu else dict(target.options_for(graph, part.nodes)),
        )
        for part, fed, fetched in zip(graph.parts, feeds, fetches, strict=True)
    ]
    return models, values


def _ports(trace: Trace, graph: Draft, code: Code, values: Sequence[Value]) -> list[Port]:
    writes = dict(zip(graph.outputs, trace.writes, strict=False))
    left_to_cpu = [node for part in graph.parts if part.on_cpu for node in part.nodes]
    on_host = {*graph.constants.inputs, *(v for node in left_to_cpu for v in (*node.operands, *node.outputs))}
    ports = []
    for value in values:
        port = Port("temporary", value.name, value.dtype, code.registers(value.shape), value in on_host)
        if value in writes:
            port.slot, _, view = writes[value]
            port.kind = "update" if value in graph.in_place else "whole"
            if view is not None:
                port.kind, port.offset = "patch", code.registers([view.offset])[0]
                port.numbers = code.registers(view.strides)
        elif value in trace.inputs:
            port.slot, offset = trace.inputs[value]
            port.kind, port.offset = "read", code.registers([offset])[0]
            if value in graph.codes:
                port.kind, port.shape = "codes", code.registers(graph.codes[value])
        elif value.numbers is not None:
            port.kind, port.on_host, port.numbers = "numbers", True, code.registers(value.numbers)
            port.are_floats = [isinstance(hint(n), float) for n in value.numbers]
        elif graph.is_output(value):
            port.kind, port.on_host = "checks", True
        ports.append(port)
    for position, (room, *rows) in graph.grown.items():
        grown = ports[position]
        grown.kind, grown.partner = "grown", values.index(room)
        ports[grown.partner].kind, ports[grown.partner].numbers = "room", code.registers(rows)
    return ports
