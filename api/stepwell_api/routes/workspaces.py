"""A workspace and its files, at present or as of a run."""

import asyncio
from collections.abc import AsyncIterator, Callable
from itertools import islice

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import downloads, parameters, responses
from stepwell_store.db.database import Connection
from stepwell_store.files import diffs
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import workspaces
from stepwell_store.read.snapshots import Snapshot, Version
from stepwell_store.read.workspaces import Workspace

_CHUNK_ROWS = 1000


def locate(db: Connection, request: Request) -> Workspace:
    if (run_id := request.path_params.get("run")) is not None:
        return workspaces.of_run(db, run_id)
    return workspaces.of_thread(db, request.path_params["thread"])


async def whole(request: Request) -> Response:
    read = backend_of(request).read
    workspace = read.run(locate, request)
    snapshot, content = workspace.snapshot, parameters.wants_content(request)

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

    def encoded(db: Connection, part: _Part, last: Version | None) -> tuple[bytes, Version | None]:
        locate(db, request)  # If it has been deleted since, the response must break off.
        chunk, last = part(db, last)
        return codec.dumps(chunk)[1:-1], last

    async def chunks() -> AsyncIterator[bytes]:
        name = workspaces.workspace_id(workspace.thread_id or workspace.run_id)
        head = {"workspaceId": name, "runId": workspace.run_id, "threadId": workspace.thread_id}
        yield codec.dumps(head)[:-1]
        for key, part in (b"files", files), (b"versions", versions):
            yield b',"%b":[' % key
            chunk, last = await read.run_in_thread(encoded, part, None)
            while chunk:
                yield chunk
                chunk, last = await read.run_in_thread(encoded, part, last)
                chunk = chunk and b"," + chunk
            yield b"]"
        yield b"}"

    return responses.streamed_json(chunks())


_Part = Callable[[Connection, Version | None], tuple[list[JsonObject], Version | None]]


async def list_files(request: Request) -> Response:
    def listing(db: Connection) -> Response:
        snapshot = locate(db, request).snapshot
        glob = compile_glob(request.query_params.get("glob"))
        offset, limit = parameters.integer(request, "offset", 0), parameters.limit(request)
        found, total = snapshot.page(db, glob, offset, limit)
        files = [
            {"path": v.path, "sizeBytes": v.size, "mimeType": v.mime_type, "version": v.version}
            for v in found
        ]
        more = {"nextOffset": offset + limit} if offset + limit < total else {}
        return responses.json({"files": files, "total": total, "offset": offset} | more)

    return await backend_of(request).read.run_in_thread(listing)


async def get_file(request: Request) -> Response:
    def file(db: Connection) -> JsonObject:
        return _with_content(db, _chosen(db, request, request.path_params["path"]))

    return responses.json(backend_of(request).read.run(file))


async def export(request: Request) -> Response:
    def file(db: Connection) -> tuple[Version, bytes]:
        version = _chosen(db, request, request.query_params.get("path"))
        return version, workspaces.data_of(db, version)

    version, data = backend_of(request).read.run(file)
    name = version.path.rpartition("/")[2]
    return downloads.download(
        request, name, version.mime_type or "", version.content_hash or "", data
    )


async def list_versions(request: Request) -> Response:
    def listing(db: Connection) -> Response:
        snapshot, path = locate(db, request).snapshot, request.query_params.get("path")
        path = workspaces.latest_of(db, snapshot, path).path if path else None
        after, limit = parameters.cursor(request, 0), parameters.limit(request)
        found = snapshot.history(db, path, after, limit + 1)
        last = found[limit - 1].position if len(found) > limit else None
        versions = [version.receipt_json() for version in found[:limit]]
        return responses.json({"versions": versions, "nextCursor": parameters.next_cursor(last)})

    return await backend_of(request).read.run_in_thread(listing)


async def diff(request: Request) -> Response:
    def sides(db: Connection) -> tuple[str, list[int], list[str | None]]:
        snapshot = locate(db, request).snapshot
        latest = workspaces.latest_of(db, snapshot, request.query_params.get("path"))
        numbers = [_number(request, name, least=0) for name in ("fromVersion", "toVersion")]
        found = [workspaces.version_of(db, snapshot, latest, n) if n else None for n in numbers]
        return latest.path, numbers, workspaces.texts_to_diff(db, *found)

    path, (old, new), texts = backend_of(request).read.run(sides)
    text = await asyncio.to_thread(diffs.version_diff, path, texts[0] or "", texts[1] or "")
    return responses.json({"path": path, "fromVersion": old, "toVersion": new, "diff": text})


def _chosen(db: Connection, request: Request, path: str | None) -> Version:
    snapshot: Snapshot = locate(db, request).snapshot
    latest = workspaces.latest_of(db, snapshot, path)
    if "version" not in request.query_params:
        return latest
    return workspaces.version_of(db, snapshot, latest, _number(request, "version", least=1))


def _number(request: Request, name: str, least: int) -> int:
    given = request.query_params.get(name)
    if given is None:
        raise StepwellError(Code.ARTIFACT_INVALID_VERSION, f"Give `{name}`, a version's number.")
    return parameters.whole_number(name, given, least, code=Code.ARTIFACT_INVALID_VERSION)


def _with_content(db: Connection, version: Version) -> JsonObject:
    return version.file_json() | {"content": workspaces.content_of(db, version)}
