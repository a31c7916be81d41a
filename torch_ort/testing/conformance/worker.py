"""A forked process that uses the provider, so that a crash or a hang there is only a result.

Forking spares each worker the seconds that PyTorch's databases take to import. The calling process must
therefore never have used the device, or run a backward pass.
"""

import ctypes
import faulthandler
import gc
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, ClassVar

import torch

import torch_ort
from torch_ort import _C
from torch_ort.targets import default_options

from .case import Settings, Setup, UsageError
from .journal import Journal, shared_file
from .results import versions

LOG_LINES = 30
MOST_LOG_BYTES = 1 << 20
EXIT_SECONDS = 10
START_SECONDS = 120
_UNBUFFERED = 2  # C's _IONBF.


class WorkerLost(Exception):
    """The worker died, or was stopped for taking too long."""


class Trail:
    """What a worker leaves of the case that it is on: its name, its graphs and what was printed.

    It is shared with the parent, as a message for each case would wake that.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 4096)
        self.journal = Journal()
        self.output = shared_file()

    def announce(self, case: str, stage: str) -> None:
        self.journal.clear()
        start = time.monotonic_ns().to_bytes(8) + self.printed_bytes.to_bytes(8)
        text = f"{stage}\0{case}".encode()[: len(self._memory) - 17]
        self._memory[: 17 + len(text)] = start + text + b"\0"

    @property
    def seconds(self) -> float:
        return (time.monotonic_ns() - int.from_bytes(self._memory[:8])) / 1e9

    @property
    def place(self) -> tuple[str, str]:
        """The case and its stage."""
        stage, case, _ = self._memory[16:].decode(errors="replace").split("\0", 2)
        return case, stage

    @property
    def printed_bytes(self) -> int:
        return os.fstat(self.output.fileno()).st_size

    def printed(self, start: int, end: int) -> str:
        return os.pread(self.output.fileno(), max(end - start, 0), start).decode(errors="replace")

    def log(self) -> str:
        """What has been printed for this case."""
        end = self.printed_bytes
        start = max(int.from_bytes(self._memory[8:16]), end - MOST_LOG_BYTES)
        return self.printed(start, end).partition("\nExtension modules:")[0]

    def last_words(self) -> str:
        before, marker, stack = self.log().partition("Fatal Python error")
        lines = before.splitlines()[-LOG_LINES:] + (marker + stack).splitlines()[:LOG_LINES]
        return "\n".join(lines).strip()

    def close(self) -> None:
        self.journal.close()
        self.output.close()


class Worker:
    """Binds `ort:0` to the provider, and answers each request with `serve(trail, setup, *request)`."""

    # A worker sees its parent close a connection only if no other worker has inherited it.
    _connections: ClassVar[set[Connection]] = set()
    setup: Setup

    def __init__(self, settings: Settings, serve: Callable[..., Any] = print) -> None:
        self._settings = settings
        self._echoed = 0
        self.connection, theirs = multiprocessing.Pipe()
        self._connections.add(self.connection)
        self.trail = Trail()
        self.trail.announce("starting", "")
        sys.stdout.flush()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(serve, theirs), daemon=True
        )
        self._process.start()
        theirs.close()
        try:
            problem, self.setup = self.reply(max(settings.timeout, START_SECONDS))
        except WorkerLost as lost:
            problem = f"{lost}\n{self.trail.last_words()}"
        if problem:
            self.close()
            raise UsageError(f"Cannot start {settings.provider}: {problem}")

    def send(self, *request: Any) -> None:
        self.trail.output.truncate(0)
        self._echoed = 0
        self.trail.announce("making samples", "")
        with suppress(OSError):  # `reply` tells how it died.
            self.connection.send(request)

    @property
    def is_due(self) -> bool:
        """Whether `reply` would not wait."""
        return self.connection.poll() or self.trail.seconds > self._settings.timeout

    def reply(self, timeout: float | None = None) -> Any:
        timeout = timeout or self._settings.timeout
        try:
            while not self.connection.poll(min(max(timeout - self.trail.seconds, 0), 1)):
                self.echo()
                if self.trail.seconds > timeout:
                    assert self._process.pid is not None
                    os.kill(self._process.pid, signal.SIGABRT)  # faulthandler then logs where it was stuck.
                    self._process.join(EXIT_SECONDS)
                    raise WorkerLost(f"no answer in {timeout:g} s")
            return self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        finally:
            self.echo()

    def echo(self) -> None:
        """Passes on what the worker has printed, if the user asked for that."""
        settings = self._settings
        if settings.verbose or settings.log:
            start, self._echoed = self._echoed, self.trail.printed_bytes
            lines = self.trail.printed(start, self._echoed).splitlines(keepends=True)
            sys.stderr.writelines(line for line in lines if settings.log or not line.startswith("[ort "))

    def close(self) -> None:
        self._connections.discard(self.connection)
        self.connection.close()
        self._process.join(EXIT_SECONDS)
        self._process.kill()
        self._process.join()
        self.trail.close()

    def _death(self) -> WorkerLost:
        self._process.join(EXIT_SECONDS)
        code = self._process.exitcode or 0
        return WorkerLost(f"killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}")

    def _serve(self, serve: Callable[..., Any], connection: Connection) -> None:
        for inherited in self._connections:
            inherited.close()
        self._isolate()
        try:
            setup = _bind(self._settings)
        except Exception as error:
            connection.send((str(error), None))
            return
        with suppress(EOFError, ConnectionError):
            connection.send((None, setup))
            while True:
                connection.send(serve(self.trail, setup, *connection.recv()))

    def _isolate(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.freeze()  # Lowering makes many objects, and each full collection would walk PyTorch's databases.
        gc.set_threshold(20_000)
        warnings.simplefilter("ignore")
        # A saved failure holds the warnings, whether or not they are shown.
        os.environ["TORCH_ORT_LOG"] = self._settings.log or "warning"
        faulthandler.enable(self.trail.output)
        for stream in 1, 2:
            os.dup2(self.trail.output.fileno(), stream)
        # What waits in a buffer would go to a later case, or be lost in a crash.
        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
        sys.stdout = sys.stderr


def _bind(settings: Settings) -> Setup:
    torch.set_num_threads(settings.threads)
    if settings.library:
        torch_ort.register_provider_library(settings.provider, settings.library)
    torch_ort.set_device(0, settings.provider, dict(settings.options))
    ((name, options),) = torch_ort.get_ort_device_provider_info(0).items()
    library = _C.plugin_of(name)[0]
    defaults = default_options(_C.provider_of(0).kind, library, options)
    return Setup(name, settings.library or library or None, options, defaults | options, versions())
