"""`python -m torch_ort replay`: running a saved failure's graphs again."""

import argparse
import textwrap
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch_ort.installed import short_name

from . import flags, folder
from .case import Settings, Setup, UsageError
from .folder import Saved
from .rerun import IN_REFERENCE, Verdict, verdict
from .worker import Trail, Worker, WorkerLost


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a failure that `check` has saved")
    flags.add_provider(parser, default=None)
    flags.add_accuracy(parser)
    flags.add_log(parser)
    parser.add_argument("--timeout", type=flags.count, metavar="SECONDS", help="default: as recorded")


def replay(arguments: argparse.Namespace) -> int:
    saved = folder.read(arguments.folder)
    given = {name: value for name, value in vars(flags.accuracy(arguments)).items() if value is not None}
    saved.standard = replace(saved.standard, accuracy=replace(saved.standard.accuracy, **given))
    settings = _settings(saved, arguments)
    with closing(Worker(settings)) as worker:
        setup = worker.setup
    if setup.provider != saved.provider:
        saved.graphs = {name: replace(graph, options={}) for name, graph in saved.graphs.items()}
    print(_heading(saved, setup), flush=True)
    verdicts = {name: _verdict(saved, name, settings) for name in saved.graphs}
    for name, (differences, is_declined, doubt) in verdicts.items():
        graph = saved.graphs[name]
        nodes = ", ".join(graph.provider_nodes | graph.cpu_nodes)
        word = "FAILS" if differences else f"cannot be judged: {doubt}" if doubt else "right"
        word += ", but the provider now takes none of its nodes" if is_declined else ""
        print(f"{name}.onnx{f' ({nodes})' if nodes else ''}: {word}")
        print(textwrap.indent("".join(f"{text}\n" for text in differences), "    "), end="")
    if any(found.differences for found in verdicts.values()):
        print("\nThe fault is there.")
        return 1
    again = f"Run the whole case:\n    {saved.command}"
    if not saved.at_fault or any(verdicts[name].doubt for name in saved.at_fault):
        print(f"\nCannot tell whether the fault is mended: no graph shows it by itself. {again}")
        return 2
    print("\nThe fault does not show: every graph that failed is right.")
    build = setup.library and folder.sha256(setup.library)
    before = saved.provider, saved.options, saved.versions, saved.library_sha256
    if not given and (setup.provider, setup.options, setup.versions, build) == before:
        print(
            "But the provider, its library and its options are those that failed. Unless something that they "
            f"use has changed, the fault needs more than these graphs. {again}"
        )
    return 0


def _settings(saved: Saved, arguments: argparse.Namespace) -> Settings:
    # The recorded library would otherwise be loaded under the other provider's name.
    is_same = short_name(arguments.provider or saved.provider) == short_name(saved.provider)
    library = arguments.library or (saved.library if is_same else None)
    if library and not arguments.library and not Path(library).is_file():
        raise UsageError(f"The recorded library {library} is not there. Name it with --library.")
    # Defaults are found anew, as some name files beside the library.
    options = (saved.given_options if is_same else {}) | dict(arguments.options)
    removed = {key for key, value in dict(arguments.options).items() if not value}
    return Settings(
        save=arguments.folder,
        provider=saved.provider if is_same else arguments.provider,
        library=library,
        options={key: value for key, value in options.items() if key not in removed},
        threads=saved.threads,
        timeout=arguments.timeout or saved.timeout,
        log=flags.log_level(arguments),
    )


def _heading(saved: Saved, setup: Setup) -> str:
    about = [str(value) for key, value in saved.failure.items() if value and key != "message"]
    reference = "PyTorch's results" if saved.standard.against_torch else "ONNX Runtime's CPU provider"
    rows = {
        "failure": f"{', '.join(about)}: {saved.failure.get('message')}",
        "provider": setup.provider,
        "library": setup.library,
        "options": " ".join(f"{key}={value}" for key, value in setup.options.items()),
        "versions": ", ".join(
            f"{name} {version} (was {saved.versions.get(name)})"
            for name, version in setup.versions.items()
            if version != saved.versions.get(name)
        ),
        "reference": reference,
        "tolerance": str(saved.standard.accuracy),
    }
    return "".join(f"{name:<10} {text}\n" for name, text in rows.items() if text)


def _verdict(saved: Saved, name: str, settings: Settings) -> Verdict:
    """Each graph has a process of its own, so that a crash in one hides nothing of the others."""
    with closing(Worker(settings, partial(_judge, saved))) as worker:
        worker.send(name)
        try:
            found: Verdict = worker.reply()
        except WorkerLost as lost:
            stage = worker.trail.place[1]
            if stage == IN_REFERENCE:
                return Verdict([], doubt=f"{lost} {stage}")
            return Verdict([f"{lost} {stage}\n{worker.trail.last_words()}"])
    return found


def _judge(saved: Saved, trail: Trail, _: Setup, name: str) -> Verdict:
    try:
        return verdict(saved.graphs[name], saved.standard, partial(trail.announce, name))
    except Exception as error:  # It would otherwise pass for a crash of the provider's.
        return Verdict([], doubt=repr(error))
