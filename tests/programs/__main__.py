"""Checks a range of seeds on the CPU provider and the test provider. Exits with 1 if any fails."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context

from .check import check_everywhere

_SEEDS_PER_LINE = 250


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: %(default)s)")
    parser.add_argument(
        "--count", type=int, default=10_000, help="the number of seeds (default: %(default)s)"
    )
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes (default: %(default)s)")
    options = parser.parse_args()

    seeds = range(options.first, options.first + options.count)
    start, done, failed = time.monotonic(), 0, []
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        try:
            for seed, report in zip(seeds, pool.map(check_everywhere, seeds), strict=True):
                done += 1
                if report:
                    failed.append(seed)
                    print(report, flush=True)
                if done % _SEEDS_PER_LINE == 0 or done == len(seeds):
                    seconds = time.monotonic() - start
                    print(
                        f"{done} of {len(seeds)} programs, {len(failed)} failed, {seconds:.0f} s", flush=True
                    )
        except BrokenProcessPool:
            sys.exit(f"A process died, at seed {seeds[done]} or, with several jobs, soon after it.")
    sys.exit(f"Failed seeds: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
