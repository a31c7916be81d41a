"""Starts a worker, talks to it, and keeps it off the processor between requests."""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any


class WorkerError(Exception):
    """The worker raised, died or took too long."""


class WorkerTimeout(WorkerError):
    """The worker took too long."""


class Worker:
    def __init__(
        self,
        python: str,
        loop_arguments: dict[str, Any],
        log: Path,
        timeout: float,
        module: str = "benchmarks.worker",
    ) -> None:
        self._timeout = timeout
        self._allowance = self._seconds_left = math.inf
        # Empty, so that nothing that an earlier process compiled is found. Inductor keeps its precompiled
        # headers in the temporary folder, whatever its cache is.
        self._scratch = tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True)
        caches = dict.fromkeys(["TMPDIR", "TORCHINDUCTOR_CACHE_DIR"], self._scratch.name)
        with log.open("w") as stderr:
            # Its own group, so that a signal also reaches the compilers that it starts.
            self._process = subprocess.Popen(
                [python, "-m", module, json.dumps(loop_arguments)],
                cwd=Path(__file__).parents[1],
                env={"ORT_DISABLE_TELEMETRY": "1", **os.environ, **caches},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                process_group=0,
            )

    def allow(self, seconds: float) -> None:
        """Limits the time that all later calls take together."""
        self._allowance = self._seconds_left = seconds

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the worker's `Loop`."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # The reply, or the lack of one, says why.
            os.write(requests.fileno(), json.dumps([method, *arguments]).encode() + b"\n")
        self._wait_for(replies.fileno())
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
        with self._scratch, self._process:
            self._signal(signal.SIGKILL)

    def _wait_for(self, replies: int) -> None:
        start = time.monotonic()
        if not select.select([replies], [], [], max(0, min(self._timeout, self._seconds_left)))[0]:
            if self._seconds_left < self._timeout:
                raise WorkerTimeout(f"not finished in {self._allowance:g} s")
            raise WorkerTimeout(f"no answer in {self._timeout:g} s")
        self._seconds_left -= time.monotonic() - start

    def _signal(self, number: int) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, number)
