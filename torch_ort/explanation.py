"""Why a loop is slow: the lines that lose time, and what each flush ran."""

import contextlib
import itertools
import linecache
import os
import site
import sysconfig
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch

from . import _C
from .capture import CapturedGraph, capture
from .costs import Cause, Charge, charges
from .statistics import stats

_MOST_ROWS = 12
_READ = "Keep the value on the device, and read it once, after the step or every few steps."
_READ_BY_LIBRARY = "The library reads a value here. Look for a setting that makes it log or check less often."
_ADVICE = {
    "item": _READ,
    "copy to the host": _READ,
    "data_ptr": "Take the pointer once, outside the loop: each call runs the queue.",
    "immediate mode": "Leave immediate mode, which is for finding errors.",
    "memory shared through DLPack": "Compute on a clone: ops on a shared tensor cannot wait to be fused.",
    "queue full": "Call torch.ort.synchronize() where each step ends, so that the same ops recur.",
    Cause.FALLBACK: "Use another op or dtype, move it out of the loop, or add it with torch_ort.define_op.",
    Cause.CHANGING_OPS: (
        "Run the same ops at each step. Choose with torch.where or a mask, and keep arguments such as dim "
        "and eps fixed. Sizes and scalars may vary. An optimizer's ops change if some gradients are None."
    ),
    Cause.REBUILD: "The same ops came with other sizes or layouts. If it goes on, pad to a few sizes.",
}


@dataclass(frozen=True)
class Cost:
    """Time that one line loses for one cause."""

    milliseconds: float
    count: int
    """The flushes, fallbacks or builds that it is spread over."""
    cause: Cause
    detail: str
    """The reason of a flush, or the op that fell back."""
    file: str
    line: int
    within: str
    """If the line calls a library, the file and line in that."""

    @property
    def advice(self) -> str:
        """Empty for what any loop needs: warming up, and the flushes of an optimizer or `synchronize`."""
        advice = _ADVICE.get(self.detail if self.cause is Cause.FLUSH else self.cause, "")
        return _READ_BY_LIBRARY if advice is _READ and self.within else advice

    def __str__(self) -> str:
        what = f"{self.cause}: {self.detail}" if self.detail else self.cause
        where = f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}" if self.file else "no line"
        head = f"{self.milliseconds:8.1f} ms  {where}  {what}, {self.count} times"
        source = linecache.getline(self.file, self.line).strip()
        rest = [
            source,
            self.within and f"in {self.within}",
            *textwrap.wrap(self.advice, 96, initial_indent="-> ", subsequent_indent="   "),
        ]
        return "\n".join([head, *(" " * 13 + text for text in rest if text)]) if self.advice else head


@dataclass
class Explanation:
    graphs: list[CapturedGraph]
    fallbacks: Counter[str] = field(default_factory=Counter)
    costs: list[Cost] = field(default_factory=list)
    """The largest first."""
    milliseconds: float = 0
    """The time of the whole block, watching included."""

    def __str__(self) -> str:
        avoidable = [cost for cost in self.costs if cost.advice]
        lines = [f"Of {self.milliseconds:.1f} ms, these lines lost {_total(avoidable):.1f} ms:"]
        lines += map(str, avoidable[:_MOST_ROWS])
        if rest := avoidable[_MOST_ROWS:]:
            lines.append(f"{_total(rest):8.1f} ms  in {len(rest)} smaller costs")
        if needed := [cost for cost in self.costs if not cost.advice]:
            lines += [
                "",
                "These need no change, if they come once, or once a step:",
                *map(str, needed[:_MOST_ROWS]),
            ]
        return "\n".join([*lines, "", *_table_of_flushes(self.graphs)])


def _total(costs: Sequence[Cost]) -> float:
    return sum(cost.milliseconds for cost in costs)


def _table_of_flushes(graphs: Sequence[CapturedGraph]) -> list[str]:
    rows = Counter(_row(list(own)) for _, own in itertools.groupby(graphs, lambda graph: graph.flush))
    shown = dict(rows.most_common(_MOST_ROWS))
    header = ("times", "flushed by", "ops", "ran as", "built", "commonest ops")
    table = [header, *((str(times), *row) for row, times in rows.items() if row in shown)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return lines + [f"and {len(rows) - len(shown)} rarer kinds of flush"] * (len(rows) > len(shown))


def _row(graphs: list[CapturedGraph]) -> tuple[str, ...]:
    ops = Counter(op.partition("::")[2] for graph in graphs for op in graph.ops)
    first = graphs[0]
    how = "op by op"
    if len(first.ops) > 1 and len(graphs) == 1:
        nodes = (first.provider_nodes + first.cpu_nodes).total()
        how = f"one graph of {nodes} nodes" + (", weights frozen" if first.frozen else "")
    elif fused := [graph for graph in graphs if len(graph.ops) > 1]:
        alone = len(graphs) - len(fused)
        how = f"{len(fused)} pieces" + (f", and {alone} ops alone" if alone else "")
    commonest = ", ".join(f"{op} x{times}" for op, times in ops.most_common(3))
    return first.reason, str(ops.total()), how, str(sum(graph.built for graph in graphs)), commonest


def _costs_since(first: int) -> list[Cost]:
    places = {number: place for place, number in _C.places().items()}

    def cost(charge: Charge, milliseconds: float, count: int) -> Cost:
        users, library = places.get(charge.line, (("", 0), ("", 0)))
        within = f"{library[0].rpartition('-packages/')[2]}:{library[1]}" if users[0] and library[0] else ""
        return Cost(
            milliseconds, count, charge.cause, charge.detail, *(users if users[0] else library), within
        )

    costs = [cost(charge, *totals) for charge, totals in charges(_C.spans(), first).items()]
    return sorted(costs, key=lambda cost: -cost.milliseconds)


def _watch() -> None:
    hidden = [*torch.__path__, os.path.dirname(__file__)]
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    _C.watch_spans(
        [*(path + os.sep for path in hidden), contextlib.__file__, "<frozen ", "<eval_with_key>"],
        [path + os.sep for path in (*libraries, sysconfig.get_path("stdlib"))],
    )


@contextlib.contextmanager
def explain() -> Iterator[Explanation]:
    """Watches a block. Print the result afterwards for the lines that lose most time, and what to change."""
    before = stats().fallbacks
    _watch()
    first, start, explanation = len(_C.spans()), time.perf_counter(), Explanation([])
    try:
        with capture(whole=False) as explanation.graphs:
            yield explanation
    finally:  # Ctrl-C is one way to end a loop.
        explanation.milliseconds = 1000 * (time.perf_counter() - start)
        explanation.costs = _costs_since(first)
        _C.unwatch_spans()
        explanation.fallbacks = Counter(_C.stats()["fallbacks"]) - before
