"""Measures the sides on one kind of weights, in alternating rounds."""

import contextlib
import dataclasses
import statistics
import sys
from pathlib import Path
from typing import Any

from benchmarks.comparison import Record, speed
from benchmarks.measure import BFLOAT16_TOLERANCE, TOLERANCE, agree
from benchmarks.process import Worker, WorkerError
from benchmarks.tokens.sides import GENAI_PRECISIONS, QUANTIZED, Task

# After these a compiled model has met each of its shapes, and has built its graphs.
WARM_UP_REPLIES = 4
_TIMEOUT = 1800


def measure(task: Task, weights: str, sides: list[str], rounds: int, out: Path) -> dict[str, Record]:
    """A record for each side; that of a peer that could not finish holds "error". `cpu` comes first."""
    entrants = {side: (side, weights) for side in sides if side != "genai" or weights in GENAI_PRECISIONS}
    if weights in QUANTIZED:
        entrants["baseline"] = "cpu", "float32"
    workers: dict[str, Worker] = {}
    replies: dict[str, list[Record]] = {name: [] for name in entrants}
    errors: dict[str, Record] = {}

    with contextlib.ExitStack() as stack:

        def launch(name: str, **arguments: Any) -> Worker:
            arguments["task"], log = dataclasses.asdict(task), out / "logs" / f"tokens.{weights}.{name}.log"
            worker = Worker(sys.executable, arguments, log, _TIMEOUT, module="benchmarks.tokens.worker")
            return stack.enter_context(contextlib.closing(worker))

        for name, (side, kind) in entrants.items():
            worker = launch(name, side=side, weights=kind, exports=str(out.resolve() / "genai"))
            try:
                replies[name] += [
                    worker.call("reply") for _ in range(WARM_UP_REPLIES if "ort" in side else 1)
                ]
                workers[name] = worker
            except WorkerError as error:
                if side != "genai":
                    raise WorkerError(f"{name}, {weights}: {error}") from None
                errors[name] = {"error": str(error)}
        reader, reads = launch("memory"), []
        for number in range(rounds):
            reads.append(reader.call("read"))
            for name in reversed(workers) if number % 2 else workers:
                replies[name].append(workers[name].call("reply"))
        usages = {name: worker.call("usage") for name, worker in workers.items() if name != "baseline"}

    baseline = [reply["token_seconds"] for reply in replies.get("baseline", replies["cpu"])[-rounds:]]
    return {
        name: _record(replies[name], baseline, reads)
        | {"usage": usage, "agrees": _agrees(replies[name], replies["cpu"][0], weights)}
        for name, usage in usages.items()
    } | errors


def _record(replies: list[Record], baseline: list[float], reads: list[float]) -> Record:
    timed = replies[-len(reads) :]
    seconds = [reply["token_seconds"] for reply in timed]
    return {
        "first_reply_seconds": replies[0]["seconds"],
        "first_token_seconds": statistics.median(reply["first_token_seconds"] for reply in timed),
        "token_seconds": statistics.median(seconds),
        "read_seconds": statistics.median(reads),
        "speed": speed(baseline, seconds),
        "reads": speed(seconds, reads),
    }


def _agrees(replies: list[Record], expected: Record, weights: str) -> bool | None:
    """Only in float32 are tokens compared: in fewer bits, rounding decides between close ones."""
    if weights == "float32":
        return all(reply["tokens"] == expected["tokens"] for reply in replies)
    if replies[0]["logits"] is None:
        return None
    tolerance = TOLERANCE if weights in QUANTIZED else BFLOAT16_TOLERANCE
    return all(agree([reply["logits"]], [expected["logits"]], tolerance) for reply in replies)
