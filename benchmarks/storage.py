"""What a large file costs Redis and the database when its bytes go to an object store."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import apsw
import redis

from benchmarks import product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import HERE, Stepwell, peak_of, running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, require
from tests.support.seaweed import Seaweed

_TARGET = "under", 1.0


def storage(sizes: Sizes) -> Iterator[Figure]:
    product.program("weed")
    with product.scratch() as folder, Seaweed(folder / "seaweed") as seaweed:
        url = seaweed.start().new_url()
        project = shutil.copytree(HERE / "storage_project", folder / "project")
        (project / "stepwell.toml").write_text(f'[storage]\nurl = "{url}"\n')
        with running("redis", variables=seaweed.environment, project=project) as app:
            yield from _measure(app, folder / "random.bin", sizes.workspace_mib)
        held = sum(each["size"] for page in seaweed.objects(url).list() for each in page)
        require(held >= 2 * sizes.workspace_mib * MIB, "the bucket lacks the files' bytes")


def _measure(app: Stepwell, source: Path, mib: int) -> Iterator[Figure]:
    size, thread = mib * MIB, work.new_thread(app)
    hashes = {"in.bin": _make(source, mib)}
    files = f"/v1/threads/{thread}/workspace"

    def put() -> None:
        with source.open("rb") as file:
            blocks, length = iter(lambda: file.read(MIB), b""), {"content-length": str(size)}
            answer = app.put(f"{files}/files/in.bin", content=blocks, headers=length)
        require(answer.status_code == 202, answer.text)
        work.wait(app, answer.json()["runId"])

    def read() -> None:
        run = work.execute(app, [work.call("hash_of", path="in.bin")], thread)
        require(run["output"] == hashes["in.bin"], "the hash that the tool found")

    def write() -> None:
        run = work.execute(app, [work.call("make", path="out.bin", mib=mib)], thread)
        hashes["out.bin"] = run["output"]

    def export() -> None:
        found = hashlib.sha256()
        with app.stream("GET", f"{files}/exports?path=out.bin") as answer:
            for data in answer.iter_raw():
                found.update(data)
        require(found.hexdigest() == hashes["out.bin"], "the hash of the export")

    work.execute(app, [work.call("make", path="warm-up", mib=0)])
    before = {each: each.memory_info().rss for each in app.processes()}
    stages = {"a PUT": put, "a tool's read": read, "a tool's write": write, "an export": export}
    for name, action in stages.items():
        yield from _stage(app, name, action, mib)
    growth = [(peak_of(each) - rss) / 1e6 for each, rss in before.items()]
    yield Figure("the growth of a process", "MB", growth, ("at most", 200), statistic="worst")


def _stage(app: Stepwell, name: str, action: Callable[[], None], mib: int) -> Iterator[Figure]:
    """A log that starts over hides what was written, so the writer's own count is given too."""
    before, started = _counters(app), time.perf_counter()
    action()
    elapsed = time.perf_counter() - started
    network, database, log, written = (
        [(new - old) * 100 / (mib * MIB)] for old, new in zip(before, _counters(app), strict=True)
    )
    yield Figure(f"{name} of {mib:,} MiB", "MB/s", [mib * MIB / 1e6 / elapsed])
    yield Figure("into and out of Redis", "%", network, _TARGET)
    yield Figure("the growth of the database and its log", "%", [database[0] + log[0]], _TARGET)
    yield Figure("all that the writer wrote to disk", "%", written)


def _counters(app: Stepwell) -> tuple[int, int, int, int]:
    with redis.Redis("127.0.0.1", app.redis_port) as client:
        stats = client.info("stats")
    with closing(apsw.Connection(str(app.db), apsw.SQLITE_OPEN_READONLY)) as db:
        database = db.pragma("page_count") * db.pragma("page_size")
    (writer,) = (each for each in app.started if "writer" in each.cmdline())
    return (
        stats["total_net_input_bytes"] + stats["total_net_output_bytes"],
        database,
        Path(f"{app.db}-wal").stat().st_size,
        writer.io_counters().write_bytes,
    )


def _make(path: Path, mib: int) -> str:
    """Write random bytes, and give their hash."""
    hashed = hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(mib):
            file.write(block := os.urandom(MIB))
            hashed.update(block)
    return hashed.hexdigest()
