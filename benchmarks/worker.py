"""One side of one workload, in a process of its own. It answers each line of JSON with another."""

import functools
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.jobs import Step
from benchmarks.sides import SIDES
from benchmarks.workloads import WORKLOADS, Scale

# A larger result is sampled evenly, or its copies would show in the peak memory.
_MOST_VALUES = 16384


def usage() -> dict[str, Any]:
    """Peak memory so far and, on the ort device or under torch.compile, its counters."""
    # getrusage would report the parent's peak if that is higher.
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    counts: dict[str, Any] = {"peak_bytes": peak_kib * 1024}
    if torch_ort := sys.modules.get("torch_ort"):
        stats = torch_ort.stats()
        counts |= {
            "runs": stats.runs,
            "sessions_created": stats.sessions_created,
            "fallbacks": dict(stats.fallbacks),
        }
    dynamo = sys.modules.get("torch._dynamo.utils")
    if dynamo and (frames := dynamo.counters["frames"])["total"]:
        counts["wholly_compiled"] = frames["ok"] == frames["total"] and not dynamo.counters["graph_break"]
    return counts


class Loop:
    """A step, and the batches to run it on. Its public methods are the requests that a worker answers."""

    def __init__(self, workload: str, side: str, batch: int, depth: int, threads: int) -> None:
        os.environ.update(SIDES[side].environment(WORKLOADS[workload]))
        torch.set_num_threads(threads)
        self._side = SIDES[side]
        self._job = WORKLOADS[workload].build(Scale(batch, depth))
        self._setup_seconds = 0.0

    @functools.cached_property
    def _step(self) -> Step:
        """Made at its first use, so that other workers have finished starting when it is timed."""
        start = time.perf_counter()
        step = self._side.make(self._job)
        self._setup_seconds = time.perf_counter() - start
        return step

    def warm_up(self, count: int) -> dict[str, Any]:
        """Runs the first steps, and returns the time and the result of each."""
        step, seconds, results = self._step, [], []
        for batch in map(self._job.batch_at, range(count)):
            start = time.perf_counter()
            result = step(*batch)
            seconds.append(time.perf_counter() - start)
            values = np.asarray(result).ravel()
            results.append(values[:: math.ceil(values.size / _MOST_VALUES)].tolist())
        return {"setup_seconds": self._setup_seconds, "seconds": seconds, "results": results}

    def run(self, first: int, count: int) -> float:
        """The mean time of `count` steps, from step `first` on."""
        step, batches = self._step, [self._job.batch_at(index) for index in range(first, first + count)]
        start = time.perf_counter()
        for batch in batches:
            step(*batch)
        return (time.perf_counter() - start) / count

    usage = staticmethod(usage)


def serve(make: Callable[..., Any]) -> None:
    """Makes an object from the JSON in the first argument, and calls its methods as requests come."""
    # Exporters and providers print, so replies go through a private copy of stdout.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        loop = make(**json.loads(sys.argv[1]))
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps({"value": getattr(loop, method)(*arguments)}), file=replies, flush=True)
    except Exception as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        sys.excepthook(type(error), error, error.__traceback__)
        print(json.dumps({"error": summary}), file=replies, flush=True)
        sys.exit(1)


if __name__ == "__main__":
    serve(Loop)
