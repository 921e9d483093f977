"""Many waiting runs at once on DBOS. Runs in DBOS's own environment, and writes JSON to a file."""

import asyncio
import json
import re
import sys
import time
from importlib.metadata import version
from pathlib import Path

from dbos import DBOS


@DBOS.step()
async def pause(label: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return label


@DBOS.workflow()
async def run(name: str, steps: int, seconds: float) -> str:
    return [await pause(f"{name}/{n}", seconds) for n in range(steps)][-1]


async def timed(runs: int, steps: int, seconds: float) -> float:
    await run("warm-up", steps, 0)
    started = time.perf_counter()
    outputs = await asyncio.gather(*(run(str(n), steps, seconds) for n in range(runs)))
    elapsed = time.perf_counter() - started
    stored = await DBOS.list_workflows_async(status="SUCCESS")
    if outputs != [f"{n}/{steps - 1}" for n in range(runs)] or len(stored) != runs + 1:
        raise RuntimeError("DBOS did not complete every run")
    return elapsed


def main(url: str, runs: str, steps: str, seconds: str, output: str) -> None:
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    try:
        elapsed = asyncio.run(timed(int(runs), int(steps), float(seconds)))
    finally:
        DBOS.destroy()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    result = {"version": version("dbos"), "seconds": elapsed, "peak": peak}
    Path(output).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
