"""Tools that send live text, as a model's step does. A `gate` is a file that the test makes."""

import asyncio
import time
from pathlib import Path

from stepwell import Context, Retry, Workflow, tool, workflow


def wait_at(gate):
    while gate and not Path(gate).exists():
        time.sleep(0.01)


@tool
def speak(ctx: Context, pieces: list[str], before: str = "", after: str = "") -> None:
    wait_at(before)
    for piece in pieces:
        ctx._live_text(piece)
    wait_at(after)


@tool
async def stutter(ctx: Context) -> None:
    ctx._live_text(f"attempt {ctx.attempt}")
    if ctx.attempt < 3:
        # The text of an attempt that is over must go nowhere.
        asyncio.get_running_loop().call_later(0.05, ctx._live_text, "late")
        raise Retry(after=0.1)


@tool
def fail_once(ctx: Context, before: str) -> None:
    wait_at(ctx.attempt > 1 and before)
    ctx._live_text(f"attempt {ctx.attempt}")
    assert ctx.attempt > 1


@tool
def speak_oddly(ctx: Context) -> None:
    for piece in "a\ud83d", "", "😀\u2028\r\n\n\0", "é" * 1_500_000:
        ctx._live_text(piece)


@tool
def ramble(ctx: Context, before: str, piece: str, times: int) -> None:
    wait_at(before)
    for _ in range(times):
        ctx._live_text(piece)
        time.sleep(0.01)
        if ctx.cancelled:
            ctx._live_text("late")
            return


@workflow
async def dialogue(wf: Workflow, before: str) -> None:
    await wf.call(speak, pieces=["one"], before=before)
    await wf.sleep(0)
    await wf.call(speak, pieces=["two"])
