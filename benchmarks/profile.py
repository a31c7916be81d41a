"""Runs one workload on one side in this process, for a profiler or a debugger to look at."""

import argparse
import cProfile
import sys

from benchmarks.arguments import add_size_options, positive
from benchmarks.measure import WARM_UP_STEPS
from benchmarks.report import duration
from benchmarks.sides import SIDES
from benchmarks.worker import Loop
from benchmarks.workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    add("--side", choices=SIDES, default="ort", help="(%(default)s)")
    add("--steps", type=positive, default=100, metavar="N", help="timed steps (%(default)s)")
    add("--warm-up", type=positive, default=WARM_UP_STEPS, metavar="N", help="steps before (%(default)s)")
    add("--cprofile", action="store_true", help="print where Python spent the timed steps")
    add_size_options(parser)
    args = parser.parse_args()
    side = SIDES[args.side]
    if not side.applies(WORKLOADS[args.workload]):
        parser.error(f"{args.side} does not run {args.workload}")
    if (python := side.python()) != sys.executable:
        parser.error(f"{args.side} has its own environment: run this command with {python}")

    loop = Loop(args.workload, args.side, args.batch_scale, args.depth_scale, args.threads)
    print("first steps:", ", ".join(map(duration, loop.warm_up(args.warm_up)["seconds"])))
    print("after them: ", loop.usage())
    if args.cprofile:
        profiler = cProfile.Profile()
        seconds = profiler.runcall(loop.run, args.warm_up, args.steps)
        profiler.print_stats("tottime")
    else:
        seconds = loop.run(args.warm_up, args.steps)
    print("at the end: ", loop.usage())
    print(f"{duration(seconds)} per step, over {args.steps} steps")


if __name__ == "__main__":
    main()
