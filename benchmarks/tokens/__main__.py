"""Times a language model's tokens on cpu, on the ort device, compiled, and in onnxruntime-genai.

Writes tokens.json and tokens.md. Exits with status 1 if a side other than the peer fails or is wrong.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import torch

from benchmarks.arguments import names_among, positive
from benchmarks.machine import describe_machine
from benchmarks.process import WorkerError
from benchmarks.results import Results, is_valid
from benchmarks.tokens.measure import measure
from benchmarks.tokens.report import markdown
from benchmarks.tokens.sides import SIDES, WEIGHTS, Task

FORMAT_VERSION = 1


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tokens", description=__doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="name on the hub, or folder")
    usual = "float32,bfloat16,int8,int4"
    add("--weights", type=names_among(WEIGHTS), default=usual, metavar="A,B", help=f"of {', '.join(WEIGHTS)}")
    add("--sides", type=names_among(SIDES), default=list(SIDES), metavar="A,B", help=f"of {', '.join(SIDES)}")
    for flag, default, meaning in [
        ("--prompt", 64, "tokens in a prompt"),
        ("--tokens", 32, "tokens in a reply"),
        ("--batch", 1, "prompts, of different lengths"),
        ("--beams", 1, "of the search"),
        ("--rounds", 7, "timed rounds"),
        ("--threads", torch.get_num_threads(), "of each side"),
    ]:
        add(flag, type=positive, default=default, metavar="N", help=f"{meaning} (%(default)s)")
    add("--out", type=Path, default=Path("build/bench"), metavar="DIR", help="for results (%(default)s)")
    args = parser.parse_args()
    if args.tokens < 2:
        parser.error("--tokens must be at least 2: the first is timed with the prompt")
    return args


def main() -> int:
    args = parse_args()
    task = Task(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Task)})
    sides = list(dict.fromkeys(["cpu", *args.sides]))
    (args.out / "logs").mkdir(parents=True, exist_ok=True)
    results: Results = {
        "format_version": FORMAT_VERSION,
        "machine": describe_machine("torchao", "onnxruntime-genai"),
        "task": dataclasses.asdict(task),
        "rounds": args.rounds,
        "weights": {},
    }
    passed = True
    for weights in args.weights:
        print(f"tokens: {weights}", file=sys.stderr)
        try:
            records = results["weights"][weights] = measure(task, weights, sides, args.rounds, args.out)
        except WorkerError as error:
            sys.exit(f"error: {error}\nThe logs are in {args.out}.")
        passed &= all(is_valid(record) for side, record in records.items() if side != "genai")
        (args.out / "tokens.json").write_text(json.dumps(results, indent=1) + "\n")
        (args.out / "tokens.md").write_text(markdown(results))
    print(f"\n{markdown(results)}\nResults, and each side's log, are in {args.out}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
