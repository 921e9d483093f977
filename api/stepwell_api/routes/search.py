"""Searching a workspace's text files."""

import asyncio
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated, NamedTuple

from starlette.requests import ClientDisconnect, Request

from stepwell_api.routes import views
from stepwell_api.routing.answers import TEXT, answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import OFFSET, Limit, Parameter, invalid
from stepwell_store.files.globs import Glob
from stepwell_store.files.search import Mark, Pattern, Scanner, compile_pattern
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code
from stepwell_store.read.snapshots import Snapshot, Version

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
_PLACE = re.compile(
    r"([0-9]{1,15})(?:\.([A-Za-z0-9_-]+)(?:\.([0-9a-f]{16})\.([0-9]{1,15})\.([0-9]{1,15}))?)?"
)


class _Place(NamedTuple):
    """Where a page starts. While the file's hash starts with `key`, it is read from `mark` on."""

    path: str = ""
    line: int = 0
    key: str = ""
    mark: Mark = Mark()

    @classmethod
    def parse(cls, given: str | None) -> "_Place":
        if not given:
            return cls()
        if match := _PLACE.fullmatch(given):
            with suppress(ValueError):
                path = urlsafe_b64decode(f"{match[2] or ''}==").decode()
                mark = Mark(int(match[4] or 1), int(match[5] or 0))
                return cls(path, int(match[1]), match[3] or "", mark)
        raise invalid("cursor", given, "the `nextCursor` of an earlier page")

    def cursor(self) -> str:
        cursor = f"{self.line}.{urlsafe_b64encode(self.path.encode()).decode().rstrip('=')}"
        return cursor + (f".{self.key}.{self.mark.line}.{self.mark.byte}" if self.mark.byte else "")


_Matches = Iterator[tuple[_Place, str]]

_CURSOR = Parameter(
    "cursor",
    "The `nextCursor` of the page before. Unlike `offset`, it skips what is before it unread.",
    parse=_Place.parse,
    is_filter=True,
)


@Endpoint(
    "GET /workspace/search",
    {200: answer("Matching lines, by path and line.", "MatchPage")},
    errors=views.OF_OBJECTS,
)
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
    found: list[tuple[_Place, str]] = []
    async for matches in _stretches(request, workspace.snapshot, pattern, glob, start):
        if await request.is_disconnected():
            raise ClientDisconnect
        most = limit + 1 - len(found)
        skipped, taken = await loop.run_in_executor(_THREADS, _take, matches, start, to_skip, most)
        to_skip -= skipped
        found += taken
        if len(found) > limit:
            break
    page = [{"path": at.path, "line": at.line, "text": text} for at, text in found[:limit]]
    if len(found) <= limit:
        return {"matches": page}
    return {"matches": page, "nextOffset": offset + limit, "nextCursor": found[limit][0].cursor()}


async def _stretches(
    request: Request, snapshot: Snapshot, pattern: Pattern, glob: Glob, start: _Place
) -> AsyncIterator[_Matches]:
    """The matches of about 1 MiB at a time. They are looked for only as they are taken."""
    async for files in views.contents(request, snapshot, glob, text_only=True, start=start.path):
        small: list[_Matches] = []
        for version, data in files:
            if data is not None:
                small.append(_scan(Scanner(pattern), version, data, True))
                continue
            yield chain(*small)
            small = []
            is_resumed = (version.path, _key(version)) == (start.path, start.key)
            scanner = Scanner(pattern, start.mark if is_resumed else Mark())
            async for part in views.parts(request, version, scanner.mark.byte):
                yield _scan(scanner, version, part, False)
            yield _scan(scanner, version, b"", True)
        yield chain(*small)


def _scan(scanner: Scanner, version: Version, part: bytes, is_last: bool) -> _Matches:
    key, mark = _key(version), scanner.mark
    for line, text in scanner.feed(part, is_last):
        yield _Place(version.path, line, key, mark), text


def _key(version: Version) -> str:
    return (version.content_hash or "")[:16]


def _take(
    matches: _Matches, start: _Place, to_skip: int, most: int
) -> tuple[int, list[tuple[_Place, str]]]:
    """How many matches were skipped, and those after them."""
    wanted = ((at, text) for at, text in matches if at.line >= start.line or at.path != start.path)
    return sum(1 for _ in islice(wanted, to_skip)), list(islice(wanted, most))
