"""The passes from a traced graph to the nodes of its sessions, and ways to watch them.

`TORCH_ORT_DUMP=trace,attention` prints a graph as traced and whenever a named pass changes it; `all` names
each. `TORCH_ORT_VERIFY=1` checks it after every change.
"""

import os
import sys
import warnings
from collections.abc import Callable, Sequence

from ..graph.verify import BrokenGraph, dump, verify
from ..passes.draft import Draft, Pass
from ..passes.expand import choose_kernels, expand
from ..passes.freeze import freeze
from ..passes.legalize import legalize
from ..passes.simplify import simplify
from ..passes.widen import widen
from ..patterns import REWRITES
from ..targets import Target

watchers: list[Callable[[str, Draft], None]] = []
"""Each is called with "trace" and a graph that is to run, then with the name of each pass once it has run."""


def passes_for(target: Target) -> list[Pass]:
    on_primitives = [freeze, *REWRITES, simplify, *target.first_passes(), widen, choose_kernels, expand]
    return [*on_primitives, simplify, legalize, *target.passes()]


def run_passes(graph: Draft, passes: Sequence[Pass]) -> None:
    dumped = os.environ.get("TORCH_ORT_DUMP", "").lower().replace(",", " ").split()
    verifies = os.environ.get("TORCH_ORT_VERIFY") == "1"
    if unknown := set(dumped).difference(names := ["all", "trace", *(step.__name__ for step in passes)]):
        warnings.warn(
            f"TORCH_ORT_DUMP has {sorted(unknown)}, but this target's passes are {names}", stacklevel=1
        )

    def report(name: str, has_changed: bool) -> None:
        if has_changed and (name in dumped or "all" in dumped):
            print(f"# after {name}\n{dump(graph)}\n", file=sys.stderr)
        if has_changed and verifies:
            try:
                verify(graph)
            except BrokenGraph as fault:
                raise BrokenGraph(f"after {name}: {fault}") from None
        for watcher in watchers:
            watcher(name, graph)

    report("trace", has_changed=True)
    for step in passes:
        edits = graph.edits
        step(graph)
        report(step.__name__, graph.edits != edits)


def make_standard(graph: Draft) -> None:
    """Leaves standard ONNX that ORT's CPU provider can run, for no target."""
    for step in (widen, expand, simplify, legalize):
        step(graph)
