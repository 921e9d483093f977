from collections import Counter

from stepwell import Context, ToolError, tool


@tool(retries=2)
def count_words(ctx: Context, source: str, top: int = 3) -> dict[str, int]:
    """List a file's commonest words in counts.md."""
    file = ctx.artifacts.read(source)
    if file is None:
        raise ToolError(f"Write {source} first.", code="words.no_source")
    counts = Counter(file.text.lower().split())
    lines = [f"- {word}: {count}\n" for word, count in counts.most_common(top)]
    ctx.artifacts.write("counts.md", "".join(lines))
    return {"words": counts.total()}
