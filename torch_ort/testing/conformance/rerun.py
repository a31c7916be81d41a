"""Running a recorded graph again, on the provider and on ORT's CPU provider, and comparing the two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import torch_ort
from torch_ort import _C
from torch_ort.graph.messages import ModelProto, TensorProto
from torch_ort.targets import target_of

from .case import Accuracy, Tolerance
from .compare import Strictness, Zeros, same_bits, value_mismatch
from .journal import Graph, Value
from .precision import TRIALS, Leeway, jittered

# Some faults need a session that has run before.
RUNS = 2
IN_REFERENCE = "on the CPU provider"


@dataclass(frozen=True)
class Standard:
    """What the case was held to."""

    tolerance: Tolerance = field(default_factory=Tolerance)
    accuracy: Accuracy = field(default_factory=Accuracy)
    zeros: Zeros | None = None
    """Only a case of special values has these two."""
    may_overflow: bool = False
    against_torch: bool = False
    """Whether PyTorch's results decide, as ORT's CPU provider was wrong too."""


class _NoReference(Exception):
    """ORT's CPU provider cannot run the graph."""


class Verdict(NamedTuple):
    differences: list[str]
    is_declined: bool = False
    """Whether the provider took nodes of the graph when it was recorded, and now takes none."""
    doubt: str | None = None
    """Why the graph could not be judged."""


def verdict(graph: Graph, standard: Standard, announce: Callable[[str], None] = lambda _: None) -> Verdict:
    """What the provider of `ort:0` gets wrong. `announce` is told where a crash would be."""
    try:
        return _verdict(graph, standard, announce)
    except _NoReference as error:
        return Verdict([], doubt=f"the CPU provider raises: {error}")


def _verdict(graph: Graph, standard: Standard, announce: Callable[[str], None]) -> Verdict:
    reference = _Reference(graph, standard)
    provider = _C.provider_of(0) if graph.on_provider else _C.cpu_provider()
    runs = []
    try:
        announce("at creation")
        session = _session(graph, provider)
        announce("in the run")
        for _ in range(RUNS if graph.has_run else 0):
            runs.append(_run(graph, session, torch_ort.device() if graph.on_provider else None))
    except RuntimeError as error:
        announce(IN_REFERENCE)
        # An invalid graph is not the provider's fault.
        reference.require()
        return Verdict([f"raises: {str(error).strip()}"])
    announce(IN_REFERENCE)
    for number, values in enumerate(runs):
        if found := list(reference.differences(values)):
            return Verdict([f"in its second run, {text}" for text in found] if number else found)
    return Verdict([], is_declined=bool(graph.provider_nodes) and not session.provider_nodes)


class _Reference:
    def __init__(self, graph: Graph, standard: Standard) -> None:
        self._graph = replace(graph, optimizers=[], in_place={})
        self._updated = set(graph.in_place.values())
        self._standard = standard

    def require(self) -> dict[str, Tensor]:
        try:
            return self._outputs
        except RuntimeError as error:
            raise _NoReference(str(error).strip()) from None

    def differences(self, values: dict[str, Tensor]) -> Iterator[str]:
        graph, standard = self._graph, self._standard
        for name, value in graph.inputs.items():
            if name not in self._updated and not same_bits(values[name], value.tensor()):
                yield f"input {name} was overwritten: {value_mismatch(values[name], value.tensor(), None)}"
        operands = [value.tensor() for value in (*graph.inputs.values(), *graph.constants.values())]
        for name in graph.outputs:
            by_torch = [graph.torch_outputs[name].tensor()] if name in graph.torch_outputs else []
            got, want = values[name], self.require()[name]
            if standard.against_torch and by_torch:
                want = by_torch[0]
            if (got.dtype, got.shape) != (want.dtype, want.shape):
                yield f"output {name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
                continue
            special = Strictness(standard.zeros, list, standard.may_overflow) if standard.zeros else None
            leeway = Leeway(standard.accuracy, operands, partial(self._trials_of, name))
            truth = partial(self._truth, name)
            found = [
                value_mismatch(got, w, standard.tolerance, truth, special, leeway) for w in (want, *by_torch)
            ]
            # Where ORT's CPU provider and PyTorch differ, either is right.
            if all(found):
                yield f"output {name}: {found[0]}"

    @cached_property
    def _outputs(self) -> dict[str, Tensor]:
        return _on_cpu(self._graph)

    def _truth(self, name: str) -> Tensor | None:
        return None if self._standard.against_torch else self._in_double_precision.get(name)

    @cached_property
    def _in_double_precision(self) -> dict[str, Tensor]:
        try:
            return _on_cpu(_widened(self._graph))
        except RuntimeError:  # Not every node has such a kernel. The plain tolerance then decides.
            return {}

    def _trials_of(self, name: str) -> list[Tensor]:
        return [trial[name] for trial in self._trials]

    @cached_property
    def _trials(self) -> list[dict[str, Tensor]]:
        precision = self._standard.accuracy.dtype
        assert precision is not None
        graphs = (
            _changed(self._graph, partial(jittered, precision=precision, trial=n)) for n in range(TRIALS)
        )
        try:
            return [_on_cpu(graph) for graph in graphs]
        except RuntimeError:
            return []


