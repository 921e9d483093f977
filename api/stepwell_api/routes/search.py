"""Searching a workspace's text files."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Annotated

from starlette.requests import ClientDisconnect, Request

from stepwell_api.routes import views
from stepwell_api.routing.answers import TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import OFFSET, Limit, Parameter
from stepwell_store.files.search import Pattern, compile_pattern, matching_lines
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code

# Its own threads, so that costly patterns delay only other searches.
_THREADS = ThreadPoolExecutor(4, "stepwell-search")
_PATTERN = Parameter(
    "pattern",
    "RE2, tried on each line.",
    TEXT | {"minLength": 1, "maxLength": 1024},
    lambda given: asyncio.to_thread(compile_pattern, given),
    is_filter=True,
    errors=[Code.ARTIFACT_INVALID_PATTERN],
    openapi={"required": True},
)


@Endpoint("GET /workspace/search", {200: answer("Matching lines, by path and line.", "MatchPage")})
async def search_files(
    request: Request,
    workspace: views.Located,
    pattern: Annotated[Pattern, _PATTERN],
    glob: views.GlobFilter,
    offset: Annotated[int, OFFSET],
    limit: Limit,
) -> Json:
    """Search the text files."""
    loop, to_skip = asyncio.get_running_loop(), offset
    matches: list[JsonObject] = []
    async for files in views.contents(request, workspace.snapshot, glob, text_only=True):
        if await request.is_disconnected():
            raise ClientDisconnect
        most = limit + 1 - len(matches)
        skipped, found = await loop.run_in_executor(_THREADS, _scan, pattern, files, to_skip, most)
        to_skip -= skipped
        matches += found
        if len(matches) > limit:
            return {"matches": matches[:limit], "nextOffset": offset + limit}
    return {"matches": matches}


def _scan(
    pattern: Pattern, files: views.Files, to_skip: int, most: int
) -> tuple[int, list[JsonObject]]:
    """How many matches were skipped, and those after them."""
    matches: Iterator[JsonObject] = (
        {"path": version.path, "line": line, "text": text}
        for version, data in files
        for line, text in matching_lines(pattern, data.decode())
    )
    return sum(1 for _ in islice(matches, to_skip)), list(islice(matches, most))
