"""The workflows of the viewer's test project. Copied there, and imported by no test."""

import asyncio
import logging
import random
from typing import Any

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow


@tool(approval="call")
def pay(to: str, cents: int) -> str:
    return f"paid {cents} to {to}"


@tool(approval="changes")
def rewrite(ctx: Context, files: dict[str, str]) -> None:
    for path, text in files.items():
        ctx.artifacts.write(path, text)
    ctx.artifacts.write("seal.bin", b"\0\xff")


@tool
def sheet(ctx: Context, number: int) -> int:
    if number == 3:
        raise ToolError("Sheet 3 is torn.")
    ctx.artifacts.write(f"sheets/{number}.txt", f"{number}")
    return number


@tool(retries=1)
def look_up(ctx: Context, key: str) -> str:
    logging.getLogger("shelf").warning("Try %d for %s", ctx.attempt, key)
    return {"known": "found"}[key]


@tool(rate="1/h")
def hourly() -> None:
    return


@workflow
async def drawer(wf: Workflow, size: int) -> int:
    await wf.receive("open")
    sheets = [{"number": number} for number in range(size)]
    return len(await wf.map(sheet, sheets, return_exceptions=True))


@workflow
async def cabinet(wf: Workflow, size: int) -> Any:
    return await (await wf.spawn(drawer, size=size)).result()


@workflow
async def errand(wf: Workflow, question: str) -> None:
    await wf.sleep(0.3)
    await wf.receive("note")
    # The question and the step are asked for under the same step number.
    decision, _ = await asyncio.gather(wf.approval(question), wf.step("tidy", lambda: None))
    if not decision.approved:
        raise StepwellError("errand.refused", "Not today.")


@workflow
async def purchase(wf: Workflow) -> Any:
    return await (await wf.spawn(pay, to="the baker", cents=5)).result()


@tool(approval="changes")
def install(ctx: Context) -> None:
    ctx.artifacts.write("a.sh", "same\n", executable=True)
    ctx.artifacts.write("b.bin", b"\0" * 2048)
    ctx.artifacts.write("c.sh", "new\n", executable=True)
    with ctx.artifacts.open("d.bin", "wb") as file:
        file.write(random.Random(0).randbytes(2 * 2**20))
    ctx.artifacts.write("e.txt", "past the start\n")
