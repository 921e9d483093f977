"""`python -m tests.faults`: a round for each seed and mode. Exits 1 at the first violation."""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from tests.faults.guards import GUARDS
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
    parser.add_argument(
        "--racers", type=int, default=6, help="uploading clients, and as many editing (%(default)s)"
    )
    return parser.parse_args()


def main():
    options, totals, times = parse(), defaultdict(Counter), defaultdict(list)
    start = partial(play, history=options.history, racers=options.racers)
    start = play_models if options.models else start
    for mode, seed in itertools.product(options.mode, options.seed):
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
        for drill, seconds in report.recovery.items():
            times[drill].append(f"{seconds:.1f}")
    totals["Seconds to recover"] = {drill: " ".join(each) for drill, each in times.items()}
    for title, rows in totals.items():
        print(f"\n{title}", *(f"  {name:34}{rows[name]}" for name in sorted(rows)), sep="\n")


if __name__ == "__main__":
    main()
