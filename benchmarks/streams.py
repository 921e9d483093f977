"""How soon an SSE consumer hears of a commit, and what a thousand open streams cost the API.

An event's timestamp is taken inside its transaction, so the delay measured includes the sync.
"""

import asyncio
import json
import resource
import time
from collections.abc import Iterator
from datetime import datetime

from benchmarks.figures import Figure
from benchmarks.load import NAMES
from benchmarks.product import Stepwell, running
from benchmarks.sizes import Sizes

RUN = {"script": [{"type": "artifact.write", "files": [{"path": "a.txt", "content": "x" * 4096}]}]}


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


async def measure(http: Stepwell, streams: int, runs: int) -> tuple[list[float], float]:
    port = http.base_url.port or 0
    api = http.api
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


def streams(sizes: Sizes) -> Iterator[Figure]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, sizes.streams + 500), hard))
    for mode, name in NAMES.items():
        with running(mode) as http:
            for count, runs in (1, sizes.samples), (sizes.streams, sizes.samples // 20 + 1):
                delays, grown = asyncio.run(measure(http, count, runs))
                label = f"commit to consumer, {count:,} open, {name}"
                yield Figure(label, "ms", delays)
                yield Figure(label, "ms", delays, statistic="99th percentile")
        yield Figure(f"the API's growth with {count:,} open, {name}", "MB", [grown])
