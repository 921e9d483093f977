"""The built-in tools. Their docstrings and descriptions are written for a model to read."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from stepwell_store.files import media_types, search
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import File, by_json_key
from stepwell_worker.tools.builtin.edits import edit
from stepwell_worker.tools.builtin.line_pages import PAGE_BYTES, page_of
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Tool, tool, tool_of
from stepwell_worker.workspace import reading

_Path = Annotated[str, Field(description="Relative to the workspace, such as reports/summary.md.")]
_GLOB = (
    "Matches the whole path: * and ? within one folder, ** across folders, {a,b} for either. "
    "For example **/*.md. Leave it out to list every file."
)
_PATTERN = "A regular expression (RE2), tried on each line. Start it with (?i) to ignore case."
_SEARCH_GLOB = (
    "Search only the paths that match, such as src/**/*.py. Leave it out to search every file."
)


@tool
def list_files(
    ctx: Context,
    glob: Annotated[str | None, Field(description=_GLOB)] = None,
    offset: Annotated[int, Field(ge=0, lt=2**53, description="How many files to skip.")] = 0,
    limit: Annotated[int, Field(ge=1, le=1000, description="The most files to give.")] = 100,
) -> JsonObject:
    """List the workspace's files, sorted by path, with their sizes, types and versions.

    If the result has nextOffset there are more: call again with that as offset.
    """
    files, total = ctx.artifacts.page(glob, offset, limit)
    listed = [
        {"path": f.path, "sizeBytes": f.size_bytes, "mimeType": f.mime_type, "version": f.version}
        for f in files
    ]
    result = {"files": listed, "total": total, "offset": offset}
    if offset + len(files) < total:
        result["nextOffset"] = offset + len(files)
    return result


@tool
def read_file(
    ctx: Context,
    path: _Path,
    offset: Annotated[int, Field(ge=1, description="The first line to read, from 1.")] = 1,
    limit: Annotated[int, Field(ge=1, description="The most lines to read.")] = 200,
    column: Annotated[
        int, Field(ge=1, description="The character of the first line to start at, from 1.")
    ] = 1,
) -> JsonObject:
    """Read a text file in the workspace, up to 32 KiB at a time.

    If the result has nextOffset there is more: call again with that as offset, and with nextColumn
    as column if it is there. A binary file gives its size and type, but no content.
    """
    file = _existing(ctx, path)
    result: JsonObject = {"path": file.path, "mimeType": file.mime_type, "version": file.version}
    if isinstance(file.content, bytes):
        facts = {"sizeBytes": file.size_bytes, "contentHash": file.content_hash, "binary": True}
        note = _why_not_text(file)
        return result | facts | ({"note": note} if note else {})
    page = page_of(file.content, offset, limit, column)
    result.update(content=page.content, offset=offset, totalLines=page.total_lines)
    if page.next_offset is not None:
        result["nextOffset"] = page.next_offset
    if page.next_column is not None:
        result["nextColumn"] = page.next_column
    return result


@tool
def write_file(
    ctx: Context,
    path: _Path,
    content: Annotated[str, Field(description="The whole text of the file.")],
    mime_type: Annotated[
        str | None,
        Field(alias="mimeType", description="Such as text/csv. By default, from the extension."),
    ] = None,
) -> JsonObject:
    """Create a text file in the workspace, or replace one whole. Earlier versions are kept.

    Folders need not exist. To change only part of a file, use edit_file.
    """
    written = ctx.artifacts.write(path, content, mime_type)
    return {"path": written.path, "version": written.version}


@tool
def edit_file(
    ctx: Context,
    path: _Path,
    old: Annotated[str, Field(description="The exact text to replace, not a pattern.")],
    new: Annotated[str, Field(description="The text to put in its place; empty to delete it.")],
    replace_all: Annotated[
        bool, Field(alias="replaceAll", description="Replace every occurrence of old.")
    ] = False,
) -> JsonObject:
    """Replace a piece of text in a workspace file, and leave the rest as it is.

    Copy old from the file exactly, indentation included. Unless replaceAll is true it must occur
    only once, so include enough of the text around it.
    """
    file = _existing(ctx, path)
    text, count = edit(file.text, old, new, replace_all)
    written = ctx.artifacts.write(file.path, text, file.mime_type)
    return {"path": written.path, "version": written.version, "replacementCount": count}


@tool
def delete_file(
    ctx: Context,
    path: Annotated[str, Field(description="Relative to the workspace. One file, not a folder.")],
) -> JsonObject:
    """Delete a file from the workspace. Its earlier versions are kept."""
    return by_json_key(ctx.artifacts.delete(path))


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
    glob: Annotated[str | None, Field(description=_SEARCH_GLOB)] = None,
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
        if len(matches) == limit or (matches and size > PAGE_BYTES):
            return {"matches": matches, "offset": offset, "nextOffset": offset + len(matches)}
        matches.append(match)
    return {"matches": matches, "offset": offset}


def _matches(ctx: Context, pattern: str, glob: str | None) -> Iterator[JsonObject]:
    compiled = search.compile_pattern(pattern)
    with ctx.artifacts._staging as staging:
        texts = [entry for entry in staging.page(glob, 0, None)[0] if entry.is_text]
    for entry, parts in reading.with_parts(staging, texts):
        scanner, left = search.Scanner(compiled), entry.size or 0
        for part in parts:
            left -= len(part)
            for line, text in scanner.feed(part, not left):
                yield {"path": entry.path, "line": line, "text": text}


def _why_not_text(file: File) -> str | None:
    """Nothing for a type, such as an image's, that says so itself."""
    if not (media_types.is_textual(file.mime_type) or file.mime_type == "application/octet-stream"):
        return None
    try:
        file.data.decode()
    except UnicodeDecodeError as error:
        return (
            f"This file is not UTF-8, from byte {error.start + 1:,}. If it is text in another "
            "encoding, such as UTF-16 or Latin-1, it must be converted to UTF-8 to be read."
        )
    return "This file was stored as bytes, under a media type that is not text."


def _existing(ctx: Context, path: str) -> File:
    file = ctx.artifacts.read(path)
    if file is None:
        raise StepwellError(
            Code.ARTIFACT_NOT_FOUND,
            f"There is no file {quoted(path)}. Call list_files to see what the workspace holds.",
        )
    return file


def _by_access(reading: list[Any], writing: list[Any]) -> dict[str, list[Tool]]:
    allowed = {"read-write": reading + writing, "read-only": reading, "off": []}
    return {access: list(map(tool_of, functions)) for access, functions in allowed.items()}


BUILT_IN = _by_access([list_files, read_file], [write_file, edit_file])
# These are offered only where `artifacts.extra_tools` names them.
EXTRA = _by_access([search_files], [delete_file, move_file])
