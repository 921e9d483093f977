"""Pages of a streamed text. A process reads it through once, to learn where its lines are."""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from stepwell_store.protocol.messages import Entry
from stepwell_worker.tools.builtin.line_pages import PAGE_BYTES, Page, page_of
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.staging import Staging

_CONTINUATIONS = bytes(range(0x80, 0xC0))
"""The bytes that begin no character."""


class _Place(NamedTuple):
    """The line and column of the first character that begins at `byte` or after it."""

    line: int
    column: int
    byte: int


def page_of_streamed(staging: Staging, file: Entry, offset: int, limit: int, column: int) -> Page:
    """As `page_of` would give of the whole text."""
    places = _known_places(file.content_hash)
    if not places:
        places[:] = _places(reading.parts(staging, file))
    total = places[-1].line - (places[-1].column == 1)
    after = bisect_right(places, (offset, column), hi=len(places) - 1, key=lambda place: place[:2])
    start = places[after - 1]
    # With more than a page to spare, the end of this stretch is never taken for the file's.
    size = places[after].byte - start.byte + 2 * PAGE_BYTES
    text = reading.part(staging, file, start.byte, size)[:size].decode(errors="ignore")
    lines, columns = start.line - 1, start.column - 1 if offset == start.line else 0
    page = page_of(f"\ufeff{text}", offset - lines, limit, column - columns)  # It drops one mark.
    return Page(
        page.content,
        total,
        page.next_offset and page.next_offset + lines,
        page.next_column and page.next_column + columns,
    )


@lru_cache(maxsize=64)
def _known_places(content_hash: str) -> list[_Place]:
    """Empty until the caller fills it."""
    return []


def _places(parts: Iterable[bytes]) -> list[_Place]:
    """The start of each part, and the end of the last."""
    places: list[_Place] = []
    for part in parts:
        skipped = len(BOM_UTF8) if not places and part.startswith(BOM_UTF8) else 0
        places = places or [_Place(1, 1, skipped)]
        line, column, byte = places[-1]
        ended = part.rfind(b"\n") + 1
        column = (1 if ended else column) + len(
            part[ended or skipped :].translate(None, _CONTINUATIONS)
        )
        places.append(_Place(line + part.count(b"\n"), column, byte + len(part) - skipped))
    return places
