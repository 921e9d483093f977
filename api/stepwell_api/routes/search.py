"""Searching a workspace's text files."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import parameters, responses
from stepwell_api.routes import walks
from stepwell_api.routes.workspaces import locate
from stepwell_store.files.globs import compile_glob
from stepwell_store.files.search import Pattern, compile_pattern, matching_lines
from stepwell_store.protocol.codec import JsonObject

# Its own threads, so that costly patterns delay only other searches.
_THREADS = ThreadPoolExecutor(4, "stepwell-search")


async def find(request: Request) -> Response:
    snapshot = backend_of(request).read.run(locate, request).snapshot
    pattern = await asyncio.to_thread(compile_pattern, request.query_params.get("pattern"))
    glob = compile_glob(request.query_params.get("glob"))
    offset, limit = parameters.integer(request, "offset", 0), parameters.limit(request)
    loop, to_skip = asyncio.get_running_loop(), offset
    matches: list[JsonObject] = []
    async for files in walks.contents(request, snapshot, glob, text_only=True):
        if await request.is_disconnected():
            raise ClientDisconnect
        most = limit + 1 - len(matches)
        skipped, found = await loop.run_in_executor(_THREADS, _scan, pattern, files, to_skip, most)
        to_skip -= skipped
        matches += found
        if len(matches) > limit:
            return responses.json({"matches": matches[:limit], "nextOffset": offset + limit})
    return responses.json({"matches": matches})


def _scan(
    pattern: Pattern, files: walks.Files, to_skip: int, most: int
) -> tuple[int, list[JsonObject]]:
    """How many matches were skipped, and those after them."""
    matches: Iterator[JsonObject] = (
        {"path": version.path, "line": line, "text": text}
        for version, data in files
        for line, text in matching_lines(pattern, data.decode())
    )
    return sum(1 for _ in islice(matches, to_skip)), list(islice(matches, most))
