"""The command-line options that the benchmark and the profiler share."""

import argparse

import torch


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_size_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--batch-scale", type=positive, default=1, metavar="N", help="multiply each batch size")
    add("--depth-scale", type=positive, default=1, metavar="N", help="multiply each model's depth")
    add("--threads", type=positive, default=torch.get_num_threads(), metavar="N", help="(%(default)s)")
