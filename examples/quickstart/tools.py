from stepwell import Context, ToolError, Workflow, tool, workflow


@tool(retries=2)
def count_words(ctx: Context, source: str) -> int:
    """Count a file's words, and note the number under counts/."""
    file = ctx.artifacts.read(source)
    if file is None:
        raise ToolError(f"Write {source} first.", code="words.no_source")
    words = len(file.text.split())
    ctx.artifacts.write(f"counts/{source}", f"{words} words")
    return words


@workflow
async def count_all(wf: Workflow, sources: list[str]) -> int:
    return sum(await wf.map(count_words, [{"source": each} for each in sources]))
