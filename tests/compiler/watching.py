"""Runs a function through the compiler, checks its values, and shows the graph that each pass left."""

import contextlib
import math
from collections import Counter
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_ort
from torch_ort.compiler import pipeline
from torch_ort.testing import stage

SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 3e38, 1e-42]


class Snapshot(NamedTuple):
    name: str
    ops: Counter
    dtypes: dict
    """By op, the dtypes of the first results."""
    parts: list
    in_place: int
    constants: int
    primitives: int


class Passes(list):
    def after(self, name):
        """The graph after the last pass of that name."""
        return [snapshot for snapshot in self if snapshot.name == name][-1]

    def before(self, name):
        return self[max(i for i, snapshot in enumerate(self) if snapshot.name == name) - 1]

    def change(self, name):
        """How many nodes of each op the pass added, or removed."""
        before, after = self.before(name).ops, self.after(name).ops
        return {op: after[op] - before[op] for op in before + after if after[op] != before[op]}


@contextlib.contextmanager
def watched():
    """Gives a list of snapshots, which holds those of the last graph that the block compiled."""
    passes = Passes()

    def watch(name, graph):
        if name == "trace":
            passes.clear()
        dtypes = {op: {node.outputs[0].dtype for node in graph.each(op)} for op in graph.ops}
        parts = [(Counter(node.op for node in part.nodes), part.on_cpu) for part in graph.parts]
        ops = Counter(node.op for node in graph.nodes)
        primitives = sum(bool(node.primitive) for node in graph.nodes)
        passes.append(
            Snapshot(name, ops, dtypes, parts, len(graph.in_place), len(graph.constants.inputs), primitives)
        )

    pipeline.watchers.append(watch)
    try:
        yield passes
    finally:
        pipeline.watchers.remove(watch)


def fresh_device(provider="CPUExecutionProvider", **options):
    """A device with nothing compiled yet."""
    torch_ort.clear_training_ep_instances()
    torch_ort.set_device(1, provider, options)
    return torch_ort.device(1)


def on_test_provider():
    torch_ort.register_provider_library("TestExecutionProvider", torch_ort.testing.provider_library_path())
    return fresh_device("TestExecutionProvider", quiet="1")


def compiled(function, *args, at="fused", device=None, like_cpu=True, **tolerance):
    """The passes that `function` went through. It must give what it does op by op, zeros and NaN exactly."""
    device = device or fresh_device()

    def run(where, name=None):
        moved = tree_map_only(torch.Tensor, lambda x: x.to(where, copy=True), args)
        with torch_ort.strict(), torch_ort.capture() as graphs, stage(name or "alone"):
            results = tree_leaves(function(*moved))
        assert name != at or len(graphs) == 1, "a graph that fails is run again op by op"
        return [result.detach().cpu() for result in results]

    cold = run(device, "alone")
    with watched() as passes:
        warm = run(device, at)
    torch.testing.assert_close(warm, cold, equal_nan=True, **tolerance)
    assert all(torch.equal(a == 0, b == 0) for a, b in zip(warm, cold, strict=True))
    if like_cpu:
        torch.testing.assert_close(warm, run("cpu"), equal_nan=True, **tolerance)
    return passes
