"""The failover drill's project. Results are random, so a step that executes again shows."""

import hashlib
import os
import time

from stepwell import Context, Workflow, tool, workflow

BULK_MIB = 3


@tool
def count(ctx: Context, seconds: float = 0) -> str:
    """Write the thread's next number, and a stamp, to two files."""
    before = ctx.artifacts.read("left")
    text = f"{int(before.text.split()[0]) + 1 if before else 1} {os.urandom(8).hex()}"
    ctx.artifacts.write("left", text)
    time.sleep(seconds)
    ctx.artifacts.write("right", text)
    return text


@tool
def bulk(ctx: Context) -> str:
    data = os.urandom(BULK_MIB << 20)
    with ctx.artifacts.open("bulk", "wb") as file:
        file.write(data)
    return hashlib.sha256(data).hexdigest()


@workflow
async def collect(wf: Workflow, rounds: int) -> list:
    met = []
    for _ in range(rounds):
        met += await wf.call(count), await wf.receive("next")
    return met
