"""Starts a worker, talks to it, and keeps it off the processor between requests."""

import contextlib
import json
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import Any


class WorkerError(Exception):
    """The worker raised, died or took too long."""


class Worker:
    def __init__(self, python: str, loop_arguments: dict[str, Any], log: Path, timeout: float) -> None:
        self._timeout = timeout
        with log.open("w") as stderr:
            # Its own group, so that a signal also reaches the compilers that it starts.
            self._process = subprocess.Popen(
                [python, "-m", "benchmarks.worker", json.dumps(loop_arguments)],
                cwd=Path(__file__).parents[1],
                env={"ORT_DISABLE_TELEMETRY": "1", **os.environ},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                process_group=0,
            )

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the worker's `Loop`."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # The reply, or the lack of one, says why.
            os.write(requests.fileno(), json.dumps([method, *arguments]).encode() + b"\n")
        if not select.select([replies], [], [], self._timeout)[0]:
            raise WorkerError(f"no answer in {self._timeout:g} s")
        line = replies.readline()
        if not line:
            status = self._process.wait()
            raise WorkerError(signal.strsignal(-status) if status < 0 else f"exit status {status}")
        # Thread pools spin for a while after their work, which would be charged to the next side.
        self._signal(signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["value"]

    def close(self) -> None:
        with self._process:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, number)
