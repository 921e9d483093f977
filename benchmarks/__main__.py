"""Measures Stepwell. Without names, runs all but the long ones: backlog, million, sleepers, wal."""

import argparse
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks import (
    costs,
    endurance,
    flight,
    forks,
    growth,
    load,
    models,
    overload,
    packing,
    peer,
    replication,
    report,
    storage,
    streams,
    tenants,
    transfers,
    workflows,
    writer,
)
from benchmarks.sizes import SMOKE, Sizes

ROOT = Path(__file__).parents[1]
USUAL = {
    "peer": peer.against_dbos,
    "steps": load.steps,
    "waiting": load.waiting,
    "flight": flight.flight,
    "crowd": flight.crowd,
    "listings": overload.listings,
    "bodies": overload.bodies,
    "staging": overload.staging,
    "large": load.large,
    "export": load.export,
    "reads": load.reads,
    "idle": load.idle,
    "writer": writer.ceiling,
    "history": growth.history,
    "files": growth.files,
    "response": growth.response,
    "diffs": growth.diffs,
    "streams": streams.streams,
    "forks": forks.forks,
    "prune": forks.prune,
    "costs": costs.costs,
    "workflows": workflows.rates,
    "signals": workflows.signals,
    "maps": workflows.maps,
    "loops": workflows.loops,
    "replay": workflows.replay,
    "models": models.models,
    "tenants": tenants.tenants,
    "transfer": transfers.transfer,
    "uploads": transfers.uploads,
    "storage": storage.storage,
    "edits": packing.edits,
    "repository": packing.repository,
    "packing": packing.meanwhile,
    "replication": replication.cost,
}
SECTIONS = USUAL | {
    "backlog": endurance.backlog,
    "million": endurance.million,
    "sleepers": workflows.sleepers,
    "wal": replication.wal,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    add("--smoke", action="store_true", help="tiny sizes, to see that it works")
    add("--dir", type=Path, help="a folder on the disk to measure (the temporary one)")
    add(
        "--results",
        type=Path,
        default=ROOT / "benchmarks/results.json",
        help="where they are saved",
    )
    add("--write-docs", action="store_true", help="run only the sections named, then fill --page")
    add("--page", type=Path, default=ROOT / "docs/performance.md")
    for name, default in asdict(Sizes()).items():
        add(_flag(name), type=type(default), metavar="N", help=f"({default:,})")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {min(unknown)}; choose from {', '.join(SECTIONS)}")
    options.sizes = {n: v for n in asdict(SMOKE) if (v := getattr(options, n)) is not None}
    if any(size <= 0 for size in options.sizes.values()):
        parser.error("sizes must be above 0")
    if options.dir and not options.dir.is_dir():
        parser.error(f"--dir {options.dir} is not a folder")
    return options


def measure(name: str, options: argparse.Namespace) -> None:
    sizes = replace(SMOKE if options.smoke else Sizes(), **options.sizes)
    print(f"\n{name}", flush=True)
    started, figures = time.monotonic(), []
    for figure in SECTIONS[name](sizes):
        label, *cells = figure.cells()
        print(f"  {label}: {' | '.join(filter(None, cells))}", flush=True)
        figures.append(asdict(figure))
    print(f"  took {time.monotonic() - started:.0f} s", flush=True)
    arguments = " ".join([name, *(f"{_flag(n)} {v}" for n, v in options.sizes.items())])
    about = {"arguments": arguments, "machine": report.machine(), "smoke": options.smoke}
    report.save(options.results, name, about | {"figures": figures})


def main() -> None:
    options = parse()
    if options.dir:
        tempfile.tempdir = str(options.dir.resolve())
    # `peer` measures all that `steps` does.
    usual = [] if options.write_docs else [name for name in USUAL if name != "steps"]
    print(f"{report.machine()}\nMedians unless said, with the least and the most.")
    failed = []
    for name in options.sections or usual:
        try:
            measure(name, options)
        except (Exception, SystemExit) as error:
            print(f"  FAILED: {type(error).__name__}: {error}", file=sys.stderr, flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"These sections gave no result: {' '.join(failed)}")
    if options.write_docs:
        report.write_docs(report.load(options.results), options.page)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


if __name__ == "__main__":
    main()
