"""The workflows of the harness's project. Their results follow from their arguments alone.

A label names one step among all those of a run and its children, so the log shows any repeat.
"""

import asyncio
import json
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow


@tool(retries=1)
def add(ctx: Context, path: str, label: str, fail: str = "never") -> str:
    """Append to a file, and give all of it."""
    entry = {"step": ctx.step_id, "attempt": ctx.attempt, "label": label, "time": time.monotonic()}
    with Path(os.environ["FAULTS_WORKFLOW_LOG"]).open("ab", buffering=0) as log:
        log.write(json.dumps(entry | ctx.metadata).encode() + b"\n")
    before = ctx.artifacts.read(path)
    text = f"{before.text if before else ''}<{label}>"
    ctx.artifacts.write(path, text)
    time.sleep(0.02)
    if fail == "once, with a retry" and ctx.attempt == 1:
        raise ConnectionError("The first attempt fails.")
    if fail == "always" or (fail == "once" and ctx.attempt == 1):
        raise ToolError(text, code="add.refused")
    return text


@tool(queue="other")
async def add_elsewhere(ctx: Context, path: str, label: str) -> str:
    return await asyncio.to_thread(add, ctx, path, label)


@tool(approval="call")
def pay(ctx: Context, label: str, path: str = "log") -> str:
    return add(ctx, path, label)


@tool(approval="changes")
def revise(ctx: Context, label: str, path: str = "log") -> str:
    return add(ctx, path, label)


@workflow
async def errand(wf: Workflow, parts: list[str]) -> dict:
    output = {part: await PARTS[part](wf) for part in parts}
    # Its resume replays all that came before.
    return output | {"last": await wf.call(add, "log", "last", fail="once")}


@workflow
async def section(wf: Workflow, name: str) -> list[str]:
    leaves = [
        {"path": f"{name}/{n}", "label": f"{name}{n}", "fail": "once" if name == "b" else "never"}
        for n in range(2)
    ]
    return [*await wf.map(add, leaves, limit=1), await wf.call(add, f"{name}/0", name)]


@workflow
async def take_parcel(wf: Workflow) -> None:
    await wf.receive("parcel")


async def _branch(wf):
    try:
        await wf.call(add, "log", "refused", fail="always")
    except StepwellError as error:
        text = _expected(error, "add.refused")
    if zlib.crc32(text.encode()) % 2:
        return await wf.call(add, "log", "odd", fail="once, with a retry")
    return await wf.step("even", lambda ctx: add(ctx, "log", "even"))


async def _gather(wf):
    async def strand(name, seconds):
        await wf.call(add, name, f"{name} first")
        await wf.sleep(seconds)
        return await wf.call(add_elsewhere, name, f"{name} second")

    return await asyncio.gather(strand("x", 0.1), strand("y", 0))


async def _timers(wf):
    with suppress(TimeoutError):
        return await wf.receive("never", timeout=0.05)
    with suppress(TimeoutError):
        async with asyncio.timeout(0.05):
            return await wf.sleep(10**10)
    return "both timed out"


async def _signals(wf):
    """Each note brings the file `note`. Once "sent" has come, they all have."""
    notes = [await wf.receive("note"), await wf.call(add, "note", "first note")]
    await wf.receive("sent")
    with suppress(TimeoutError):
        for number in range(4):
            notes.append(await wf.receive("note", timeout=0))
            notes.append(await wf.call(add, "note", f"note {number}"))
    return notes


async def _question(wf):
    decision = await wf.approval("question")
    return [decision.approved, decision.message]


async def _maps(wf):
    return await wf.map(section, [{"name": name} for name in "ab"])


async def _child(wf):
    child = await wf.spawn(revise, label="held child", path="child")
    await wf.call(add, "log", "beside the child")
    return [await _or_rejection(child.result()) for _ in range(2)]


async def _or_rejection(result):
    try:
        return await result
    except StepwellError as error:
        return _expected(error, "approval.rejected")


def _expected(error, code):
    if error.code != code:
        raise error
    return error.message


PARTS = {
    "branch": _branch,
    "gather": _gather,
    "timers": _timers,
    "signals": _signals,
    "question": _question,
    "call": lambda wf: _or_rejection(wf.call(pay, "held call")),
    "changes": lambda wf: _or_rejection(wf.call(revise, "held changes")),
    "guarded": lambda wf: _or_rejection(wf.call(add, "guarded/log", "held path")),
    "maps": _maps,
    "child": _child,
}
