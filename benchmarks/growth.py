"""What a long history, a large workspace and an awkward diff cost."""

import random
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, SIZE, STEPS, require

READS = {"an export": "exports?path=50.bin", "a page of files": "files?limit=100"}


def history(sizes: Sizes) -> Iterator[Figure]:
    """Two servers, so that the short history does not share the long one's deeper indexes."""
    with running("embedded") as long, running("embedded") as short:
        owners = [_with_history(long, sizes.versions), _with_history(short, 200)]
        size = f"{sizes.versions:,} versions"
        for n, when in enumerate(("at present", "as of an old run")):
            for what, route in READS.items():
                subjects = [
                    (app, f"{owner[n]}/workspace/{route}")
                    for app, owner in zip((long, short), owners, strict=True)
                ]
                many, few = work.in_turn(sizes.samples, lambda s: work.fetch_ms(*s), *subjects)
                name = f"{what} {when}, {size}"
                yield Figure(name, "ms", many, ("under", 1.5), "200 versions", few)
        many, few = work.in_turn(sizes.samples // 5 + 1, _writing_ms, long, short)
        yield Figure(f"a step that writes, {size}", "ms", many, ("under", 1.5), "200 versions", few)


def _with_history(app: Stepwell, versions: int) -> tuple[str, str]:
    work.new_thread(app, id="t")
    old = work.seed(app, "t", 100, SIZE, "0")
    seeds = [str(n) for n in range(1, max(versions // 100, 2))]
    work.seed(app, "t", 100, SIZE, *seeds)
    owners = "/v1/threads/t", f"/v1/runs/{old}"
    for owner, seed in zip(owners, (seeds[-1], "0"), strict=True):
        stored = app.get(f"{owner}/workspace/{READS['an export']}").content
        require(stored == work.content(f"{seed}/50"), f"the export of {owner}")
    return owners


def _writing_ms(app: Stepwell) -> float:
    return work.ms(work.execute, app, work.request(str(time.time_ns()))["script"], "t") / STEPS


def files(sizes: Sizes) -> Iterator[Figure]:
    with running("embedded") as wide, running("embedded") as narrow:
        subjects = (wide, sizes.files), (narrow, 100)
        for app, count in subjects:
            work.seed(app, work.new_thread(app, id="t"), count, 64)
        measure = partial(_reading_ms, random.Random(1))
        many, few = work.in_turn(sizes.samples // 3 + 1, measure, *subjects)
    name = f"a step that reads one file among {sizes.files:,}"
    yield Figure(name, "ms", many, ("under", 2), "among 100", few)


def _reading_ms(chance: random.Random, subject: tuple[Stepwell, int]) -> float:
    app, count = subject
    script = [work.call("consume", path=f"{n}.bin") for n in chance.sample(range(count), STEPS)]
    return work.ms(work.execute, app, script, "t") / STEPS


def response(sizes: Sizes) -> Iterator[Figure]:
    """On Redis, where the API is a process of its own, which the seeding has not grown."""
    with running("redis") as app:
        seed_large(app, thread := work.new_thread(app), sizes.workspace_mib)
        before, route = app.api.memory_info().rss, f"/v1/threads/{thread}/workspace"
        with (
            work.sampling(lambda: app.api.memory_info().rss, 0.01) as memory,
            app.stream("GET", route) as answer,
        ):
            received = sum(map(len, answer.raise_for_status().iter_raw()))
        require(received > sizes.workspace_mib * MIB * 4 / 3, "the response was cut short")
    name = f"the API's growth while it sends a workspace of {sizes.workspace_mib:,} MiB"
    yield Figure(name, "MB", [(max(memory) - before) / 1e6], ("under", 100))


def seed_large(app: Stepwell, thread: str, mib: int) -> None:
    script = [work.call("produce_large", path=f"{n}.bin", seed=str(n)) for n in range(mib)]
    work.execute(app, script, thread)


def diffs(sizes: Sizes) -> Iterator[Figure]:
    pairs, seconds, others = _pairs(sizes.diff_kib * 1024), [], []
    with running("embedded") as app:
        for name, texts in pairs.items():
            writes = [{"path": "a.txt", "content": "".join(lines)} for lines in texts]
            run = work.execute(app, [{"type": "artifact.write", "files": [w]} for w in writes])
            route, health = f"/v1/runs/{run['runId']}", partial(work.fetch_ms, app, "/health")
            with work.sampling(health, 0.01) as delays:
                started = time.perf_counter()
                found = app.read(
                    f"{route}/workspace/diffs", path="a.txt", fromVersion=1, toVersion=2
                )
                seconds.append(time.perf_counter() - started)
            others += delays
            require(hunks := found["diff"].count("\n@@ "), f"the diff of {name} is empty")
            if name == "scattered":
                yield Figure(
                    "100 scattered edits", "hunks", [hunks], ("at least", 0.9), "edits", [100]
                )
    name = f"{len(pairs)} kinds of diff of two {sizes.diff_kib:,} KiB versions"
    yield Figure(name, "s", seconds, ("under", 2), statistic="worst")
    yield Figure("another request meanwhile", "ms", others, statistic="worst")


def _pairs(size: int) -> dict[str, list[list[str]]]:
    chance = random.Random(1)
    lines = [f"{n:031}\n" for n in range(size // 32)]
    edited = lines.copy()
    for n in range(100):
        edited[n * len(lines) // 100] = f"{'edited':31}\n"
    short = [f"{n:07}\n" for n in range(size // 8)]
    few = [f"{n:03}\n" for n in range(1000)]
    return {
        "scattered": [lines, edited],
        "shuffled": [short, chance.sample(short, len(short))],
        "reversed": [short, short[::-1]],
        "unrelated": [short, [f"x{line[1:]}" for line in short]],
        "two lines": [chance.choices(["a\n", "b\n"], k=size // 2) for _ in range(2)],
        "repeated lines": [chance.choices(few, k=size // 4) for _ in range(2)],
        "one line": [["a" * size], ["b" * size]],
    }
