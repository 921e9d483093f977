"""The built-in tools that `artifacts.extra_tools` turns on. Their texts are for a model to read."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from pydantic import Field

from stepwell_store.files import search
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import tool, tool_of

_PAGE_BYTES = 32 * limits.KIB
_PATTERN = "A regular expression (RE2), tried on each line. Start it with (?i) to ignore case."
_GLOB = "Search only the paths that match, such as src/**/*.py. Leave it out to search every file."


@tool
def delete_file(
    ctx: Context,
    path: Annotated[str, Field(description="Relative to the workspace. One file, not a folder.")],
) -> JsonObject:
    """Delete a file from the workspace. Its earlier versions are kept."""
    deletion = ctx.artifacts.delete(path)
    return {"path": deletion.path, "version": deletion.version, "deleted": True}


@tool
def move_file(
    ctx: Context,
    source: Annotated[str, Field(description="The path of the file to move.")],
    target: Annotated[str, Field(description="Its whole new path, where no file may be yet.")],
) -> JsonObject:
    """Move or rename a file in the workspace. Folders need not exist."""
    moved = ctx.artifacts.move(source, target)
    return {"path": moved.path, "version": moved.version}


@tool
def search_files(
    ctx: Context,
    pattern: Annotated[str, Field(description=_PATTERN)],
    glob: Annotated[str | None, Field(description=_GLOB)] = None,
    offset: Annotated[int, Field(ge=0, lt=2**53, description="How many matches to skip.")] = 0,
    limit: Annotated[int, Field(ge=1, le=1000, description="The most matches to give.")] = 100,
) -> JsonObject:
    """Find the lines that match a pattern in the workspace's text files, by path and line number.

    Long lines are cut. If the result has nextOffset there are more: call again with that as offset.
    """
    matches: list[JsonObject] = []
    size = 0
    for match in islice(_matches(ctx, pattern, glob), offset, None):
        size += len(codec.dumps(match)) + 1
        if len(matches) == limit or (matches and size > _PAGE_BYTES):
            return {"matches": matches, "offset": offset, "nextOffset": offset + len(matches)}
        matches.append(match)
    return {"matches": matches, "offset": offset}


def _matches(ctx: Context, pattern: str, glob: str | None) -> Iterator[JsonObject]:
    compiled = search.compile_pattern(pattern)
    with ctx.artifacts._staging as staging:
        texts = [entry for entry in staging.page(glob, 0, None)[0] if entry.is_text]
    for entry, data in staging.with_data(texts):
        for line, text in search.matching_lines(compiled, data.decode()):
            yield {"path": entry.path, "line": line, "text": text}


EXTRA_READING_TOOLS = (tool_of(search_files),)
EXTRA_WRITING_TOOLS = (tool_of(delete_file), tool_of(move_file))
