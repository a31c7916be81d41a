"""Why a loop is slow: what forced each flush, what was fused, and what was built."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from .capture import CapturedGraph, capture
from .statistics import stats


@dataclass
class Explanation:
    graphs: list[CapturedGraph]
    fallbacks: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        flushes = [list(graphs) for _, graphs in itertools.groupby(self.graphs, lambda graph: graph.flush)]
        rows = Counter(map(_row, flushes))
        header = ("times", "flushed by", "ops", "ran as", "built", "commonest ops")
        table = [header, *((str(times), *row) for row, times in rows.items())]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        lines += [f"fell back to the CPU {times} times: {op}" for op, times in self.fallbacks.most_common()]
        return "\n".join(lines)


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


@contextlib.contextmanager
def explain() -> Iterator[Explanation]:
    """Watches a block. Print the result afterwards for a table with a row for each kind of flush."""
    before = stats().fallbacks
    with capture(whole=False) as graphs:
        yield (explanation := Explanation(graphs))
    explanation.fallbacks = stats().fallbacks - before
