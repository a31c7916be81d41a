"""Running tasks in a worker process, so that a crash or a hang costs one task and not the run.

Workers are forked, which spares each the seconds that PyTorch's databases take to import. The calling process
must therefore never have used the device, or run a backward pass.
"""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

from . import judge
from .case import CPU_PROVIDER, Settings, Task, UsageError
from .oracle import headline
from .results import FAILED, Failure, Result, Status
from .tables import known_reason, left_out_reason

LOG_LINES = 30
EXIT_SECONDS = 10
START_SECONDS = 120


class WorkerLost(Exception):
    """The worker died, or was stopped for taking too long."""


class Worker:
    def __init__(self, tasks: Sequence[Task], settings: Settings) -> None:
        self._settings = settings
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._connection, theirs = multiprocessing.Pipe()
        self.case = "making samples", ""
        sys.stdout.flush()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(tasks, theirs), daemon=True
        )
        self._process.start()
        theirs.close()
        try:
            problem = self._reply(max(settings.timeout, START_SECONDS))
        except WorkerLost as lost:
            problem = f"{lost}\n{self.log()}"
        if problem:
            self.close()
            raise UsageError(f"Cannot start {settings.provider}: {problem}")

    def ask(self, *request: Any) -> Any:
        self._log.truncate(0)
        self.case = "making samples", ""
        try:
            self._connection.send(request)
        except OSError:
            raise self._death() from None
        return self._reply(self._settings.timeout)

    def log(self) -> str:
        self._log.seek(0)
        text = self._log.read().partition("\nExtension modules:")[0]
        before, marker, stack = text.partition("Fatal Python error")
        lines = before.splitlines()[-LOG_LINES:] + (marker + stack).splitlines()[:LOG_LINES]
        return "\n".join(lines).strip()

    def close(self) -> None:
        self._connection.close()
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()
        self._log.close()

    def _reply(self, timeout: float) -> Any:
        while self._connection.poll(timeout):
            try:
                kind, payload = self._connection.recv()
            except (EOFError, OSError):
                raise self._death() from None
            if kind == "reply":
                return payload
            self.case = payload
        assert self._process.pid is not None
        os.kill(self._process.pid, signal.SIGABRT)  # faulthandler then logs where it was stuck.
        self._process.join(EXIT_SECONDS)
        raise WorkerLost(f"no answer in {timeout:g} s")

    def _death(self) -> WorkerLost:
        self._process.join(EXIT_SECONDS)
        code = self._process.exitcode or 0
        return WorkerLost(f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}")

    def _serve(self, tasks: Sequence[Task], connection: Connection) -> None:
        self._connection.close()
        self._isolate()
        settings = self._settings
        try:
            judge.bind(settings)
        except Exception as error:
            connection.send(("reply", str(error)))
            return
        try:
            connection.send(("reply", None))
            while True:
                index, *crash = connection.recv()
                if crash:
                    reply: Any = judge.save_crash(tasks[index], crash[0], settings, run=crash[1])
                else:
                    reply = _judge(tasks[index], settings, connection)
                connection.send(("reply", reply))
        except (EOFError, ConnectionError):
            return

    def _isolate(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        warnings.simplefilter("ignore")
        faulthandler.enable(self._log)
        if not self._settings.verbose:
            for stream in 1, 2:
                os.dup2(self._log.fileno(), stream)


def _judge(task: Task, settings: Settings, connection: Connection) -> Result:
    try:
        return judge.judge(task, settings, lambda *case: connection.send(("case", case)))
    except Exception as error:
        failure = Failure(Status.ERROR, "the check itself", "", headline(error), traceback.format_exc())
        return Result(task.entry, task.suite, task.dtype, Status.ERROR, failures=[failure])


def run(tasks: Sequence[Task], settings: Settings) -> Iterator[Result]:
    worker: Worker | None = Worker(tasks, settings)
    try:
        for index, task in enumerate(tasks):
            result = Result(
                task.entry, task.suite, task.dtype, reason=left_out_reason(task.entry, task.suite)
            )
            if result.reason is None:
                worker = worker or Worker(tasks, settings)
                try:
                    result = worker.ask(index)
                except WorkerLost as lost:
                    failure = Failure(Status.CRASHED, *worker.case, str(lost), worker.log())
                    worker.close()
                    worker = None
                    failure.saved = _save_crash(task, failure, settings)
                    result.status, result.failures = Status.CRASHED, [failure]
            if result.status in FAILED:
                result.reason = known_reason(result)
            yield result
    finally:
        if worker:
            worker.close()


def _save_crash(task: Task, failure: Failure, settings: Settings) -> str | None:
    """The graphs died with the worker. The CPU provider makes them again, unless it is what crashed."""
    on_cpu = replace(settings, provider=CPU_PROVIDER, library=None, options={})
    with closing(Worker([task], on_cpu)) as worker:
        try:
            return worker.ask(0, failure, settings.provider != CPU_PROVIDER)
        except WorkerLost:
            return None
