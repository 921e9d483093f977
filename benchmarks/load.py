"""Speed under load, and cost at rest."""

import hashlib
import math
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial

import apsw

from benchmarks import product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import MODES, Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, SIZE, require

NAMES = {"embedded": "embedded", "redis": "on Redis"}


def idle_runs(sizes: Sizes) -> int:
    return math.ceil(sizes.samples / 10)


def one_round(
    mode: str, sizes: Sizes, variables: dict[str, str] | None = None
) -> tuple[float, float]:
    """Steps a second under load, and milliseconds a step of one run alone."""
    with running(mode, variables=variables) as app:
        work.steps_per_second(app, "warm-up", min(sizes.runs, 30))
        alone = [work.idle_ms_per_step(app, f"idle-{n}") for n in range(idle_runs(sizes))]
        return work.steps_per_second(app, "load", sizes.runs), statistics.median(alone)


def steps(sizes: Sizes) -> Iterator[Figure]:
    for mode, name in NAMES.items():
        rates, alone = zip(*(one_round(mode, sizes) for _ in range(sizes.rounds)), strict=True)
        yield Figure(name, "steps/s", list(rates))
        yield Figure(f"{name}, one run alone", "ms a step", list(alone))


def waiting(sizes: Sizes) -> Iterator[Figure]:
    with running("embedded", "--concurrency", 100) as app:
        work.idle_ms_per_step(app, "warm-up")
        make = partial(work.request, tool="pause_and_produce")
        rates = [work.steps_per_second(app, str(n), sizes.runs, make) for n in range(sizes.rounds)]
    name = "tools that wait 100 ms, 100 slots"
    yield Figure(name, "steps/s", rates, ("at least", 0.85), "the ideal", [1000])


def large(sizes: Sizes) -> Iterator[Figure]:
    ours, direct = [], []
    with running("embedded") as app:
        for turn in range(sizes.rounds):
            seeds = [f"{turn}/{n}" for n in range(sizes.large_mib)]
            ours.append(_large_writes(app, seeds))
            direct.append(_direct_writes(seeds))
    yield Figure("1 MiB binary writes", "MB/s", ours, ("at least", 1 / 3), "SQLite alone", direct)


def _large_writes(app: Stepwell, seeds: list[str]) -> float:
    calls = [work.call("produce_large", path=f"{seed}.bin", seed=seed) for seed in seeds]
    requests = [{"script": calls[at : at + 10]} for at in range(0, len(calls), 10)]
    started = time.perf_counter()
    ids = work.submit(app, requests)
    work.drain(app, ids[-1])
    elapsed = time.perf_counter() - started
    for n, seed in enumerate(seeds):
        stored = app.get(f"/v1/runs/{ids[n // 10]}/workspace/exports?path={seed}.bin").content
        require(stored == large_content(seed), f"the bytes of {seed}.bin")
    return len(seeds) * MIB / 1e6 / elapsed


def large_content(seed: str) -> bytes:
    return work.content(seed) + _noise()


@cache
def _noise() -> bytes:
    return work.content("", MIB - SIZE)


def _direct_writes(seeds: list[str]) -> float:
    blobs = [large_content(seed) for seed in seeds]
    with product.scratch() as folder, closing(apsw.Connection(str(folder / "direct.db"))) as db:
        for pragma in ("journal_mode", "wal"), ("synchronous", "full"), ("fullfsync", 1):
            db.pragma(*pragma)
        db.execute("CREATE TABLE blobs (hash BLOB UNIQUE, data BLOB)")
        started = time.perf_counter()
        for at in range(0, len(blobs), 8):
            with db:
                rows = ((hashlib.sha256(data).digest(), data) for data in blobs[at : at + 8])
                db.executemany("INSERT INTO blobs VALUES (?, ?)", rows)
        return len(blobs) * MIB / 1e6 / (time.perf_counter() - started)


def export(sizes: Sizes) -> Iterator[Figure]:
    port, ours, bare = product.free_port(), [], []
    bare_url, command = (
        f"http://127.0.0.1:{port}/",
        [sys.executable, product.HERE / "bare.py", port],
    )
    with running("embedded") as app, product.process(command, app.folder):
        route = _one_export(app)
        product.await_start(lambda: product.answers(app, bare_url), app.folder)
        for _ in range(sizes.rounds):
            ours.append(_wrk(str(app.base_url.join(route)), sizes.seconds))
            bare.append(_wrk(bare_url, sizes.seconds))
    yield Figure("a 4 KiB export", "requests/s", ours, ("at least", 0.5), "a bare route", bare)


def _one_export(app: Stepwell) -> str:
    work.seed(app, thread := work.new_thread(app), 1, SIZE)
    route = f"/v1/threads/{thread}/workspace/exports?path=0.bin"
    require(app.get(route).content == work.content(f"{thread}/0"), "the export's bytes")
    return route


def _wrk(url: str, seconds: float) -> float:
    command = [product.program("wrk"), "-t1", "-c32", f"-d{math.ceil(seconds)}s", url]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    require("Non-2xx" not in printed and "Socket errors" not in printed, printed)
    return float(re.findall(r"Requests/sec:\s*(\S+)", printed)[0])


def reads(sizes: Sizes) -> Iterator[Figure]:
    for mode in MODES:
        with running(mode) as app:
            delays = _reads_under_load(app, sizes.runs * 2)
        name = f"an export while writes run flat out, {NAMES[mode]}"
        yield Figure(name, "ms", delays, ("under", 100), statistic="99th percentile")


def _reads_under_load(app: Stepwell, runs: int) -> list[float]:
    route, requests = _one_export(app), [work.request(str(n)) for n in range(runs)]
    with work.sampling(lambda: work.fetch_ms(app, route), 0.005) as delays:
        ids = work.submit(app, requests)
        work.drain(app, ids[-1])
    require(not app.read("/v1/runs", status="failed")["runs"], "a run failed")
    return delays


def idle(sizes: Sizes) -> Iterator[Figure]:
    ready, working, busy, memory = [], [], [], []
    for _ in range(sizes.rounds):
        with running("embedded") as app:
            ready.append(app.ready_seconds)
            first = work.ms(work.execute, app, [work.call("pause", label="", seconds=0)])
            working.append(app.ready_seconds + first / 1000)
            work.idle_ms_per_step(app, "first")
            before, seconds = app.processor_seconds(), sizes.seconds * 2.5
            time.sleep(seconds)
            busy.append((app.processor_seconds() - before) / seconds * 100)
            memory.append(app.memory() / 1e6)
    yield Figure("`stepwell serve`, until healthy", "s", ready, ("under", 2))
    yield Figure("until its first run has completed", "s", working, ("under", 2))
    yield Figure("idle, processor", "% of a core", busy, ("under", 2))
    yield Figure("idle, resident memory", "MB", memory, ("under", 150))
