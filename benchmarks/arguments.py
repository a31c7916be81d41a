"""The command-line options that the commands share."""

import argparse
from collections.abc import Callable, Collection, Mapping

import torch


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def names_among(
    known: Collection[str], sets: Mapping[str, list[str]] | None = None
) -> Callable[[str], list[str]]:
    """A parser of names between commas. The name of a set stands for its members."""
    meanings = {name: [name] for name in known} | dict(sets or {})

    def parse(text: str) -> list[str]:
        names = []
        for name in text.split(","):
            if name not in meanings:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(meanings)}")
            names += meanings[name]
        return list(dict.fromkeys(names))

    return parse


def add_size_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--batch-scale", type=positive, default=1, metavar="N", help="multiply each batch size")
    add("--depth-scale", type=positive, default=1, metavar="N", help="multiply each model's depth")
    add("--threads", type=positive, default=torch.get_num_threads(), metavar="N", help="(%(default)s)")
