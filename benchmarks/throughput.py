"""Steps a second under load, and milliseconds a step when idle.

A run is ten tool calls, each of which writes 4 KiB of new binary content. Runs are submitted over
HTTP, and timed from the first submission until the API says that all have ended. After the clock
has stopped, every run's status and output, and every file's bytes, are checked.
"""

import argparse
import base64
import hashlib
import os
import platform
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import httpx
from product import MODES, running

STEPS = 10
SIZE = 4096
BATCH = 100
PATIENCE = 600


def request(name: str) -> dict[str, Any]:
    calls = [{"path": f"{n}.bin", "seed": f"{name}/{n}", "size": SIZE} for n in range(STEPS)]
    return {"script": [{"type": "tool.call", "toolName": "produce", "arguments": c} for c in calls]}


def get(http: httpx.Client, path: str, **query: Any) -> Any:
    return http.get(path, params=query).raise_for_status().json()


def wait(http: httpx.Client, run_id: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while get(http, f"/v1/runs/{run_id}", wait=60)["endedAt"] is None:
        if time.monotonic() > deadline:
            sys.exit(f"Run {run_id} did not end within {PATIENCE} s.")


def check(http: httpx.Client, run_id: str, name: str) -> None:
    run = get(http, f"/v1/runs/{run_id}")
    if (run["status"], run["output"]) != ("completed", {"sizeBytes": SIZE}):
        sys.exit(f"A run ended wrongly: {run}")
    workspace = get(http, f"/v1/runs/{run_id}/workspace")
    found = {file["path"]: base64.b64decode(file["content"]["data"]) for file in workspace["files"]}
    expected = {
        f"{n}.bin": hashlib.shake_128(f"{name}/{n}".encode()).digest(SIZE) for n in range(STEPS)
    }
    if found != expected or len(workspace["versions"]) != STEPS:
        sys.exit(f"Run {run_id} has the wrong files.")


def steps_per_second(http: httpx.Client, label: str, runs: int) -> float:
    names = [f"{label}-{n}" for n in range(runs)]
    requests = [request(name) for name in names]
    ids: list[str] = []
    started = time.perf_counter()
    for first in range(0, runs, BATCH):
        answer = http.post("/v1/runs/batch", json={"runs": requests[first : first + BATCH]})
        ids += [run["runId"] for run in answer.raise_for_status().json()["runs"]]
    # Waiting for each run in turn would take the cores from what is being measured.
    wait(http, ids[-1])
    for status in ("queued", "running"):
        while unfinished := get(http, "/v1/runs", status=status, limit=1)["runs"]:
            wait(http, unfinished[0]["runId"])
    elapsed = time.perf_counter() - started
    for run_id, name in zip(ids, names, strict=True):
        check(http, run_id, name)
    return runs * STEPS / elapsed


def idle_ms_per_step(http: httpx.Client, name: str) -> float:
    body = request(name)
    started = time.perf_counter()
    run_id = http.post("/v1/runs", json=body).raise_for_status().json()["runId"]
    wait(http, run_id)
    elapsed = time.perf_counter() - started
    check(http, run_id, name)
    return elapsed * 1000 / STEPS


def spread(values: list[float], digits: int) -> str:
    median, low, high = statistics.median(values), min(values), max(values)
    return f"{median:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("use 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, help="only this one")
    parser.add_argument("--runs", type=positive, default=500, help="runs a round (500)")
    parser.add_argument("--rounds", type=positive, default=3, help="rounds under load (3)")
    parser.add_argument("--idle-runs", type=positive, default=30, help="runs, one by one (30)")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure (the temporary)")
    options = parser.parse_args()

    print(f"{os.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    print(f"{options.rounds} x {options.runs} runs of {STEPS} steps; median (least to most)\n")
    print(f"{'mode':10}{'steps/s':28}ms a step, idle")
    for mode in [options.mode] if options.mode else MODES:
        with running(mode, options.dir) as http:
            steps_per_second(http, "warm-up", min(options.runs, 50))
            idle = [idle_ms_per_step(http, f"idle-{n}") for n in range(options.idle_runs)]
            rates = [steps_per_second(http, f"{n}", options.runs) for n in range(options.rounds)]
        print(f"{mode:10}{spread(rates, 0):28}{spread(idle, 1)}", flush=True)


if __name__ == "__main__":
    main()
