"""The project of the released store. With RECORDING set, its tools leave their runs unfinished."""

import os
import threading

from stepwell import Context, Retry, ToolError, tool

RECORDING = "RECORDING" in os.environ


@tool
def fails(ctx: Context) -> str:
    if RECORDING:
        raise ToolError("The supplier is closed.", code="supplier.closed")
    return _finish(ctx)


@tool
def sleeps(ctx: Context, seconds: float) -> str:
    if RECORDING:
        raise Retry(after=seconds)
    return _finish(ctx)


@tool
def hangs(ctx: Context) -> str:
    if RECORDING:
        threading.Event().wait()
    return _finish(ctx)


@tool(queue="batch")
def elsewhere(ctx: Context) -> str:
    return _finish(ctx)


@tool
def describe(data: bytes, note: str) -> dict:
    return {"reversed": data[::-1], "note": note * 2, "nothing": None}


def _finish(ctx: Context) -> str:
    ctx.artifacts.write("finished.txt", f"{ctx.step_id} attempt {ctx.attempt}")
    return "finished"
