"""The arguments of `python -m torch_ort check`, and the run that they describe."""

import argparse
import importlib.util
import json
import secrets
import shlex
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import torch

from .. import STAGES
from . import flags, report, results
from .case import CPU_PROVIDER, DEFAULT_SUITES, DTYPES, SUITES, Settings, UsageError
from .flags import count
from .worker import Worker

# The arguments that decide what a run finds.
RECORDED = (
    "options",
    "ops",
    "suite",
    "dtype",
    "samples",
    "fraction",
    "seed",
    "repeat",
    "threads",
    "last_stage",
)
# These too, but only if given, so that a report from before they existed can be resumed.
RECORDED_IF_GIVEN = ("case", "precision", "rtol", "atol")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_provider(parser, default=CPU_PROVIDER)

    add = parser.add_argument_group("what to run").add_argument
    add("--ops", type=_split, default="*", metavar="PATTERN", help="comma-separated patterns of entry names")
    for flag, choices, usual in ("--suite", SUITES, DEFAULT_SUITES), ("--dtype", DTYPES, DTYPES[:1]):
        text = f"`all`, or some of: {', '.join(choices)} (default: {','.join(usual)})"
        add(flag, type=_some_of(choices), default=usual, metavar="LIST", help=text)
    add("--case", metavar="LABEL", help="only the case with this label, such as 'sample 3, NaN'")
    add("--samples", type=count, metavar="N", help="at most N samples of each entry")
    add("--fraction", type=fraction, default=1.0, metavar="F", help="this share of the entries")
    add("--seed", type=int, default=0, metavar="S", help="decides values, --samples and --fraction")
    add("--repeat", type=count, default=1, metavar="N", help="run each case N times, as a loop would")
    add("--last-stage", choices=STAGES, default=STAGES[-1], help="default: %(default)s")
    add("--jobs", type=count, default=1, metavar="N", help="worker processes (default: %(default)s)")
    add("--threads", type=count, default=1, metavar="N", help="default: %(default)s")
    add("--timeout", type=count, default=120, metavar="SECONDS", help="per case (default: %(default)s)")
    add("--resume", action="store_true", help="run only what the --json file lacks, or has as failed")
    add("--load", type=Path, nargs="+", metavar="FILE", help="run nothing: merge files written by --json")

    flags.add_accuracy(parser)
    flags.add_log(parser)

    add = parser.add_argument_group("output").add_argument
    add("-v", "--verbose", action="store_true", help="show each failing case")
    add("--json", type=_output_file, metavar="FILE", help="write every result")
    add("--markdown", type=_output_file, metavar="FILE", help="write the rates and the table of ops")
    add("--save", type=Path, metavar="DIR", help="where failing cases go (default: a temporary folder)")


def check(arguments: argparse.Namespace) -> int:
    found = results.load(arguments.load) if arguments.load else _run(arguments)
    if arguments.json:
        found.save(arguments.json)
        if not arguments.load:
            results.journal_of(arguments.json).unlink()
    if arguments.markdown:
        arguments.markdown.write_text(report.markdown(found))
    print(f"\n{report.summary(found)}")
    saved = [(r.fails_run, f.saved) for r in found.results for f in r.failures if f.saved]
    if saved:
        print(f"\nFailing cases are saved in {', '.join(sorted({str(Path(p).parent) for _, p in saved}))}")
    if example := next((path for fails_run, path in saved if fails_run), None):
        print(f"To run one again: python -m torch_ort replay {shlex.quote(example)}")
    if report.took_no_node(found):
        print(f"\nWARNING: {report.took_no_node(found)}")
    return int(any(result.fails_run for result in found.results))


