"""Running tasks in worker processes, so that a crash or a hang costs one task and not the run."""

import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from multiprocessing.connection import wait

from . import judge
from .case import CPU_PROVIDER, Settings, Setup, Task
from .evidence import Evidence
from .oracle import headline
from .results import Failure, Result, Status
from .tables import excuse, left_out_reason
from .worker import Trail, Worker, WorkerLost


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
                assign(Worker(settings, partial(_judge, tasks, settings)))
            wait([worker.connection for worker in busy], timeout=1)
            for worker in busy:
                worker.echo()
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


def _judge(tasks: Sequence[Task], settings: Settings, trail: Trail, setup: Setup, index: int) -> Result:
    task = tasks[index]
    try:
        return judge.Judge(task, settings, setup, trail).run()
    except Exception as error:
        failure = Failure(Status.ERROR, "the check itself", "", headline(error), traceback.format_exc())
        return Result(task.entry, task.suite, task.dtype, Status.ERROR, failures=[failure])


def _collect(worker: Worker, task: Task, settings: Settings) -> Result:
    try:
        result: Result = worker.reply()
    except WorkerLost as lost:
        case, stage = worker.trail.place
        failure = Failure(Status.CRASHED, case, "", str(lost), worker.trail.last_words(), stage=stage or None)
        evidence = Evidence(task, settings, worker.setup, failure, worker.trail)
        _describe_crash(task, evidence, settings)
        if stage != judge.ON_CPU:
            evidence.save()
        return Result(task.entry, task.suite, task.dtype, Status.CRASHED, failures=[failure])
    return result


def _describe_crash(task: Task, evidence: Evidence, settings: Settings) -> None:
    """The case died with its worker. Another makes it again, as PyTorch may crash on it too."""
    on_cpu = replace(settings, provider=CPU_PROVIDER, library=None, options={}, verbose=False, log=None)
    failure = evidence.failure
    worker = Worker(on_cpu, lambda *_: judge.describe(task, failure, settings))
    with closing(worker), suppress(WorkerLost):
        worker.send()
        failure.call, evidence.expected, evidence.standard = worker.reply()
