"""Turns a recording into ONNX models, and says what C++ must bind to their inputs and outputs."""

from __future__ import annotations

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


def compile_plan(recording: Recording, provider: _C.Provider, frozen: Frozen, sizes: int) -> Plan:
    """The plan that runs `recording` on `provider`, with the storages in `frozen` slots as constants."""
    target = target_of(provider)
    trace = Trace(recording, target.is_addressable)
    weights = {trace.inputs[value].slot for value in trace.weights()} if target.gains_by_constants else set()
    weights -= {write.slot for write in trace.writes}
    graph = Draft(trace.g, trace.outputs(), trace.inputs, trace.whole_writes())
    graph.provider, graph.take = provider, target.take
    graph.frozen, graph.sizes = frozen, Sizes(sizes)
    run_passes(graph, passes_for(target))
    models, values = _models(graph, target)
    code = trace.g.symbols.compile([])
    return Plan(
        code, _ports(trace, graph, code, values), models, sorted(weights), target.may_need_fixed_sizes
    )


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
            model_proto(part.nodes, fetched, constants).SerializeToString(),
            part.on_cpu,
            [position[v] for v in fed if v not in constants],
            [position[v] for v in fetched],
            [position[v] for v in fed if v in constants],
            # They pay with constant weights, and otherwise only cost time.
            list(target.optimizers) if any(v in constants for v in fed) else [],
            target.kernel_domain if any(node.domain == target.kernel_domain for node in part.nodes) else "",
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
