"""Thousands of runs at once, each of three async steps that only wait."""

import time
from collections.abc import Iterator

from benchmarks import peer
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.load import NAMES
from benchmarks.product import running
from benchmarks.sizes import Sizes
from benchmarks.workload import require

STEPS = 3


def flight(sizes: Sizes) -> Iterator[Figure]:
    runs, ideal = sizes.flight_runs, [STEPS * sizes.pause]
    for mode, where in NAMES.items():
        seconds, peaks = _rounds(mode, runs, sizes)
        name = f"{runs:,} waiting runs, {where}"
        yield Figure(name, "s", seconds, ("at most", 1.3), "the ideal", ideal)
        yield Figure(f"{name}, peak memory", "MB", peaks, statistic="worst")
    name, theirs = _on_dbos(runs, sizes)
    yield Figure(f"the same on {name}", "s", [theirs["seconds"]], None, "the ideal", ideal)
    yield Figure("its peak memory, without PostgreSQL", "MB", [theirs["peak"] / 1e6])


def crowd(sizes: Sizes) -> Iterator[Figure]:
    runs = sizes.crowd_runs
    ours = {where: _rounds(mode, runs, sizes) for mode, where in NAMES.items()}
    versus, theirs = _on_dbos(runs, sizes)
    for where, (seconds, peaks) in ours.items():
        name = f"{runs:,} waiting runs, {where}"
        yield Figure(name, "s", seconds, ("at most", 0.25), versus, [theirs["seconds"]])
        yield Figure(f"{name}, peak memory", "MB", peaks, ("under", 500), statistic="worst")
    yield Figure("DBOS's peak memory, without PostgreSQL", "MB", [theirs["peak"] / 1e6])


def _rounds(mode: str, runs: int, sizes: Sizes) -> tuple[list[float], list[float]]:
    seconds, peaks = [], []
    for _ in range(sizes.rounds):
        with running(mode, "--concurrency", runs) as app:
            work.execute(app, _script("warm-up", 0))
            requests = [{"script": _script(str(n), sizes.pause)} for n in range(runs)]
            started = time.perf_counter()
            ids = work.submit(app, requests)
            work.drain(app, ids[-1])
            seconds.append(time.perf_counter() - started)
            peaks.append(app.peak_memory() / 1e6)
            for n, run_id in enumerate(ids):
                output = work.wait(app, run_id)["output"]
                require(output == f"{n}/{STEPS - 1}", f"the output of {run_id}")
        print(f"  {NAMES[mode]}: {seconds[-1]:.1f} s, {peaks[-1]:.0f} MB", flush=True)
    return seconds, peaks


def _script(name: str, seconds: float) -> list[object]:
    return [work.call("pause", label=f"{name}/{n}", seconds=seconds) for n in range(STEPS)]


def _on_dbos(runs: int, sizes: Sizes) -> tuple[str, dict[str, float]]:
    """One round, as it takes minutes."""
    with peer.postgres() as server:
        result = peer.on_dbos("dbos_flight.py", f"{server}/flight", runs, STEPS, sizes.pause)
    return f"DBOS {result['version']} on PostgreSQL", result
