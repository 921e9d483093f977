"""The built-in tools. Their docstrings and descriptions are written for a model to read."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from stepwell_store.files import media_types, paths, search
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry
from stepwell_store.protocol.resources import FileInfo, by_json_key
from stepwell_worker.tools.builtin import line_index
from stepwell_worker.tools.builtin.edits import edit
from stepwell_worker.tools.builtin.line_pages import PAGE_BYTES, page_of
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Tool, tool, tool_of
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.staging import Staging

_Path = Annotated[str, Field(description="Relative to the workspace, such as reports/summary.md.")]
_GLOB = (
    "Matches the whole path: * and ? within one folder, ** across folders, {a,b} for either. "
    "For example **/*.md. Leave it out to list every file."
)
_PATTERN = "A regular expression (RE2), tried on each line. Start it with (?i) to ignore case."
_SEARCH_GLOB = (
    "Search only the paths that match, such as src/**/*.py. Leave it out to search every file."
)
_CONVERT = (
    "If it is text in another encoding, such as UTF-16 or Latin-1, it must be converted to UTF-8 "
    "to be read."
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
    staging = ctx.artifacts._staging
    file, content = _existing(staging, path)
    result: JsonObject = {"path": file.path, "mimeType": file.mime_type, "version": file.version}
    if not file.is_text:
        facts = {"sizeBytes": file.size, "contentHash": file.content_hash, "binary": True}
        note = _why_not_text(file.mime_type or "", content)
        return result | facts | ({"note": note} if note else {})
    if isinstance(content, str):
        page = page_of(content, offset, limit, column)
    else:
        page = line_index.page_of_streamed(staging, file, offset, limit, column)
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
    written = _write(ctx, path, content, mime_type)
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
    staging = ctx.artifacts._staging
    file, content = _existing(staging, path, staging.max_write_bytes)
    if not file.is_text:
        raise StepwellError(
            Code.ARTIFACT_NOT_TEXT,
            f"{quoted(file.path)} is binary ({file.mime_type}), not UTF-8 text. "
            "Read it as bytes, or replace it whole.",
        )
    if not isinstance(content, str):
        raise StepwellError(
            Code.ARTIFACT_TOO_LARGE,
            f"{quoted(file.path)} has {file.size:,} bytes, and edit_file takes files of up to "
            f"{staging.max_write_bytes:,}. Read the lines that you need with read_file and write "
            "your version of them to another file, or call a tool that streams this one with "
            "ctx.artifacts.open.",
        )
    text, count = edit(content, old, new, replace_all)
    written = _write(ctx, file.path, text, file.mime_type)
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


def _why_not_text(mime_type: str, content: str | bytes | None) -> str | None:
    """Nothing for a type, such as an image's, that says so itself."""
    is_textual = media_types.is_textual(mime_type)
    if not (is_textual or mime_type == "application/octet-stream"):
        return None
    if isinstance(content, bytes):
        try:
            content.decode()
        except UnicodeDecodeError as error:
            return f"This file is not UTF-8, from byte {error.start + 1:,}. {_CONVERT}"
    if is_textual:
        return f"This file is not UTF-8. {_CONVERT}"
    return "This file was stored as bytes, under a media type that is not text."


def _existing(staging: Staging, path: str, most: int = 0) -> tuple[Entry, str | bytes | None]:
    """With its content, unless it is streamed and has over `most` bytes."""
    with staging:
        if file := reading.find(staging, paths.normalize(path)):
            is_large = file.is_streamed and (file.size or 0) > most
            return file, None if is_large else staging.content(file)
    raise StepwellError(
        Code.ARTIFACT_NOT_FOUND,
        f"There is no file {quoted(path)}. Call list_files to see what the workspace holds.",
    )


def _write(ctx: Context, path: str, text: str, mime_type: str | None) -> FileInfo:
    try:
        return ctx.artifacts.write(path, text, mime_type)
    except StepwellError as error:
        if error.code != Code.ARTIFACT_TOO_LARGE:
            raise
        advice = "With the file tools alone, split the text over several files."
        raise StepwellError(error.code, f"{error.message} {advice}") from None


def _by_access(readers: list[Any], writers: list[Any]) -> dict[str, list[Tool]]:
    allowed = {"read-write": readers + writers, "read-only": readers, "off": []}
    return {access: list(map(tool_of, functions)) for access, functions in allowed.items()}


BUILT_IN = _by_access([list_files, read_file], [write_file, edit_file])
# These are offered only where `artifacts.extra_tools` names them.
EXTRA = _by_access([search_files], [delete_file, move_file])
