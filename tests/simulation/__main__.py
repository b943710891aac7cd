"""`make simulate`. docs/simulation.md describes it."""

import argparse
import gc
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from .feature import all_features
from .playing import play, scenario_of, shrink


def _try(having, seed):
    began = time.process_time()
    outcome = play(scenario_of(seed, having=having))
    return seed, outcome.failed_checks, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--scenarios", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1, help="the first scenario's; the rest count up from it")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--having", nargs="+", default=[], choices=all_features(), metavar="FEATURE")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of each check to shrink")
    given = parser.parse_args()

    began, cpu, failures = time.monotonic(), 0, defaultdict(list)
    gc.freeze()  # what has been imported need not be searched for garbage in every scenario
    gc.set_threshold(15_000, 20, 20)
    with ProcessPoolExecutor(given.processes) as pool:
        seeds = range(given.seed, given.seed + given.scenarios)
        for seed, checks, seconds in pool.map(partial(_try, given.having), seeds, chunksize=20):
            cpu += seconds
            for check in checks:
                failures[check].append(seed)
    print(
        f"{given.scenarios:,} scenarios in {time.monotonic() - began:.0f} s, "
        f"at {1000 * cpu / given.scenarios:.0f} ms of CPU each. Checks that failed: {len(failures)}."
    )
    having = " ".join(["", "--having", *given.having]) if given.having else ""
    shrunk = set()
    for check, seeds in failures.items():
        print(f"\n{check} failed {len(seeds)} times, first on the seeds {seeds[:20]}.", flush=True)
        for seed in [seed for seed in seeds if seed not in shrunk][: given.shrink]:
            shrunk.add(seed)
            print(f'\nTo repeat it: make simulate ARGS="--seed {seed} --scenarios 1{having}"')
            print(shrink(play(scenario_of(seed, having=given.having)), check), flush=True)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
