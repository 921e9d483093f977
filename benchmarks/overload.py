"""What the heaviest loads within the limits cost in memory, and cost a bystander in time."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.load import NAMES, large_content
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import MIB, require

_AT_ONCE = 8
_VALUES_A_MIB = 31_000
"""A body of 16 MiB then has nearly as many values as one may."""


def listings(sizes: Sizes) -> Iterator[Figure]:
    for mode, where in NAMES.items():
        with running(mode, "--concurrency", sizes.slots + 1) as app:
            delays, seconds = _reads_beside_listings(app, sizes)
        name = f"a `read_file` run beside {sizes.slots} runs that list, {where}"
        yield Figure(name, "ms", delays, ("under", 500), statistic="99th percentile")
        yield Figure(f"those runs, {where}", "s", seconds)


def _reads_beside_listings(app: Stepwell, sizes: Sizes) -> tuple[list[float], list[float]]:
    files, numbers = sizes.fork_files, count()
    firsts = range(0, files, 1000)
    script = [work.call("take_notes", first=at, count=min(1000, files - at)) for at in firsts]
    root = work.execute(app, script, work.new_thread(app))["runId"]
    own, *forks = (work.new_thread(app, forkFrom=root) for _ in range(sizes.slots + 1))

    def read() -> None:
        """The workspace is too large to come with the claim, so the worker has to ask."""
        number = next(numbers) * 100 % files + 1
        run = work.execute(app, [work.call("read_file", path=f"{number}.txt")], own)
        require(f"note {number}." in json.dumps(run["output"]), f"the text of {number}.txt")

    def list_all() -> None:
        script = [work.call("list_files", glob="*.md")] * 5
        for run_id in work.submit(app, [{"script": script, "threadId": each} for each in forks]):
            total = work.wait(app, run_id)["output"]["total"]
            require(total == len(range(0, files, 100)), f"the listing of {run_id}")

    read()
    with work.sampling(lambda: work.ms(read), 0.005) as delays:
        seconds = [work.ms(list_all) / 1000 for _ in range(sizes.rounds)]
    return delays, seconds


def bodies(sizes: Sizes) -> Iterator[Figure]:
    size, most = sizes.body_mib * MIB, sizes.body_mib * _VALUES_A_MIB
    cases = {
        "`{}` values": lambda n: _weighing([{}] * (size // 3 - 100), ""),
        f"{most:,} values": lambda n: _weighing([{}] * most, str(n) * (size - 3 * most - 300)),
        "files": lambda n: _writing(n, sizes.body_mib),
    }
    for mode, where in NAMES.items():
        for what, script in cases.items():
            with running(mode) as app, ThreadPoolExecutor(_AT_ONCE) as pool:
                work.idle_ms_per_step(app, "first")
                sent = [_body(script(n)) for n in range(_AT_ONCE)]
                accepted = sum(pool.map(_send, [app] * _AT_ONCE, sent))
                require(accepted == _AT_ONCE or what == "`{}` values", f"{what} were refused")
                name = f"{_AT_ONCE} bodies of {sizes.body_mib} MiB of {what}, {accepted} accepted"
                yield _peak(app, f"{name}, {where}")


def _weighing(values: list[object], text: str) -> list[object]:
    return [work.call("weigh", values=values, text=text)]


def _writing(seed: int, files: int) -> list[object]:
    texts = (work.content(f"{seed}/{n}", MIB // 2 - 100).hex() for n in range(files))
    written = [{"path": f"{n}.txt", "content": text} for n, text in enumerate(texts)]
    return [{"type": "artifact.write", "files": written}]


def _body(script: list[object]) -> bytes:
    return json.dumps({"script": script}, separators=(",", ":")).encode()


def _send(app: Stepwell, body: bytes) -> bool:
    """Whether it was within the limits, in which case its run has completed."""
    answer = app.post("/v1/runs", content=body, headers={"Content-Type": "application/json"})
    require(answer.status_code in (202, 413), f"{answer.status_code} {answer.text[:300]}")
    return answer.is_success and bool(work.wait(app, answer.json()["runId"]))


def staging(sizes: Sizes) -> Iterator[Figure]:
    for mode, where in NAMES.items():
        with running(mode, "--concurrency", sizes.slots) as app:
            shared = {"files": sizes.step_mib, "parties": sizes.slots}
            calls = [work.call("fill", seed=str(n), **shared) for n in range(sizes.slots)]
            ids = work.submit(app, [{"script": [call]} for call in calls])
            seconds = work.ms(work.drain, app, ids[-1]) / 1000
            name = f"{sizes.slots} steps of {sizes.step_mib} MiB at once, {where}"
            yield _peak(app, name)
            for n, run_id in enumerate(ids):
                work.wait(app, run_id)
                stored = app.get(f"/v1/runs/{run_id}/workspace/exports?path=0.bin").content
                require(stored == large_content(f"{n}/0"), f"the bytes of {run_id}")
            yield Figure(name, "s", [seconds])


def _peak(app: Stepwell, name: str) -> Figure:
    return Figure(f"{name}, peak memory", "MiB", [app.peak_memory() / MIB], ("under", 1536))