def _run(arguments: argparse.Namespace) -> results.Report:
    if missing := [name for name in ("numpy", "expecttest") if importlib.util.find_spec(name) is None]:
        raise UsageError(f"PyTorch's test samples need more packages. Run: pip install {' '.join(missing)}")
    from . import catalog, runner

    # A thread pool does not survive the fork that makes a worker. Nor does CUDA, which PyTorch's databases
    # start, and draw samples for, if they see it.
    torch.set_num_threads(1)
    torch.cuda.is_available = lambda: False
    settings = Settings(
        save=arguments.save or Path(tempfile.gettempdir(), f"torch_ort-check-{secrets.token_hex(4)}"),
        provider=arguments.provider,
        library=arguments.library,
        options=dict(arguments.options),
        samples=arguments.samples,
        repeat=arguments.repeat,
        threads=arguments.threads,
        timeout=arguments.timeout,
        verbose=arguments.verbose,
        jobs=arguments.jobs,
        last_stage=arguments.last_stage,
        seed=arguments.seed,
        case=arguments.case,
        accuracy=flags.accuracy(arguments),
        log=flags.log_level(arguments),
    )
    # A provider that cannot start says so before the slow import.
    with closing(Worker(settings)) as worker:
        given = [name for name in RECORDED_IF_GIVEN if vars(arguments)[name] is not None]
        run = {name: vars(arguments)[name] for name in (*RECORDED, *given)}
        found = results.Report(worker.setup.provider, worker.setup.versions, [run])
    if arguments.resume:
        found.results = _kept(arguments.json, found, is_usual_suite=arguments.suite is DEFAULT_SUITES)
    tasks = catalog.select(
        arguments.suite,
        arguments.dtype,
        arguments.ops,
        arguments.fraction,
        arguments.seed,
        bool(settings.samples),
        with_variants=settings.case is None,
    )
    kept = {result.key for result in found.results}
    remaining = [task for task in tasks if (task.entry, task.suite, task.dtype) not in kept]
    if arguments.json:
        found.start_journal(results.journal_of(arguments.json))
    for result in runner.run(remaining, settings):
        found.results.append(result)
        if arguments.json:
            results.append(results.journal_of(arguments.json), result)
        print(
            f"[{len(found.results):>{len(str(len(tasks)))}}/{len(tasks)}] {report.line(result)}", flush=True
        )
        if arguments.verbose and result.failures:
            print(report.details(result), flush=True)
    if settings.case is not None and not any(r.cases or r.failures for r in found.results):
        raise UsageError(f"--case: no chosen entry has a case {settings.case!r} to compare.")
    return found


def _kept(path: Path | None, current: results.Report, is_usual_suite: bool) -> list[results.Result]:
    """The results of an earlier run, stopped or finished, that need not be made again."""
    if path is None:
        raise UsageError("--resume needs --json, which names the run to resume.")
    source = next((file for file in (results.journal_of(path), path) if file.exists()), None)
    if source is None:
        return []
    earlier = results.load([source])
    runs = json.loads(json.dumps(current.runs))  # Tuples come back as lists.
    if is_usual_suite and [run.get("suite") for run in earlier.runs] == [["forward"]]:
        runs[0]["suite"] = ["forward"]  # All that the same command ran in torch_ort 0.1.
    if (earlier.provider, earlier.versions, earlier.runs) != (current.provider, current.versions, runs):
        raise UsageError(
            f"--resume: {source} is from a run with other arguments or versions. "
            "Write to another file, and merge the two with --load."
        )
    return [result for result in earlier.results if result.status not in results.FAILED]


def fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most 1, not {text}")
    return float(text)


def _split(text: str) -> list[str]:
    if not (items := [item.strip() for item in text.split(",") if item.strip()]):
        raise argparse.ArgumentTypeError("is empty")
    return list(dict.fromkeys(items))


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        items = list(choices) if text == "all" else _split(text)
        if unknown := [item for item in items if item not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of: {', '.join(choices)}")
        return items

    return parse


def _output_file(text: str) -> Path:
    """Checked at the start, so that a long run does not end with nowhere to write."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} must name a file in a folder that exists")
    return path
