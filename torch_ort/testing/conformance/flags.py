"""The arguments that `check` and `replay` share."""

import argparse
import math
import os

from .case import PRECISIONS, Accuracy

LOG_LEVELS = ("verbose", "info", "warning", "error")


def add_provider(parser: argparse.ArgumentParser, default: str | None) -> None:
    add = parser.add_argument_group("provider").add_argument
    add("--provider", default=default, metavar="NAME", help=f"default: {default or 'as recorded'}")
    add("--library", type=os.path.abspath, metavar="PATH", help="the plugin library that holds the provider")
    text = "repeatable" if default else "repeatable; `K=` removes a recorded option"
    add("--option", dest="options", type=_option, action="append", default=[], metavar="K=V", help=text)


def add_accuracy(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tolerance").add_argument
    add("--precision", choices=PRECISIONS, help="the provider computes float32 in this dtype")
    add("--rtol", type=_tolerance, metavar="R", help="in place of the relative tolerance")
    add("--atol", type=_tolerance, metavar="A", help="in place of the absolute tolerance")


def add_log(parser: argparse.ArgumentParser) -> None:
    text = "show what ONNX Runtime and the provider log (default: TORCH_ORT_LOG)"
    parser.add_argument("--log", type=str.lower, choices=LOG_LEVELS, help=text)


def accuracy(arguments: argparse.Namespace) -> Accuracy:
    return Accuracy(arguments.precision, arguments.rtol, arguments.atol)


def log_level(arguments: argparse.Namespace) -> str | None:
    return arguments.log or os.environ.get("TORCH_ORT_LOG") or None


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def _tolerance(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a finite number, at least 0, not {text}")


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected K=V, not {text!r}")
    return key, value
