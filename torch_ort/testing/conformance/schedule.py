"""Which cases are fused and frozen. Every case runs alone, but each later stage costs it a new session."""

import zlib
from collections.abc import Iterator, Sequence

from .case import FROZEN, FUSED, Task
from .stages import Run

# Our kernels, and most of ORT's optimizers, act on no other dtype.
MAIN_DTYPE = "float32"
# These vary the samples of `forward`, which takes each of them through every stage.
VARIATIONS = ("noncontiguous", "out", "inplace", "special")
# An entry's later samples mostly differ in their options.
FIRST_SAMPLES = 4


def every_run(storages: Sequence[int]) -> Iterator[tuple[int, Run]]:
    """Each way in which `later_runs` may run each case."""
    for position, count in enumerate(storages):
        yield position, Run(FUSED)
        for variable in (None, *range(count if count > 1 else 0)):
            yield position, Run(FROZEN, variable)


def later_runs(task: Task, sample: int, storages: Sequence[int]) -> Iterator[tuple[int, Run]]:
    """Positions of cases and how to run them, for a sample whose cases have these many storages each."""
    is_first, is_main = sample < FIRST_SAMPLES, task.dtype == MAIN_DTYPE
    if task.suite in VARIATIONS and not (is_first or is_main):
        return
    everything = is_first and is_main
    # Suites and dtypes begin at different turns, so an entry with one sample is still run in every way.
    turn = sample + zlib.crc32(f"{task.suite} {task.dtype}".encode())
    round_ = turn if everything else turn // max(len(storages), 1)
    for position, count in enumerate(storages):
        if everything or position == turn % len(storages):
            yield position, Run(FUSED)
        if everything or position == (turn + 1) % len(storages):
            ways = [Run(FROZEN)]
            if count > 1:
                ways.append(Run(FROZEN, variable=(round_ if everything else round_ // 2) % count))
            for run in ways if everything else [ways[round_ % len(ways)]]:
                yield position, run
