"""Litestream, with the configuration that users are given and a replica on the same disk."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import psutil

from benchmarks import load, product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import STEPS, require

CONFIG = product.HERE.parent / "examples/litestream.yml"
_RUNS_AHEAD = 200
_SMALL_FILE = 256


def cost(sizes: Sizes) -> Iterator[Figure]:
    """Five times the usual load, so that each round has several checkpoints."""
    for mode, name in load.NAMES.items():
        ours, plain = [], []
        for _ in range(sizes.rounds):
            with running(mode) as app:
                plain.append(_rate(app, sizes.runs * 5))
            with running(mode) as app, _replicating(app):
                ours.append(_rate(app, sizes.runs * 5))
        yield Figure(f"{name}, with Litestream", "steps/s", ours, None, "without", plain)


def _rate(app: Stepwell, runs: int) -> float:
    work.steps_per_second(app, "warm-up", min(runs, 30))
    return work.steps_per_second(app, "load", runs)


def wal(sizes: Sizes) -> Iterator[Figure]:
    """The files are small, since the replica keeps each page several times."""
    with running("embedded") as app, _replicating(app) as litestream:
        log, runs = Path(f"{app.db}-wal"), 0
        started, earlier = time.monotonic(), None
        with (
            work.sampling(lambda: log.stat().st_size / 1e6, 0.1) as lengths,
            work.sampling(lambda: work.ms(app.create, "/v1/threads"), 0.1) as waits,
        ):
            while earlier is None or time.monotonic() - started < sizes.wal_seconds:
                last = work.submit(app, [_small(runs + n) for n in range(_RUNS_AHEAD)])[-1]
                runs += _RUNS_AHEAD
                if earlier:
                    work.wait(app, earlier)
                earlier = last
            work.drain(app, last)
        rate = runs * STEPS / (time.monotonic() - started)
        require(not app.read("/v1/runs", status="failed")["runs"], "a run failed")
        memory = product.peak_of(litestream) / 1e6
    half = len(lengths) // 2
    yield Figure(
        f"the log in the second half of {sizes.wal_seconds:,} s of load",
        "MB",
        lengths[half:],
        ("under", 1.5),
        "the first half",
        lengths[: half + 1],
        statistic="worst",
    )
    yield Figure("the load", "steps/s", [rate])
    yield Figure("a request that commits", "ms", waits, statistic="99th percentile")
    yield Figure("Litestream's memory", "MB", [memory], statistic="worst")


def _small(run: int) -> dict[str, object]:
    calls = [
        work.call("produce", path=f"{n}.bin", seed=f"{run}/{n}", size=_SMALL_FILE)
        for n in range(STEPS)
    ]
    return {"script": calls}


@contextmanager
def _replicating(app: Stepwell) -> Iterator[psutil.Process]:
    """Afterwards the replica must pass `stepwell restore`, and hold every event."""
    program, replica = product.program("litestream"), app.folder / "replica"
    variables = {"STEPWELL_DB": str(app.db), "LITESTREAM_REPLICA_URL": replica.as_uri()}
    command: list[object] = [program, "replicate", "-config", CONFIG]
    with product.process(command, app.folder, variables=variables) as litestream:
        product.await_start(lambda: any(replica.glob("ltx/9/*.ltx")), app.folder)
        yield litestream
    copy, restored = app.folder / "copy.db", app.folder / "restored.db"
    _run([program, "restore", "-config", CONFIG, "-o", copy, app.db], variables)
    _run([sys.executable, "-m", "stepwell", "restore", copy, "--db", restored], {})
    require(_position(restored) == _position(app.db), "the replica lacks events")


def _run(command: list[str | os.PathLike[str]], variables: dict[str, str]) -> None:
    env = product.environment() | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    require(done.returncode == 0, (done.stdout + done.stderr)[-2000:])


def _position(path: Path) -> int:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as db:
        return int(db.execute("SELECT position FROM store").get)
