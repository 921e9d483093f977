"""How soon an SSE consumer hears of a commit, and what a thousand open streams cost the API.

An event's timestamp is taken inside its transaction, so the delay measured includes the sync.
"""

import asyncio
import json
import statistics
import time
from datetime import datetime

import httpx
import psutil
from product import MODES, running

RUN = {"script": [{"type": "artifact.write", "files": [{"path": "a.txt", "content": "x" * 4096}]}]}
STREAMS = 1000


async def follow(port: int, after: int, delays: list[float], opened: asyncio.Semaphore) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /v1/events/stream?after=%d HTTP/1.1\r\nHost: localhost\r\n\r\n" % after)
    await reader.readuntil(b"\r\n\r\n")
    opened.release()
    try:
        while line := await reader.readline():
            if line.startswith(b"data: ") and b'"run.completed"' in line:
                stamped = datetime.fromisoformat(json.loads(line[6:])["timestamp"])
                delays.append((time.time() - stamped.timestamp()) * 1000)
    finally:
        writer.close()


async def measure(http: httpx.Client, streams: int, runs: int) -> tuple[list[float], float]:
    port = http.base_url.port or 0
    api = next(
        child for child in psutil.Process().children() if {"serve", "api"} & set(child.cmdline())
    )
    after = http.get("/v1/events", params={"types": "run.failed"}).json()["nextAfter"]
    before = api.memory_info().rss
    delays: list[float] = []
    opened = asyncio.Semaphore(0)
    tasks = [asyncio.create_task(follow(port, after, delays, opened)) for _ in range(streams)]
    for _ in tasks:
        await opened.acquire()
    for number in range(1, runs + 1):
        await asyncio.to_thread(http.post, "/v1/runs", json=RUN)
        async with asyncio.timeout(30):
            while len(delays) < number * streams:
                await asyncio.sleep(0.01)
    grown = (api.memory_info().rss - before) / 1e6
    for task in tasks:
        task.cancel()
    return delays, grown


def main() -> None:
    print(f"{'mode':10}{'streams':>8}{'median ms':>11}{'99% ms':>9}{'MB more':>9}")
    for mode in MODES:
        with running(mode) as http:
            for streams, runs in (1, 200), (STREAMS, 10):
                delays, grown = asyncio.run(measure(http, streams, runs))
                median, worst = statistics.median(delays), statistics.quantiles(delays, n=100)[98]
                print(f"{mode:10}{streams:8}{median:11.1f}{worst:9.1f}{grown:9.0f}")


if __name__ == "__main__":
    main()
