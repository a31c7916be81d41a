"""Running tasks in worker processes, so that a crash or a hang costs one task and not the run.

Workers are forked, which spares each the seconds that PyTorch's databases take to import. The calling process
must therefore never have used the device, or run a backward pass.
"""

import faulthandler
import gc
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import groupby
from multiprocessing.connection import Connection, wait
from typing import Any, ClassVar

from . import judge
from .case import CPU_PROVIDER, Settings, Task, UsageError
from .oracle import headline
from .results import Failure, Result, Status, versions
from .tables import excuse, left_out_reason

LOG_LINES = 30
EXIT_SECONDS = 10
START_SECONDS = 120


class WorkerLost(Exception):
    """The worker died, or was stopped for taking too long."""


class Progress:
    """The case that a worker is on. It lies in shared memory, as a message for each would wake the parent."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1024)

    def announce(self, case: str, stage: str) -> None:
        text = f"{stage}\0{case}".encode()[: len(self._memory) - 9]
        self._memory[: 9 + len(text)] = time.monotonic_ns().to_bytes(8) + text + b"\0"

    @property
    def seconds(self) -> float:
        return (time.monotonic_ns() - int.from_bytes(self._memory[:8])) / 1e9

    def failure(self, message: str, detail: str) -> Failure:
        stage, case, _ = self._memory[8:].decode(errors="replace").split("\0", 2)
        return Failure(Status.CRASHED, case, "", message, detail, stage=stage or None)


class Worker:
    # A worker sees its parent close a connection only if no other worker has inherited it.
    _connections: ClassVar[set[Connection]] = set()

    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        self._settings = settings
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self.connection, theirs = multiprocessing.Pipe()
        self._connections.add(self.connection)
        self.progress = Progress()
        self.progress.announce("starting", "")
        sys.stdout.flush()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(tasks, theirs), daemon=True
        )
        self._process.start()
        theirs.close()
        try:
            problem, self.versions = self.reply(max(settings.timeout, START_SECONDS))
        except WorkerLost as lost:
            problem = f"{lost}\n{self.log()}"
        if problem:
            self.close()
            raise UsageError(f"Cannot start {settings.provider}: {problem}")

    def send(self, *request: Any) -> None:
        self._log.truncate(0)
        self.progress.announce("making samples", "")
        with suppress(OSError):  # `reply` tells how it died.
            self.connection.send(request)

    @property
    def is_due(self) -> bool:
        """Whether `reply` would not wait."""
        return self.connection.poll() or self.progress.seconds > self._settings.timeout

    def reply(self, timeout: float | None = None) -> Any:
        timeout = timeout or self._settings.timeout
        while not self.connection.poll(max(timeout - self.progress.seconds, 0)):
            if self.progress.seconds > timeout:
                assert self._process.pid is not None
                os.kill(self._process.pid, signal.SIGABRT)  # faulthandler then logs where it was stuck.
                self._process.join(EXIT_SECONDS)
                raise WorkerLost(f"no answer in {timeout:g} s")
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None

    def log(self) -> str:
        self._log.seek(0)
        text = self._log.read().partition("\nExtension modules:")[0]
        before, marker, stack = text.partition("Fatal Python error")
        lines = before.splitlines()[-LOG_LINES:] + (marker + stack).splitlines()[:LOG_LINES]
        return "\n".join(lines).strip()

    def close(self) -> None:
        self._connections.discard(self.connection)
        self.connection.close()
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()
        self._log.close()

    def _death(self) -> WorkerLost:
        self._process.join(EXIT_SECONDS)
        code = self._process.exitcode or 0
        return WorkerLost(f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}")

    def _serve(self, tasks: Sequence[Task], connection: Connection) -> None:
        for inherited in self._connections:
            inherited.close()
        self._isolate()
        settings = self._settings
        try:
            judge.bind(settings)
        except Exception as error:
            connection.send((str(error), None))
            return
        try:
            connection.send((None, versions()))
            while True:
                index, *crash = connection.recv()
                if crash:
                    connection.send(judge.save_crash(tasks[index], crash[0], settings, run=crash[1]))
                else:
                    connection.send(_judge(tasks[index], settings, self.progress))
        except (EOFError, ConnectionError):
            return

    def _isolate(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.freeze()  # Lowering makes many objects, and each full collection would walk PyTorch's databases.
        gc.set_threshold(20_000)
        warnings.simplefilter("ignore")
        faulthandler.enable(self._log)
        if not self._settings.verbose:
            for stream in 1, 2:
                os.dup2(self._log.fileno(), stream)


def _judge(task: Task, settings: Settings, progress: Progress) -> Result:
    try:
        return judge.Judge(task, settings, progress.announce).run()
    except Exception as error:
        failure = Failure(Status.ERROR, "the check itself", "", headline(error), traceback.format_exc())
        return Result(task.entry, task.suite, task.dtype, Status.ERROR, failures=[failure])


def run(tasks: Sequence[Task], settings: Settings) -> Iterator[Result]:
    """Results in the order that they come. Neighbouring tasks of one entry and dtype go to one worker."""
    compared = []
    for index, task in enumerate(tasks):
        if reason := left_out_reason(task.entry, task.suite):
            yield Result(task.entry, task.suite, task.dtype, reason=reason)
        else:
            compared.append(index)
    waiting = deque(
        deque(group) for _, group in groupby(compared, lambda i: (tasks[i].entry, tasks[i].dtype))
    )
    busy: dict[Worker, deque[int]] = {}

    def assign(worker: Worker) -> None:
        busy[worker] = waiting.popleft()
        worker.send(busy[worker][0])

    try:
        while waiting or busy:
            while waiting and len(busy) < settings.jobs:
                assign(Worker(tasks, settings))
            wait([worker.connection for worker in busy], timeout=1)
            for worker in [worker for worker in busy if worker.is_due]:
                result = _collect(worker, tasks[busy[worker].popleft()], settings)
                if rest := busy.pop(worker):
                    waiting.appendleft(rest)
                if waiting and result.status != Status.CRASHED:
                    assign(worker)
                else:
                    worker.close()
                excuse(result)
                yield result
    finally:
        for worker in busy:
            worker.close()


def _collect(worker: Worker, task: Task, settings: Settings) -> Result:
    try:
        result: Result = worker.reply()
    except WorkerLost as lost:
        failure = _save_crash(task, worker.progress.failure(str(lost), worker.log()), settings)
        return Result(task.entry, task.suite, task.dtype, Status.CRASHED, failures=[failure])
    return result


def _save_crash(task: Task, failure: Failure, settings: Settings) -> Failure:
    """The graphs died with the worker. The CPU provider makes them again, unless it is what crashed."""
    on_cpu = replace(settings, provider=CPU_PROVIDER, library=None, options={})
    with closing(Worker([task], on_cpu)) as worker, suppress(WorkerLost):
        worker.send(0, failure, settings.provider != CPU_PROVIDER)
        failure = worker.reply()
    return failure
