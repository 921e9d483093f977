"""The long sections: a deep backlog, and a million steps."""

import time
from collections.abc import Iterator
from datetime import datetime

import redis

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import STEPS, require
from stepwell_worker.writer.dispatcher import WINDOW


def backlog(sizes: Sizes) -> Iterator[Figure]:
    """The worker starts once the backlog is whole, and only its front is drained."""
    few, shallow = sizes.few_queued, []
    require(sizes.queued > few * (sizes.rounds + 1), "--queued is too few for these rounds")
    with running("redis", worker=False) as app, redis.Redis("127.0.0.1", app.redis_port) as broker:
        ids = _queue(app, range(sizes.queued))
        with work.sampling(lambda: broker.llen("stepwell:queue:default"), 0.2) as tasks:
            app.start("worker")
            firsts = range(0, few * sizes.rounds, few)
            deep = [_drain_rate(app, ids[first : first + few], first) for first in firsts]
            waits = [_high_wait(app, f"high-{n}") for n in range(5)]
        require(max(tasks), "no task was seen in Redis")
        require(not app.read("/v1/runs", status="failed")["runs"], "a run failed")
    with running("redis") as app:
        for first in firsts:
            ids = _queue(app, range(first, first + few))
            shallow.append(_drain_rate(app, ids, first))
            work.drain(app, ids[-1])
    name = f"draining {sizes.queued:,} queued runs"
    yield Figure(name, "steps/s", deep, ("at least", 0.8), f"{few:,} runs", shallow)
    yield Figure("until a `high` run starts", "s", waits, ("under", 1), statistic="worst")
    yield Figure("waiting in Redis", "tasks", tasks, ("at most", WINDOW), statistic="worst")


def _queue(app: Stepwell, numbers: range) -> list[str]:
    batches = (numbers[at : at + 1000] for at in range(0, len(numbers), 1000))
    return [i for b in batches for i in work.submit(app, [work.request(str(n)) for n in b], 1000)]


def _drain_rate(app: Stepwell, ids: list[str], first: int) -> float:
    """Runs start in order, so their start times give the rate, without the first slots' rush."""
    start, end = len(ids) // 5, len(ids) - 1
    last, early = (_started(work.wait(app, ids[n])) for n in (end, start))
    for n in start, end:
        work.check(app, ids[n], str(first + n))
    return (end - start) * STEPS / (last - early)


def _high_wait(app: Stepwell, name: str) -> float:
    sent = time.time()
    run_id = app.create("/v1/runs", **work.request(name), priority="high")["runId"]
    return _started(work.wait(app, run_id)) - sent


def _started(run: dict[str, str]) -> float:
    return datetime.fromisoformat(run["startedAt"]).timestamp()


def million(sizes: Sizes) -> Iterator[Figure]:
    runs, peaks, rates = max(sizes.steps // STEPS // 20, 1), [], []
    with running("embedded") as app:
        wal = app.db.with_name(f"{app.db.name}-wal")
        for part in range(20):
            started = time.perf_counter()
            with work.sampling(lambda: (app.memory(), wal.stat().st_size), 0.1) as seen:
                for first in range(part * runs, (part + 1) * runs, 1000):
                    ids = _queue(app, range(first, min(first + 1000, (part + 1) * runs)))
                    work.drain(app, ids[-1])
                    work.check(app, ids[0], str(first))
            rates.append(runs * STEPS / (time.perf_counter() - started))
            peaks.append([max(values) / 1e6 for values in zip(*seen, strict=True)])
            print(
                f"  {(part + 1) * runs * STEPS:>9,} steps, {rates[-1]:,.0f} a second: memory "
                f"{peaks[-1][0]:.0f} MB, WAL {peaks[-1][1]:.1f} MB, "
                f"database {app.db.stat().st_size / 1e6:,.0f} MB",
                flush=True,
            )
        require(not app.read("/v1/runs", status="failed")["runs"], "a run failed")
    late, early = f"last quarter of {20 * runs * STEPS:,} steps", "second quarter"
    for name, values in zip(("memory", "the WAL"), zip(*peaks, strict=True), strict=True):
        last, second = list(values[15:]), list(values[5:10])
        yield Figure(f"{name}, {late}", "MB", last, ("under", 1.2), early, second, "worst")
    yield Figure(f"the rate, {late}", "steps/s", rates[15:], None, early, rates[5:10])
