"""`python -m tests.faults`: a round for each seed and mode, then a failover drill for each seed.

Exits 1 at the first violation.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from tests.faults.failover import drill
from tests.faults.guards import GUARDS, OF_SCRIPTS, OF_STORAGE
from tests.faults.rounds import play, play_models
from tests.support.deployment import MODES


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, nargs="+", default=[1, 2, 3, 4])
    parser.add_argument("--faults", type=int, default=130, help="in each round (%(default)s)")
    parser.add_argument("--mode", choices=MODES, nargs="+", default=MODES)
    parser.add_argument("--lease", type=float, default=2, help="in seconds (%(default)s)")
    parser.add_argument("--broken", choices=GUARDS, help="a guard to switch off")
    parser.add_argument("--history", action="store_true", help="undo, fork, delete and prune")
    parser.add_argument("--models", action="store_true", help="model runs, with compaction")
    parser.add_argument("--storage", action="store_true", help="with an object store")
    parser.add_argument(
        "--racers", type=int, default=6, help="uploading clients, and as many editing (%(default)s)"
    )
    parser.add_argument(
        "--failover",
        action=argparse.BooleanOptionalAction,
        help="only the failover drill, or none (by default it follows plain distributed rounds)",
    )
    parser.add_argument(
        "--load", type=float, default=20, help="seconds of it before a failover (%(default)s)"
    )
    options = parser.parse_args()
    lacks_uploads = options.history or options.models or options.broken in OF_SCRIPTS
    if options.storage and (lacks_uploads or options.failover or not options.racers):
        parser.error("--storage needs the ordinary round, with its uploads")
    if options.broken in OF_STORAGE and not options.storage:
        parser.error(f"--broken {options.broken} needs --storage")
    return options


def fail_over(seed, seconds, figures):
    folder = Path(tempfile.mkdtemp(prefix="stepwell-faults-"))
    report = drill(folder, seed, seconds)
    print(f"failover, seed {seed}: {len(report.violations)} violations", flush=True)
    if report.violations:
        sys.exit("\n".join([*report.violations, f"Logs and databases: {folder}"]))
    shutil.rmtree(folder)
    undone = {f"events undone, {name}": count for name, count in report.undone.items()}
    for name, value in (report.figures | undone).items():
        figures[name].append(str(round(value, 2)))


def main():
    options, totals, times = parse(), defaultdict(Counter), defaultdict(list)
    start = partial(play, history=options.history, racers=options.racers, storage=options.storage)
    start = play_models if options.models else start
    for mode, seed in itertools.product(() if options.failover else options.mode, options.seed):
        folder = Path(tempfile.mkdtemp(prefix="stepwell-faults-"))
        report = start(
            folder, mode, seed, options.faults, lease=options.lease, broken=options.broken
        )
        verdict = f"{len(report.struck)} faults, {len(report.violations)} violations"
        print(f"{mode}, seed {seed}: {verdict}", flush=True)
        if report.violations:
            sys.exit("\n".join([*report.violations[:20], f"Logs and database: {folder}"]))
        shutil.rmtree(folder)
        totals[f"Faults, {mode}"].update(report.struck)
        totals[f"Checked, {mode}"].update(report.seen)
        for name, seconds in report.recovery.items():
            times[name].append(f"{seconds:.1f}")
    is_plain = not (options.history or options.models or options.storage or options.broken)
    by_default = options.failover is None and is_plain and "distributed" in options.mode
    figures = defaultdict(list)
    for seed in options.seed if options.failover or by_default else ():
        fail_over(seed, options.load, figures)
    for title, rows in ("Seconds to recover", times), ("Failover", figures):
        if rows:
            totals[title] = {name: " ".join(each) for name, each in rows.items()}
    for title, rows in totals.items():
        print(f"\n{title}", *(f"  {name:42}{rows[name]}" for name in sorted(rows)), sep="\n")


if __name__ == "__main__":
    main()