def _session(graph: Graph, provider: _C.Provider) -> _C.Session:
    target_of(provider)  # It sets up the provider as for the run that was recorded.
    constants = {name: value.data or b"" for name, value in graph.constants.items()}
    settings: dict[str, Any] = {
        name: getattr(graph, name) for name in ("optimizers", "kernel_domain", "deterministic", "options")
    }
    return _C.Session(provider, graph.model, counted=False, constants=constants, **settings)


def _run(graph: Graph, session: _C.Session, device: torch.device | None) -> dict[str, Tensor]:
    """The inputs and outputs after a run, for which each lay where it did when it was recorded."""

    def placed(value: Value) -> Tensor:
        return value.tensor() if value.on_host or device is None else value.tensor().to(device)

    feeds = {name: placed(value) for name, value in graph.inputs.items()}
    fetches: dict[str, Tensor | None] = dict.fromkeys(graph.outputs)
    for name, value in graph.outputs.items():
        if name in graph.in_place:
            fetches[name] = feeds[graph.in_place[name]]
        elif value is not None and device is not None:
            fetches[name] = placed(_stale(value))
    outputs = dict(zip(fetches, session.run(feeds, fetches), strict=True))
    return {name: tensor.cpu() for name, tensor in (feeds | outputs).items()}


def _stale(value: Value) -> Value:
    """Contents that show if an output is left unwritten."""
    return value._replace(data=b"\x71" * value._replace(data=None).tensor().nbytes)


def _on_cpu(graph: Graph) -> dict[str, Tensor]:
    session = _session(graph, _C.cpu_provider())
    return _run(graph, session, None) if graph.has_run else {}


def _changed(graph: Graph, change: Callable[[Tensor], Tensor]) -> Graph:
    def changed(values: dict[str, Value]) -> dict[str, Value]:
        tensors = {name: change(value.tensor()) for name, value in values.items()}
        return {
            name: values[name].holding(t)._replace(dtype=str(t.dtype).removeprefix("torch."))
            for name, t in tensors.items()
        }

    return replace(graph, inputs=changed(graph.inputs), constants=changed(graph.constants))


def _widened(graph: Graph) -> Graph:
    """The graph with float64 in place of float32."""
    model = ModelProto.FromString(graph.model)
    body, attributes = model.graph, [a for node in model.graph.node for a in node.attribute]
    for info in (*body.input, *body.output, *body.value_info):
        if info.type.tensor_type.elem_type == TensorProto.FLOAT:
            info.type.tensor_type.elem_type = TensorProto.DOUBLE
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    for tensor in (*body.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT:
            tensor.data_type = TensorProto.DOUBLE
            if tensor.raw_data:
                tensor.raw_data = np.frombuffer(tensor.raw_data, np.float32).astype(np.float64).tobytes()
    wide = _changed(graph, lambda tensor: tensor.double() if tensor.dtype == torch.float32 else tensor)
    return replace(wide, model=model.SerializeToString())
