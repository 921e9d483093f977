"""What a workspace's routes share. Each is served for a thread, and as of a run."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import chain, islice
from typing import Annotated, TypeVar

from starlette.requests import Request

from stepwell_api.backend.services import backend_of
from stepwell_api.http import responses
from stepwell_api.http.buffers import Buffer, held
from stepwell_api.routing.answers import header
from stepwell_api.routing.parameters import Parameter
from stepwell_store.db import blobs
from stepwell_store.db.database import Connection
from stepwell_store.files.globs import Glob, compile_glob
from stepwell_store.objects import transfers
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import StoredChunk
from stepwell_store.read import workspaces
from stepwell_store.read.snapshots import Snapshot, Version
from stepwell_store.read.workspaces import Workspace

Files = list[tuple[Version, bytes | None]]
"""A streamed file comes without its bytes, which `parts` gives."""

OF_OBJECTS = Code.STORAGE_UNAVAILABLE, Code.STORAGE_NOT_CONFIGURED
"""The errors of a route that reads or takes a streamed file's bytes."""
ATTACHMENT = {"Content-Disposition": header(description="`attachment`, with the file's name.")}

_Part = TypeVar("_Part", bound=bytes | Buffer)
_CHUNK_PATHS = 256
GLOB = Parameter(
    "glob",
    "Only paths that match, such as `**/*.{md,txt}`.",
    parse=compile_glob,
    is_filter=True,
    errors=[Code.ARTIFACT_INVALID_GLOB],
)


def locate(db: Connection, request: Request) -> Workspace:
    if (run_id := request.path_params.get("run")) is not None:
        return workspaces.of_run(db, run_id)
    return workspaces.of_thread(db, request.path_params["thread"])


def _located(request: Request) -> Workspace:
    return backend_of(request).read.run(locate, request)


Located = Annotated[Workspace, _located]
GlobFilter = Annotated[Glob, GLOB]


async def contents(
    request: Request, snapshot: Snapshot, glob: Glob, *, text_only: bool = False, start: str = ""
) -> AsyncIterator[Files]:
    """The matching files from the path `start` on, about 1 MiB at a time.

    A chunk may be empty. Only its last file can be a streamed one.
    """

    def chunk(db: Connection, after: str, inclusive: bool = False) -> tuple[Files, str]:
        locate(db, request)  # If it has been deleted since, the response must break off.
        files, size, last = [], 0, ""
        # Paths that are passed over count too, so that a rare glob makes no long transaction.
        found = snapshot.files(db, Glob.under(glob.prefix), after, _CHUNK_PATHS)
        if inclusive and (first := snapshot.latest(db, after)) and not first.deleted:
            found = chain([first], found)
        for entry in islice(found, _CHUNK_PATHS):
            last = entry.path
            if (entry.is_text or not text_only) and glob.matches(last):
                files.append((entry, None if entry.is_streamed else workspaces.data_of(db, entry)))
                if (size := size + (entry.size or 0)) >= limits.MIB:
                    break
        return files, last

    read = backend_of(request).read
    files, last = await read.run_in_thread(chunk, start, bool(start))
    while last:
        yield files
        files, last = await read.run_in_thread(chunk, last)


def parts(request: Request, version: Version, start: int = 0) -> AsyncIterator[bytes]:
    """A file's bytes from `start` on, 1 to 2 MiB at a time, each in a transaction of its own."""
    return _parts(request, version, range(start, version.size or 0), bytes)


def held_parts(request: Request, version: Version, wanted: range) -> AsyncIterator[bytes | Buffer]:
    """Like `parts`, in the form in which they may wait for a slow client."""
    return _parts(request, version, wanted, held)


def fetch(request: Request, path: str, chunks: list[StoredChunk], start: int) -> bytes:
    """On a thread. A response that has begun can no longer be a 503, so it waits a while."""
    bucket = backend_of(request).bucket
    call = partial(transfers.fetch, bucket, path, chunks, start)
    return bucket.patiently(call) if bucket and responses.has_begun(request) else call()


async def _parts(
    request: Request, version: Version, wanted: range, keep: Callable[[bytes], _Part]
) -> AsyncIterator[_Part]:
    """A part ends where a stored chunk or a whole blob does, so that none is read twice."""

    backend, start = backend_of(request), wanted.start

    def part(db: Connection, start: int) -> _Part | list[StoredChunk]:
        locate(db, request)  # If it has been deleted since, the response must break off.
        left = wanted.stop - start
        found = blobs.part(db, version.content_hash or "", start, min(left, limits.MIB))
        return found if isinstance(found, list) else keep(found[:left])

    def fetched(chunks: list[StoredChunk], start: int) -> _Part:
        data = fetch(request, version.path, chunks, start)
        return keep(data[: wanted.stop - start])

    async def read(start: int) -> _Part:
        found = await backend.read.run_in_thread(part, start)
        if isinstance(found, list):
            run = asyncio.get_running_loop().run_in_executor
            return await run(backend.budgets.transfers, fetched, found, start)
        return found

    while start < wanted.stop:
        found = [await read(start)]
        start += len(found[0])
        yield found.pop()  # A name would keep it in memory while the client is waited for.
