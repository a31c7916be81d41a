"""Turns a recording into ONNX models, and says what C++ must bind to their inputs and outputs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _C
from ..graph import Node, Value
from ..graph.symbols import Code
from .constants import Constants, Frozen, epilogues, filter_nodes, fix_sizes, split_by_filters
from .depthwise import replace_depthwise
from .fences import fence_casts, fence_convolutions
from .filters import are_finite, fold_norms, hide_derived
from .fuse import fuse
from .layouts import keep_channels_first
from .legalize import legalize
from .policy import is_trusted
from .products import pack_the_smaller
from .stages import Stage, split_by_provider, split_updates
from .trace import Recording, Trace
from .winograd import replace_winograd


@dataclass
class Port:
    """An input or output of a model (csrc/dispatch/program.h). Its numbers are registers."""

    kind: str
    name: str
    dtype: torch.dtype
    shape: list[int]
    on_host: bool = False
    slot: int = -1
    offset: int = -1
    numbers: list[int] = field(default_factory=list)
    """The elements of a "numbers" port; the strides of a "patch"."""
    are_floats: list[bool] = field(default_factory=list)


@dataclass
class Model:
    onnx: bytes
    on_cpu: bool
    inputs: list[int]
    outputs: list[int]
    constants: list[int]


@dataclass
class Program:
    """Read by csrc/python/compiler.cpp."""

    code: Code
    ports: list[Port]
    models: list[Model]
    weights: list[int]
    """The slots that are worth making constants."""


def compile_program(
    recording: tuple[Any, ...], provider: _C.Provider, frozen: Frozen, fixed: bool
) -> Program:
    """The program that runs `recording` on `provider`, with the storages in `frozen` slots as constants."""
    from ..graph.proto import is_constant, model_proto, sources

    trace = Trace(Recording(*recording), own_kernels=provider.is_cpu, addressable=provider.has_host_memory)
    g, outputs = trace.g, trace.outputs()
    written = {write.slot for write in trace.writes}
    weights = {trace.inputs[value].slot for value in trace.weights()} - written
    constants = Constants(trace, frozen)
    nodes = legalize(g, g.nodes_for(outputs))
    if not are_finite(nodes, constants):
        constants = Constants(trace, {})
    in_place: set[Value] = set()
    if provider.is_cpu:
        stages, in_place = _stages_for_cpu(trace, nodes, constants, set(outputs))
    else:
        fix_sizes(nodes, everywhere=fixed)
        nodes = fold_norms(g, nodes, constants, outputs)
        stages = split_by_provider(nodes, functools.partial(is_trusted, provider))
    stages = [stage._replace(nodes=fence_casts(g, stage.nodes)) for stage in stages]

    feeds = [[v for v in sources(stage.nodes) if not is_constant(v)] for stage in stages]
    kept = {*outputs, *(value for values in feeds for value in values)}
    fetches = [[v for node in stage.nodes for v in node.outputs if v in kept] for stage in stages]
    # Writes come first, as C++ commits them in this order.
    values = list(dict.fromkeys([*outputs, *(v for values in (*feeds, *fetches) for v in values)]))
    position = {value: i for i, value in enumerate(values)}
    models = [
        Model(
            model_proto(stage.nodes, fetched, constants.inputs).SerializeToString(),
            stage.on_cpu,
            [position[v] for v in fed if v not in constants.inputs],
            [position[v] for v in fetched],
            [position[v] for v in fed if v in constants.inputs],
        )
        for stage, fed, fetched in zip(stages, feeds, fetches, strict=True)
    ]
    code = g.symbols.compile([])
    ports = _ports(trace, code, values, in_place, _on_cpu(stages) | constants.inputs)
    return Program(code, ports, models, sorted(weights))


def _stages_for_cpu(
    trace: Trace, nodes: list[Node], constants: Constants, outputs: set[Value]
) -> tuple[list[Stage], set[Value]]:
    """The CPU provider's sessions, and the values that are computed in place."""
    g = trace.g
    if constants.inputs:
        nodes = replace_winograd(g, keep_channels_first(g, nodes, outputs), constants, outputs)
        nodes = fold_norms(g, hide_derived(g, nodes, constants), constants, outputs)
    nodes = replace_depthwise(nodes, constants)
    nodes = pack_the_smaller(g, nodes, constants.inputs)
    nodes = fuse(g, nodes, outputs, {*filter_nodes(nodes, constants), *epilogues(nodes, constants)})
    stages, in_place = split_updates(nodes, trace)
    if constants.inputs:
        parts = [part for stage in stages for part in split_by_filters(stage, constants)]
        stages = [part._replace(nodes=fence_convolutions(g, part.nodes, constants)) for part in parts]
    return stages, in_place


def _on_cpu(stages: Sequence[Stage]) -> set[Value]:
    nodes: list[Node] = [node for stage in stages if stage.on_cpu for node in stage.nodes]
    return {value for node in nodes for value in (*node.operands, *node.outputs)}


def _ports(
    trace: Trace, code: Code, values: Sequence[Value], in_place: Collection[Value], on_host: Collection[Value]
) -> list[Port]:
    writes = {write.value: write for write in trace.writes}
    ports = []
    for value in values:
        port = Port("temporary", value.name, value.dtype, code.registers(value.shape), value in on_host)
        if value in writes:
            port.slot, _, view = writes[value]
            port.kind = "update" if value in in_place else "whole"
            if view is not None:
                port.kind, port.offset = "patch", code.registers([view.offset])[0]
                port.numbers = code.registers(view.strides)
        elif value in trace.inputs:
            port.slot, offset = trace.inputs[value]
            port.kind, port.offset = "read", code.registers([offset])[0]
        elif value.numbers is not None:
            port.kind, port.on_host, port.numbers = "numbers", True, code.registers(value.numbers)
            port.are_floats = [isinstance(getattr(n, "hint", n), float) for n in value.numbers]
        elif value is trace.failed:
            port.kind, port.on_host = "checks", True
        ports.append(port)
    return ports
