"""One side with one kind of weights, or the reads that set the limit, in a process of its own."""

import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from benchmarks.tokens import sides
from benchmarks.worker import serve, usage


class Speaker:
    def __init__(self, task: dict[str, Any], side: str, weights: str, exports: str) -> None:
        self._task = sides.Task(**task)
        torch.set_num_threads(self._task.threads)
        if side == "genai":
            folder = Path(exports) / f"{Path(self._task.model).name}.{weights}"
            self._reply = sides.with_genai(self._task, weights, folder)
        else:
            self._reply = sides.with_transformers(self._task, weights, side)

    def reply(self) -> dict[str, Any]:
        prompts, times = self._task.prompts(), [time.perf_counter()]
        tokens, logits = self._reply(prompts, lambda: times.append(time.perf_counter()))
        first, *later = (end - start for start, end in pairwise(times))
        return {
            "seconds": time.perf_counter() - times[0],
            "first_token_seconds": first,
            "token_seconds": statistics.median(later),
            "tokens": tokens.flatten().tolist(),
            "logits": None if logits is None else logits[0, 100::16].tolist(),
        }

    usage = staticmethod(usage)


class Reader:
    """Holds as many float32 numbers as the model has weights."""

    def __init__(self, task: dict[str, Any]) -> None:
        torch.set_num_threads(task["threads"])
        self._weights = torch.ones(sides.load(sides.Task(**task), "float32").num_parameters())

    def read(self) -> float:
        """The time of one pass over them, by the faster of two of PyTorch's kernels."""

        def seconds(kernel: Any) -> float:
            start = time.perf_counter()
            kernel(self._weights)
            return time.perf_counter() - start

        kernels = torch.sum, lambda x: x.dot(x)
        return min(statistics.median(seconds(kernel) for _ in range(7)) for kernel in kernels)


if __name__ == "__main__":
    serve(lambda **arguments: (Speaker if "side" in arguments else Reader)(**arguments))
