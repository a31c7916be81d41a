"""Times each workload on eager cpu, on the ort device and on its peers.

Writes results.json, results.md and results.svg. Exits with status 1 if cpu or one of this project's sides
fails or gives a wrong result; a peer that does is only reported.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.arguments import add_size_options, names_among, positive
from benchmarks.machine import describe_machine
from benchmarks.measure import Settings, measure
from benchmarks.results import FORMAT_VERSION
from benchmarks.sides import BASELINE, SIDES
from benchmarks.workloads import WORKLOADS

_ROW_SETS = {
    "training": [name for name, row in WORKLOADS.items() if row.group == "training"],
    "inference": [name for name, row in WORKLOADS.items() if row.group == "inference"],
    "applications": [name for name, row in WORKLOADS.items() if "application" in row.traits],
}
_SIDE_SETS = {"peers": [name for name, side in SIDES.items() if side.peer]}
_TIMEOUT, _PEER_TIMEOUT = 900, 300


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    for flag, known, sets in ("--only", WORKLOADS, _ROW_SETS), ("--sides", SIDES, _SIDE_SETS):
        choices = f"of {', '.join(known)}; or the sets {', '.join(sets)}"
        add(flag, type=names_among(known, sets), default=list(known), metavar="A,B", help=choices)
    add("--rounds", type=positive, default=7, metavar="N", help="timed rounds (%(default)s)")
    add("--round-seconds", type=float, default=0.3, metavar="S", help="a side's time per round (%(default)s)")
    add("--timeout", type=positive, metavar="S", help=f"for a warm-up or a round ({_TIMEOUT})")
    whole_row = f"for all that a peer does on a row ({_PEER_TIMEOUT}, or none if --timeout is given)"
    add("--peer-timeout", type=positive, metavar="S", help=whole_row)
    add("--out", type=Path, default=Path("build/bench"), metavar="DIR", help="for results (%(default)s)")
    add_size_options(parser)
    args = parser.parse_args()
    if args.timeout is None:
        args.timeout, args.peer_timeout = _TIMEOUT, args.peer_timeout or _PEER_TIMEOUT
    return args


def main() -> int:
    args = parse_args()
    settings = Settings(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Settings)})
    sides = [SIDES[name] for name in dict.fromkeys([BASELINE, *args.sides])]
    logs = args.out / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    results: report.Results = {
        "format_version": FORMAT_VERSION,
        "machine": describe_machine("onnxruntime-ep-openvino"),
        "settings": dataclasses.asdict(settings),
        "sides": {side.name: side.title for side in sides},
        "workloads": {},
    }

    passed = True
    for name in args.only:
        workload = WORKLOADS[name]
        print(f"{name}: {workload.title}", file=sys.stderr)
        records = measure(workload, [side for side in sides if side.applies(workload)], settings, logs)
        for side, record in records.items():
            outcome = record["error"] if "error" in record else report.describe_speed(side, record)
            print(f"  {side:<14} {outcome}", file=sys.stderr)
            passed &= report.is_valid(record) or SIDES[side].peer
        results["workloads"][name] = {
            "title": workload.title,
            "group": workload.group,
            "random": "random" in workload.traits,
            "traits": sorted(workload.traits),
            "sides": records,
        }
        # After each workload, so that an interrupted run keeps what it has measured.
        (args.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")

    tables = report.markdown(results)
    (args.out / "results.md").write_text(tables)
    report.save_chart(results, args.out / "results.svg")
    print(f"\n{tables}\nResults, and each side's log, are in {args.out}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
