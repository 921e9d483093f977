"""What workflows cost: their steps, waits, replays and children."""

import hashlib
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import peer, product
from benchmarks import workload as work
from benchmarks.figures import Figure
from benchmarks.load import NAMES
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes
from benchmarks.workload import SIZE, STEPS, require

_PROJECT = "--project", product.HERE / "workflow_project"


def rates(sizes: Sizes) -> Iterator[Figure]:
    with peer.postgres() as server:
        for mode, where in NAMES.items():
            scripts, flows = _rates(mode, sizes)
            name = f"a workflow's steps, {where}"
            yield Figure(name, "steps/s", flows, ("at least", 0.8), "a script's", scripts)
            url, database = (
                (f"{server}/flows", "PostgreSQL") if mode == "redis" else (None, "SQLite")
            )
            theirs = peer.on_dbos("dbos_side.py", url, "run", sizes.seconds, 1)
            versus = f"DBOS {theirs['version']} on {database}"
            yield Figure(name, "steps/s", flows, None, versus, [max(theirs["rates"].values())])


def _rates(mode: str, sizes: Sizes) -> list[list[float]]:
    def of_workflow(name: str) -> dict[str, Any]:
        return _request("produce_all", name=name, steps=STEPS, size=SIZE)

    def measure(make: work.Maker) -> float:
        return work.steps_per_second(app, str(time.monotonic()), sizes.runs, make)

    with running(mode, *_PROJECT) as app:
        return work.in_turn(sizes.rounds, measure, work.request, of_workflow)


def signals(sizes: Sizes) -> Iterator[Figure]:
    for mode, where in NAMES.items():
        with running(mode, *_PROJECT) as app:
            ids = work.submit(app, [_request("listen")] * (sizes.samples + 1))
            _until_waiting(app, ids[-1])
            delays = [work.ms(_wake, app, run_id) for run_id in ids]
        yield Figure(f"from a signal to its run's end, {where}", "ms", delays[1:], ("under", 50))


def maps(sizes: Sizes) -> Iterator[Figure]:
    files = sizes.fork_files // 10
    for mode, where in NAMES.items():
        with running(mode, *_PROJECT) as app:
            seconds = [_map(app, files, sizes.fork_files) for _ in range(sizes.rounds)]
        name = f"a map over {files:,} files of {sizes.fork_files:,}, {where}"
        yield Figure(name, "s", seconds, ("under", 5))


def _map(app: Stepwell, files: int, among: int) -> float:
    work.seed(app, thread := work.new_thread(app), among, SIZE)
    started = time.perf_counter()
    digests = _execute(app, _request("sign_all", files=files) | {"threadId": thread})
    elapsed = time.perf_counter() - started
    for n in range(files):
        expected = hashlib.sha256(work.content(f"{thread}/{n}")).hexdigest()
        merged = app.get(f"/v1/threads/{thread}/workspace/exports?path={n}.bin.sha256").text
        require(digests[n] == merged == expected, f"the hash of {n}.bin")
    return elapsed


def loops(sizes: Sizes) -> Iterator[Figure]:
    def seconds(times: int) -> list[float]:
        return [work.ms(_execute, app, _request("doze", times=times)) / 1000]

    many, few = sizes.waits, sizes.waits // 10
    with running("embedded", *_PROJECT) as app:
        before, long, after = seconds(few), seconds(many), seconds(few)
    yield Figure(f"a loop of {many:,} waits", "s", long, ("under", 12), f"{few:,}", before + after)


def replay(sizes: Sizes) -> Iterator[Figure]:
    """The worker that took the steps is stopped, so another has to replay them."""
    with running("redis", worker=False) as app:
        worker = app.start("worker", *_PROJECT)
        ids = work.submit(app, [_request("count", steps=sizes.waits)] * sizes.rounds)
        for run_id in ids:
            _until_waiting(app, run_id)
        worker.terminate()
        worker.wait(40)
        app.start("worker", *_PROJECT)
        outputs = [_wake(app, run_id) for run_id in ids]
    require(all(output["number"] == sizes.waits for output in outputs), "a replay's result")
    speeds = [sizes.waits / output["seconds"] for output in outputs]
    yield Figure(
        f"a replay of {sizes.waits:,} steps, on Redis", "steps/s", speeds, ("at least", 10_000)
    )


def sleepers(sizes: Sizes) -> Iterator[Figure]:
    def add(count: int) -> float:
        _until_waiting(app, work.submit(app, [_request("listen")] * count, 1000)[-1])
        return app.memory() / 1e6

    def processor() -> list[float]:
        busy = []
        for _ in range(sizes.rounds):
            before = app.processor_seconds()
            time.sleep(sizes.seconds)
            busy.append((app.processor_seconds() - before) / sizes.seconds * 100)
        return busy

    many, few = sizes.queued, sizes.queued // 4
    with running("embedded", *_PROJECT) as app:
        earlier, memory = add(few), add(many - few)
        busy = processor()
        _wake(app, app.read("/v1/runs", waitingFor="signal", limit=1)["runs"][0]["runId"])
    yield Figure(f"{many:,} waiting workflows, processor", "% of a core", busy, ("under", 2))
    yield Figure("their memory", "MB", [memory], ("under", 1.1), f"with {few:,}", [earlier])


def _request(workflow: str, /, **arguments: Any) -> dict[str, Any]:
    return {"workflow": workflow, "arguments": arguments}


def _execute(app: Stepwell, request: dict[str, Any]) -> Any:
    return work.wait(app, app.create("/v1/runs", **request)["runId"])["output"]


def _wake(app: Stepwell, run_id: str) -> Any:
    app.post(f"/v1/runs/{run_id}/signals", json={"name": "go"}).raise_for_status()
    return work.wait(app, run_id)["output"]


def _until_waiting(app: Stepwell, run_id: str) -> None:
    deadline = time.monotonic() + work.PATIENCE
    while (run := app.read(f"/v1/runs/{run_id}", wait=0.2))["waitingFor"] is None:
        require(run["endedAt"] is None and time.monotonic() < deadline, str(run))
