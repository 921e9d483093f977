"""The benchmark's tools for large files."""

from stepwell import Context, tool

_INVERSE = bytes(range(255, -1, -1))


@tool(timeout=1800)
def invert(ctx: Context, source: str, target: str) -> None:
    """Stream one file into another. Every byte changes, so the two share no chunk."""
    with ctx.artifacts.open(source) as given, ctx.artifacts.open(target, "wb") as made:
        while data := given.read(2**20):
            made.write(data.translate(_INVERSE))


@tool
def note(ctx: Context, text: str) -> None:
    """Write a small file."""
    ctx.artifacts.write("note.txt", text)
