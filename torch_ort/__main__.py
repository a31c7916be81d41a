"""`python -m torch_ort` and its commands: `info`, `check` and `replay`."""

import argparse
import platform
import sys
from collections.abc import Sequence

import torch

import torch_ort
from torch_ort.installed import installed_providers, short_name
from torch_ort.testing.conformance import command, replay, results
from torch_ort.testing.conformance.case import UsageError


def info(arguments: argparse.Namespace) -> int:
    rows = results.versions() | {
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "providers": ", ".join(torch_ort.get_available_providers()),
    }
    for index in range(torch.get_device_module(torch_ort.device()).device_count()):
        rows[f"ort:{index}"] = _describe_device(index)
    for name, text in rows.items():
        print(f"{name:<12} {text}")
    print("\nInstalled, for torch_ort.set_device(index, name):")
    for found in installed_providers():
        kind = "plugin of" if found.runtime is None else "built into"
        print(f"  {short_name(found.name):<12} {found.name}, {kind} {found.package}: {found.library}")
    return 0


def _describe_device(index: int) -> str:
    try:
        ((provider, options),) = torch_ort.get_ort_device_provider_info(index).items()
    except RuntimeError:
        return "no provider"
    memory = torch_ort.get_ort_device(index)
    return f"{provider}{f' {options}' if options else ''}, memory on {memory.kind} {memory.id}"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_ort")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, providers and devices").set_defaults(run=info)
    check = commands.add_parser("check", help="compare a provider with cpu on PyTorch's own test samples")
    check.set_defaults(run=command.check)
    command.add_arguments(check)
    again = commands.add_parser("replay", help="run the graphs of a failure that `check` has saved")
    again.set_defaults(run=replay.replay)
    replay.add_arguments(again)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments)
    except UsageError as error:
        print(f"{parser.prog} {arguments.command}: error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
