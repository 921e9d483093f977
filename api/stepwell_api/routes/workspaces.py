"""A workspace and its files, at present or as of a run."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import islice
from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import downloads, responses
from stepwell_api.http.buffers import Buffer, held
from stepwell_api.routes.views import ATTACHMENT, GLOB, OF_OBJECTS, Located, held_parts, locate
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import TEXT, answer, enum, header
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import LIMIT, NUMBER, OFFSET, Parameter, WithContent
from stepwell_store.db.database import Connection
from stepwell_store.files import diffs
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import exports, workspaces
from stepwell_store.read.snapshots import Version

_CHUNK_ROWS = 1000
_OF_PATH = (Code.ARTIFACT_INVALID_PATH, Code.ARTIFACT_NOT_FOUND)
_OF_FILE = (
    *_OF_PATH,
    *(Code.ARTIFACT_PATH_REQUIRED, Code.ARTIFACT_INVALID_VERSION, Code.ARTIFACT_VERSION_NOT_FOUND),
)
_DOWNLOAD = {**ATTACHMENT, "ETag": header(), "Accept-Ranges": header(enum("bytes"))}
_PARTIAL = _DOWNLOAD | {"Content-Range": header()}
_BYTES = {"content": {"*/*": {}}, "headers": _DOWNLOAD}

_REQUIRED = {"required": True}
_PATH = Parameter("path", "The file's path.", TEXT | {"minLength": 1}, openapi=_REQUIRED)
_ONE_FILE = Parameter("path", "Only this file's versions.", is_filter=True)
_CURSOR = parameters.cursor(0)
# `_number` reads these once the file has been found, since a missing file is reported first.
_VERSION = Parameter("version", "The latest by default.", NUMBER | {"minimum": 1})
_FROM = Parameter("fromVersion", "0 stands for an empty file.", NUMBER, openapi=_REQUIRED)
_TO = Parameter("toVersion", "It may be the earlier of the two.", NUMBER, openapi=_REQUIRED)


@Endpoint(
    "GET /workspace/exports",
    {
        200: answer("The exact bytes, under their stored media type.") | _BYTES,
        206: answer("The range that was asked for.") | _BYTES | {"headers": _PARTIAL},
        304: answer("`If-None-Match` names this content.", headers=_DOWNLOAD),
    },
    errors=[*_OF_FILE, *OF_OBJECTS, Code.REQUEST_RANGE_NOT_SATISFIABLE],
    also_reads=[
        _VERSION,
        Parameter("Range", "One range of bytes. Any other gives the whole file.", place="header"),
        Parameter("If-Range", "The `ETag` for which `Range` holds.", place="header"),
        parameters.IF_NONE_MATCH,
    ],
)
async def export_file(request: Request, path: Annotated[str | None, _PATH]) -> Response:
    """Download a file."""
    read, owner = backend_of(request).read, request.path_params
    if path and _VERSION.name not in request.query_params:
        found = read.run_statement(exports.small_file, owner.get("thread"), owner.get("run"), path)
        if found:
            mime_type, hashed, data = found
            return downloads.download(request, path, mime_type, hashed, len(data), data)

    def file(db: Connection) -> Response:
        version = _chosen(db, request, path)
        hashed, size = version.hash or b"", version.size or 0
        in_parts = partial(held_parts, request, version)
        content = workspaces.data_of(db, version) if size <= exports.SMALL_BYTES else in_parts
        mime_type = version.mime_type or ""
        return downloads.download(request, version.path, mime_type, hashed, size, content)

    return read.run(file)


@Endpoint(
    "GET /workspace",
    {200: answer("Files by path, and versions in the order written.", "Workspace")},
    is_list=True,
)
async def get_workspace(request: Request, workspace: Located, content: WithContent) -> Response:
    """Get every file and version."""
    read, snapshot = backend_of(request).read, workspace.snapshot

    def files(db: Connection, last: Version | None) -> tuple[list[JsonObject], Version | None]:
        chunk, size = [], 0
        found = snapshot.files(db, compile_glob(None), last.path if last else "")
        for last in islice(found, _CHUNK_ROWS):
            chunk.append(_with_content(db, last) if content else last.file_json())
            if content and (size := size + (last.size or 0)) >= limits.MIB:
                break
        return chunk, last

    def versions(db: Connection, last: Version | None) -> tuple[list[JsonObject], Version | None]:
        found = snapshot.history(db, None, last.position if last else 0, _CHUNK_ROWS)
        return [version.receipt_json() for version in found], found[-1] if found else None

    def encoded(
        db: Connection, part: _Part, after: Version | None
    ) -> tuple[bytes | Buffer, Version | None]:
        locate(db, request)  # If it has been deleted since, the response must break off.
        chunk, last = part(db, after)
        return held((b"," if after and chunk else b"") + codec.dumps(chunk)[1:-1]), last

    async def chunks() -> AsyncIterator[bytes | Buffer]:
        name = workspaces.workspace_id(workspace.thread_id or workspace.run_id)
        head = {"workspaceId": name, "runId": workspace.run_id, "threadId": workspace.thread_id}
        yield codec.dumps(head)[:-1]
        for key, part in (b"files", files), (b"versions", versions):
            yield b',"%b":[' % key
            chunk, last = await read.run_in_thread(encoded, part, None)
            while chunk:
                yield chunk
                chunk, last = await read.run_in_thread(encoded, part, last)
            yield b"]"
        yield b"}"

    return responses.streamed_json(chunks())


_Part = Callable[[Connection, Version | None], tuple[list[JsonObject], Version | None]]


@Endpoint(
    "GET /workspace/files",
    {200: answer("In code point order of their paths.", "FilePage")},
    also_reads=[GLOB, OFFSET, LIMIT],
)
async def list_files(request: Request) -> Response:
    """List files."""

    def listing(db: Connection) -> Response:
        snapshot = locate(db, request).snapshot
        glob, offset, limit = GLOB.read(request), OFFSET.read(request), LIMIT.read(request)
        found, total = snapshot.page(db, glob, offset, limit)
        files = [
            {"path": v.path, "sizeBytes": v.size, "mimeType": v.mime_type, "version": v.version}
            | {"executable": bool(v.executable)}
            for v in found
        ]
        more = {"nextOffset": offset + limit} if offset + limit < total else {}
        return responses.json({"files": files, "total": total, "offset": offset} | more)

    return await backend_of(request).read.run_in_thread(listing)


@Endpoint(
    "GET /workspace/files/{path:path}",
    {200: answer("The file, with its content.", "File")},
    errors=_OF_FILE,
    also_reads=[_VERSION],
)
async def get_file(request: Request, path: str) -> Response:
    """Read a file."""

    def file(db: Connection) -> Response:
        return responses.json(_with_content(db, _chosen(db, request, path)))

    def if_small(db: Connection) -> Response | None:
        version = _chosen(db, request, path)
        is_small = (version.size or 0) <= exports.SMALL_BYTES
        return responses.json(_with_content(db, version)) if is_small else None

    read = backend_of(request).read
    return read.run(if_small) or await read.run_in_thread(file)


@Endpoint(
    "GET /workspace/versions",
    {200: answer("Oldest first.", "VersionPage")},
    errors=_OF_PATH,
    also_reads=[_ONE_FILE, _CURSOR, LIMIT],
)
async def list_versions(request: Request) -> Response:
    """List versions."""

    def listing(db: Connection) -> Response:
        snapshot, path = locate(db, request).snapshot, _ONE_FILE.read(request)
        path = workspaces.latest_of(db, snapshot, path).path if path else None
        after, limit = _CURSOR.read(request), LIMIT.read(request)
        found = snapshot.history(db, path, after, limit + 1)
        last = found[limit - 1].position if len(found) > limit else None
        versions = [version.receipt_json() for version in found[:limit]]
        return responses.json({"versions": versions, "nextCursor": parameters.next_cursor(last)})

    return await backend_of(request).read.run_in_thread(listing)


@Endpoint(
    "GET /workspace/diffs",
    {200: answer("The difference.", "Diff")},
    errors=[*_OF_FILE, Code.ARTIFACT_DIFF_TOO_LARGE, Code.ARTIFACT_DIFF_UNSUPPORTED_MEDIA_TYPE],
    also_reads=[_FROM, _TO],
)
async def diff_file(request: Request, path: Annotated[str | None, _PATH]) -> Json:
    """Compare two versions of a text file."""

    def sides(db: Connection) -> tuple[str, list[int], list[str | None]]:
        snapshot = locate(db, request).snapshot
        latest = workspaces.latest_of(db, snapshot, path)
        numbers = [_number(request, _FROM), _number(request, _TO)]
        found = [workspaces.version_of(db, snapshot, latest, n) if n else None for n in numbers]
        return latest.path, numbers, workspaces.texts_to_diff(db, *found)

    stored, (old, new), texts = await backend_of(request).read.run_in_thread(sides)
    text = await asyncio.to_thread(diffs.version_diff, stored, texts[0] or "", texts[1] or "")
    return {"path": stored, "fromVersion": old, "toVersion": new, "diff": text}


def _chosen(db: Connection, request: Request, path: str | None) -> Version:
    snapshot = locate(db, request).snapshot
    latest = workspaces.latest_of(db, snapshot, path)
    if _VERSION.name not in request.query_params:
        return latest
    return workspaces.version_of(db, snapshot, latest, _number(request, _VERSION))


def _number(request: Request, parameter: Parameter) -> int:
    name, code = parameter.name, Code.ARTIFACT_INVALID_VERSION
    if (given := request.query_params.get(name)) is None:
        raise StepwellError(code, f"Give `{name}`, a version's number.")
    return parameters.whole_number(name, given, parameter.schema["minimum"], code=code)


def _with_content(db: Connection, version: Version) -> JsonObject:
    return version.file_json() | workspaces.content_json(db, version)
