"""Searching a workspace's text files."""

import asyncio
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Annotated, NamedTuple

from starlette.requests import ClientDisconnect, Request

from stepwell_api.routes import views
from stepwell_api.routing.answers import TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import OFFSET, Limit, Parameter, invalid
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
_PLACE = re.compile(r"([0-9]{1,10})(?:\.([A-Za-z0-9_-]+))?")


class _Place(NamedTuple):
    """Where a page starts."""

    path: str = ""
    line: int = 0

    @classmethod
    def parse(cls, given: str | None) -> "_Place":
        if not given:
            return cls()
        if match := _PLACE.fullmatch(given):
            with suppress(ValueError):
                return cls(urlsafe_b64decode(f"{match[2] or ''}==").decode(), int(match[1]))
        raise invalid("cursor", given, "the `nextCursor` of an earlier page")

    def cursor(self) -> str:
        return f"{self.line}.{urlsafe_b64encode(self.path.encode()).decode().rstrip('=')}"


_CURSOR = Parameter(
    "cursor",
    "The `nextCursor` of the page before. Unlike `offset`, it skips the earlier files unread.",
    parse=_Place.parse,
    is_filter=True,
)


@Endpoint("GET /workspace/search", {200: answer("Matching lines, by path and line.", "MatchPage")})
async def search_files(
    request: Request,
    workspace: views.Located,
    pattern: Annotated[Pattern, _PATTERN],
    glob: views.GlobFilter,
    start: Annotated[_Place, _CURSOR],
    offset: Annotated[int, OFFSET],
    limit: Limit,
) -> Json:
    """Search the text files."""
    loop, to_skip = asyncio.get_running_loop(), offset
    matches: list[JsonObject] = []
    chunks = views.contents(request, workspace.snapshot, glob, text_only=True, start=start.path)
    async for files in chunks:
        if await request.is_disconnected():
            raise ClientDisconnect
        most = limit + 1 - len(matches)
        skipped, found = await loop.run_in_executor(
            _THREADS, _scan, pattern, files, start, to_skip, most
        )
        to_skip -= skipped
        matches += found
        if len(matches) > limit:
            rest = _Place(matches[limit]["path"], matches[limit]["line"]).cursor()
            return {"matches": matches[:limit], "nextOffset": offset + limit, "nextCursor": rest}
    return {"matches": matches}


def _scan(
    pattern: Pattern, files: views.Files, start: _Place, to_skip: int, most: int
) -> tuple[int, list[JsonObject]]:
    """How many matches were skipped, and those after them."""
    matches: Iterator[JsonObject] = (
        {"path": version.path, "line": line, "text": text}
        for version, data in files
        for line, text in matching_lines(pattern, data.decode())
        if line >= start.line or version.path != start.path
    )
    return sum(1 for _ in islice(matches, to_skip)), list(islice(matches, most))
