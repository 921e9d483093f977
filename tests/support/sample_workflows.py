"""Runs that wait in every way. Given to `local`, or copied to the end of a project's tools.py."""

from stepwell import Context, Retry, Workflow, tool, workflow


@tool(approval="call")
def pay(amount: int, note: str = "") -> int:
    return amount


@tool(approval="changes")
def revise(ctx: Context, text: str) -> str:
    ctx.artifacts.write("doc.md", text)
    return "revised"


@tool
def postpone() -> None:
    raise Retry(3600)


@workflow
async def listen(wf: Workflow, name: str = "go"):
    return await wf.receive(name)


@workflow
async def question(wf: Workflow, text: str = "Go on?"):
    decision = await wf.approval(text)
    return [decision.approved, decision.message, decision.by]


@workflow
async def hibernate(wf: Workflow):
    await wf.sleep(3600)


@workflow
async def family(wf: Workflow, text: str = "new\n", count: int = 1, limit: int = 1):
    await wf.map(revise, [{"text": text}] * count, limit=limit)
    return await wf.receive("go")


@workflow
async def stumble(wf: Workflow):
    await wf.sleep(0)
    await wf.call("list_files")
    await wf.call("read_file", path="absent")
