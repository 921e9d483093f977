"""The work that sections share, and the checks of its results, made after the clock has stopped."""

import base64
import hashlib
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import Any

from benchmarks.product import Stepwell

STEPS = 10
SIZE = 4096
MIB = 2**20
PATIENCE = 600
Maker = Callable[[str], dict[str, Any]]
"""Gives the request for a run of that name."""


def require(holds: object, fault: str) -> None:
    if not holds:
        sys.exit(f"The benchmark's results are wrong: {fault}")


def content(seed: str, size: int = SIZE) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(size)


def call(tool: str, **arguments: Any) -> dict[str, Any]:
    return {"type": "tool.call", "toolName": tool, "arguments": arguments}


def request(name: str, tool: str = "produce") -> dict[str, Any]:
    calls = [call(tool, path=f"{n}.bin", seed=f"{name}/{n}", size=SIZE) for n in range(STEPS)]
    return {"script": calls}


def submit(app: Stepwell, requests: list[dict[str, Any]], batch: int = 100) -> list[str]:
    ids: list[str] = []
    for first in range(0, len(requests), batch):
        answer = app.create("/v1/runs/batch", runs=requests[first : first + batch])
        ids += [run["runId"] for run in answer["runs"]]
    return ids


def wait(app: Stepwell, run_id: str) -> dict[str, Any]:
    deadline = time.monotonic() + PATIENCE
    while (run := app.read(f"/v1/runs/{run_id}", wait=60))["endedAt"] is None:
        require(time.monotonic() < deadline, f"run {run_id} did not end in {PATIENCE} s")
    require(run["status"] == "completed", str(run))
    return run


def drain(app: Stepwell, last: str) -> None:
    """Waiting for each run in turn would take the cores from what is being measured."""
    wait(app, last)
    for status in ("queued", "running"):
        while unfinished := app.read("/v1/runs", status=status, limit=1)["runs"]:
            wait(app, unfinished[0]["runId"])


def execute(app: Stepwell, script: list[Any], thread: str | None = None) -> dict[str, Any]:
    return wait(app, app.create("/v1/runs", script=script, threadId=thread)["runId"])


def check(app: Stepwell, run_id: str, name: str) -> None:
    require(wait(app, run_id)["output"] == {"sizeBytes": SIZE}, f"the output of {run_id}")
    workspace = app.read(f"/v1/runs/{run_id}/workspace")
    found = {file["path"]: base64.b64decode(file["content"]["data"]) for file in workspace["files"]}
    expected = {f"{n}.bin": content(f"{name}/{n}") for n in range(STEPS)}
    require(found == expected and len(workspace["versions"]) == STEPS, f"the files of {run_id}")


def steps_per_second(app: Stepwell, label: str, runs: int, make: Maker = request) -> float:
    names = [f"{label}-{n}" for n in range(runs)]
    requests = [make(name) for name in names]
    started = time.perf_counter()
    ids = submit(app, requests)
    drain(app, ids[-1])
    elapsed = time.perf_counter() - started
    for run_id, name in zip(ids, names, strict=True):
        check(app, run_id, name)
    return runs * STEPS / elapsed


def idle_ms_per_step(app: Stepwell, name: str) -> float:
    script, started = request(name)["script"], time.perf_counter()
    run = execute(app, script)
    elapsed = time.perf_counter() - started
    check(app, run["runId"], name)
    return elapsed * 1000 / STEPS


def seed(app: Stepwell, thread: str, files: int, size: int, *seeds: str) -> str:
    """One run that writes the numbered files once for each seed, as many a step as will fit."""
    most = min(1000, 8 * MIB // size)
    script = [
        call("produce_many", first=first, count=min(most, files - first), seed=each, size=size)
        for each in seeds or [thread]
        for first in range(0, files, most)
    ]
    return execute(app, script, thread)["runId"]


def new_thread(app: Stepwell, **more: Any) -> str:
    return app.create("/v1/threads", **more)["id"]


def ms(action: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    started = time.perf_counter()
    action(*args, **kwargs)
    return (time.perf_counter() - started) * 1000


def fetch_ms(app: Stepwell, route: str) -> float:
    return ms(lambda: app.get(route).raise_for_status())


def in_turn(count: int, measure: Callable[[Any], float], *subjects: Any) -> list[list[float]]:
    """Samples for each subject, taken alternately so that drift falls on all, after a warm-up."""
    turns = [[measure(subject) for subject in subjects] for _ in range(count + 1)]
    return [list(samples) for samples in zip(*turns[1:], strict=True)]


@contextmanager
def sampling(measure: Callable[[], Any], pause: float) -> Iterator[list[Any]]:
    """Measure again and again, on another thread, while the block runs."""
    samples, done = [], Event()

    def repeat() -> None:
        samples.append(measure())
        while not done.wait(pause):
            samples.append(measure())

    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(repeat)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()
