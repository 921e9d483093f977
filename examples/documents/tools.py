"""A folder of documents fans out, merges into a report, waits for approval and is published."""

from dataclasses import dataclass

from stepwell import Context, StepwellError, Workflow, tool, workflow


@dataclass
class Summary:
    title: str
    tasks: list[str]


@tool
def list_documents(ctx: Context, folder: str) -> list[str]:
    """List the Markdown files of a folder."""
    return [file.path for file in ctx.artifacts.list(f"{folder}/**/*.md")]


@tool(retries=2)
def summarise(ctx: Context, path: str) -> Summary:
    """Find a document's title and its open tasks."""
    lines = [line.strip() for line in ctx.artifacts.read(path).text.lstrip("\ufeff").splitlines()]
    title = next((line[2:] for line in lines if line.startswith("# ")), path)
    tasks = [line[5:].strip() for line in lines if line.lower().startswith("task:")]
    ctx.artifacts.write(f"tasks/{path}", "".join(f"- {task}\n" for task in tasks))
    return Summary(title, tasks)


@tool(approval="changes")
def draft_report(ctx: Context, summaries: list[Summary]) -> None:
    """Write the report, which nobody sees until a person has approved its diff."""
    lines = [f"- {each.title}: {task}\n" for each in summaries for task in each.tasks]
    ctx.artifacts.write("report.md", "# Open tasks\n" + "".join(lines))


@tool
def publish(ctx: Context) -> str:
    """Copy the report to where its readers look."""
    return ctx.artifacts.write("published/report.md", ctx.artifacts.read("report.md").text).path


@workflow
async def report(wf: Workflow, folder: str = "inbox") -> str:
    paths = await wf.call(list_documents, folder=folder)
    summaries = await wf.map(summarise, [{"path": path} for path in paths], limit=20)
    try:
        await wf.call(draft_report, summaries=summaries)
    except StepwellError as error:
        if error.code != "approval.rejected":
            raise
        return f"Not published: {error.message}"
    return f"Published {await wf.call(publish)}"
