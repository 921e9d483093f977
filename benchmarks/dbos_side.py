"""One round of the same work on DBOS. Runs in DBOS's own environment, and writes JSON to a file."""

import hashlib
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from dbos import DBOS, SetWorkflowID

STEPS = 10
SIZE = 4096


def content(seed: str) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(SIZE)


@DBOS.step()
def produce(seed: str) -> bytes:
    return content(seed)


@DBOS.workflow()
def run(name: str) -> dict[str, int]:
    return [{"sizeBytes": len(produce(f"{name}/{n}"))} for n in range(STEPS)][-1]


def timed(name: str) -> float:
    started = time.perf_counter()
    with SetWorkflowID(name):
        output = run(name)
    elapsed = time.perf_counter() - started
    if output != {"sizeBytes": SIZE}:
        raise RuntimeError(f"{name} returned {output}")
    return elapsed


def check(name: str) -> None:
    stored = [step["output"] for step in DBOS.list_workflow_steps(name)]
    expected = [content(f"{name}/{n}") for n in range(STEPS)]
    if stored != expected or DBOS.get_workflow_status(name).status != "SUCCESS":
        raise RuntimeError(f"DBOS did not store the results of {name}")


def steps_per_second(label: str, threads: int, seconds: float) -> float:
    def work(thread: int) -> list[str]:
        names: list[str] = []
        while not names or time.perf_counter() < started + seconds:
            names.append(f"{label}-{threads}-{thread}-{len(names)}")
            timed(names[-1])
        return names

    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        names = [name for some in pool.map(work, range(threads)) for name in some]
    elapsed = time.perf_counter() - started
    for name in names:
        check(name)
    return len(names) * STEPS / elapsed


def main(url: str, label: str, seconds: str, idle_runs: str, output: str) -> None:
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    try:
        steps_per_second(f"{label}-warm", 8, 0)
        names = [f"{label}-idle-{n}" for n in range(int(idle_runs))]
        idle = statistics.median(timed(name) * 1000 / STEPS for name in names)
        for name in names:
            check(name)
        rates = {n: steps_per_second(label, n, float(seconds)) for n in (1, 8, 32)}
    finally:
        DBOS.destroy()
    Path(output).write_text(json.dumps({"version": version("dbos"), "idle": idle, "rates": rates}))


if __name__ == "__main__":
    main(*sys.argv[1:])
