"""Fair turns between tenants, and a rate that holds over several workers."""

import math
import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import HERE, Stepwell, await_start, running
from benchmarks.sizes import Sizes
from benchmarks.workload import STEPS, require

_SHORT_RUN = 3
_RATE = 5
"""That of the tool `paced`."""
_WORKERS = 3


def tenants(sizes: Sizes) -> Iterator[Figure]:
    yield _behind_a_backlog(sizes)
    count = math.ceil(sizes.queued / 10)
    rounds = [(_rate(count, count), _rate(count, 1)) for _ in range(sizes.rounds)]
    many, one = map(list, zip(*rounds, strict=True))
    yield Figure(f"{count:,} tenants", "steps/s", many, ("at least", 0.8), "one tenant", one)
    yield from _beside_a_rate(sizes)


def _behind_a_backlog(sizes: Sizes) -> Figure:
    script = [work.call("pause_and_produce", path="a.bin", seed="a", size=1)]
    with running("embedded", "--concurrency", 4) as app:
        last = work.submit(app, [{"script": script, "tenant": "large"}] * sizes.queued, 500)[-1]
        waits = []
        for number in range(math.ceil(sizes.samples / 3)):
            run = app.create("/v1/runs", script=script, tenant=f"small-{number}")
            run = work.wait(app, run["runId"])
            waits.append((_time(run, "startedAt") - _time(run, "createdAt")) * 1000)
        require(app.read(f"/v1/runs/{last}")["status"] == "queued", "the backlog ran out")
    name = f"one run's wait behind another tenant's {sizes.queued:,}"
    return Figure(name, "ms", waits, ("under", 150), statistic="worst")


def _rate(runs: int, tenants: int) -> float:
    requests = [
        {"script": work.request(str(n))["script"][:_SHORT_RUN], "tenant": f"t{n % tenants}"}
        for n in range(runs)
    ]
    with running("embedded") as app:
        work.idle_ms_per_step(app, "warm-up")
        started = time.perf_counter()
        work.drain(app, work.submit(app, requests, 500)[-1])
        elapsed = time.perf_counter() - started
        require(not app.read("/v1/runs", status="failed", limit=1)["runs"], "a run failed")
    return runs * _SHORT_RUN / elapsed


def _beside_a_rate(sizes: Sizes) -> Iterator[Figure]:
    with running("redis", project=HERE / "workflow_project") as app:
        for _ in range(_WORKERS - 1):
            app.start("worker")
        log = app.folder / "output.log"
        await_start(lambda: log.read_text().count("worker.ready") >= _WORKERS, app.folder)
        _load(app, sizes)
        alone = [_load(app, sizes) for _ in range(sizes.rounds)]
        calls = [{"script": [work.call("paced")]}] * _RATE * (math.ceil(sizes.seconds * 2) + 1)
        undisturbed = _achieved(app, work.submit(app, calls))
        ids = work.submit(app, calls)
        beside = [_load(app, sizes)]
        while app.read(f"/v1/runs/{ids[-1]}")["endedAt"] is None:
            beside.append(_load(app, sizes))
        loaded = _achieved(app, ids)
    name = f"a tool at {_RATE}/s, {_WORKERS} workers on Redis"
    yield Figure(name, "starts/s", [undisturbed], ("at least", 0.9), "its rate", [_RATE])
    name = "the same, with every slot and both cores busy"
    yield Figure(name, "starts/s", [loaded], ("at least", 0.9), "its rate", [_RATE])
    yield Figure("other tools beside it", "steps/s", beside, ("at least", 0.9), "alone", alone)


def _achieved(app: Stepwell, ids: list[str]) -> float:
    starts = sorted(work.wait(app, run_id)["output"] for run_id in ids)
    spans = [last - first for first, last in zip(starts, starts[_RATE:], strict=False)]
    require(min(spans) >= 1, f"{_RATE + 1} calls started in {min(spans):.3f} s")
    return _RATE * len(spans) / sum(spans)


def _load(app: Stepwell, sizes: Sizes) -> float:
    """By the runs' own dates, since other runs go on after them."""
    ids = work.submit(app, [work.request(f"{time.monotonic()}-{n}") for n in range(sizes.runs)])
    runs = [work.wait(app, run_id) for run_id in reversed(ids)]
    end = max(_time(run, "endedAt") for run in runs)
    return sizes.runs * STEPS / (end - _time(runs[-1], "createdAt"))


def _time(run: dict[str, Any], field: str) -> float:
    return datetime.fromisoformat(run[field]).timestamp()
