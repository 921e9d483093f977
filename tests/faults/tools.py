"""The tools of the harness's project. Every execution is logged, and stamps what it writes."""

import asyncio
import json
import multiprocessing
import os
import shutil
import sys
import time
from pathlib import Path

from stepwell import Context, ToolError, tool


@tool(retries=1)
def stamp(
    ctx: Context,
    seconds: float = 0,
    fail: str = "never",
    until: str | None = None,
    forks: str | None = None,
) -> str:
    """Write one stamp to two files. It counts the stamps before it, so a stale read shows."""
    text = _begin(ctx, forks=forks)
    if forks:
        _fork(forks)
    time.sleep(seconds)
    while until and not Path(until).exists() and not ctx.cancelled:
        time.sleep(0.02)
    return _end(ctx, text, fail)


@tool(retries=1, rate="100/s", concurrency=2)
async def stamp_async(ctx: Context, seconds: float = 0, fail: str = "never") -> str:
    text = _begin(ctx, awaits=True)
    await asyncio.sleep(seconds)
    return _end(ctx, text, fail)


def _begin(ctx: Context, forks: str | None = None, awaits: bool = False) -> str:
    execution = {"step": ctx.step_id, "attempt": ctx.attempt, "id": os.urandom(8).hex()}
    place = {"pid": os.getpid(), "group": os.getpgrp(), "time": time.monotonic()}
    manner = {"forks": forks, "awaits": awaits}
    with Path(os.environ["FAULTS_LOG"]).open("ab", buffering=0) as log:
        log.write(json.dumps(execution | place | manner).encode() + b"\n")
    before = ctx.artifacts.read("left.txt")
    text = json.dumps(execution | {"count": json.loads(before.text)["count"] + 1 if before else 1})
    ctx.artifacts.write("left.txt", text)
    return text


def _end(ctx: Context, text: str, fail: str) -> str:
    _fail(ctx, text, fail, "stamp.refused")
    ctx.artifacts.write("right.bin", text.encode())
    return text


def _fail(ctx: Context, text: str, fail: str, code: str) -> None:
    if fail == "once, with a retry" and ctx.attempt == 1:
        raise ConnectionError("The first attempt fails.")
    if fail == "always" or (fail == "once" and ctx.attempt == 1):
        raise ToolError(text, code=code)


def _fork(how: str) -> None:
    if how == "a pool":
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    elif not (child := os.fork()):
        if how == "a child that lingers":  # Past a kill of its worker's group, and the restart.
            os.setsid()
            time.sleep(4)
        sys.exit(7)
    elif how == "a child that exits":
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@tool(queue="other")
def stamp_elsewhere(ctx: Context, seconds: float = 0) -> str:
    return stamp(ctx, seconds)


@tool(retries=1)
def copy(ctx: Context, fail: str = "never") -> str:
    """Stream one file into another, behind a stamp. It fails only after closing that."""
    text = f"{ctx.step_id} {os.urandom(8).hex()}\n"
    with ctx.artifacts.open("big") as source, ctx.artifacts.open("copy", "wb") as target:
        target.write(text.encode())
        shutil.copyfileobj(source, target)
    _fail(ctx, text, fail, "copy.refused")
    return text
