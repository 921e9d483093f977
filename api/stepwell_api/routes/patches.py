"""Changes as one patch for `git apply`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.backend.services import backend_of
from stepwell_api.http import responses
from stepwell_api.http.buffers import Buffer, gathered
from stepwell_api.routes import views
from stepwell_store.db import blobs
from stepwell_store.db.database import Connection
from stepwell_store.files import diffs, media_types
from stepwell_store.files.binary_diffs import binary_diff
from stepwell_store.protocol import limits
from stepwell_store.protocol.messages import StoredChunk
from stepwell_store.read.changes import Change
from stepwell_store.read.snapshots import Version

_HEADERS = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}
# Large files take turns, since both sides of one are in memory while it is encoded.
_LARGE = ThreadPoolExecutor(1, "stepwell-patch")

_Check = Callable[[Connection], object]


def response(request: Request, chunks: AsyncIterator[list[Change]], check: _Check) -> Response:
    """`check` raises if what the changes belong to has been deleted."""

    def encoded(change: Change) -> Buffer:
        return gathered(_patch_of(request, change, check))

    async def patch() -> AsyncIterator[Buffer]:
        loop = asyncio.get_running_loop()
        async for chunk in chunks:
            for change in chunk:
                is_large = limits.DIFF_BYTES < _size(change) <= limits.PATCH_BINARY_BYTES
                yield await loop.run_in_executor(_LARGE if is_large else None, encoded, change)

    return responses.Streamed(patch(), headers=_HEADERS, media_type="text/x-diff")


def _patch_of(request: Request, change: Change, check: _Check) -> Iterable[bytes]:
    path, (old, new) = change.new.path, _sides(change)
    executable = bool(old and old.executable), bool(new and new.executable)
    if old and new and old.hash == new.hash:
        return [diffs.mode_diff(path, executable).encode()]
    is_text = all(_is_text(side) for side in (old, new) if side)
    if _size(change) > limits.PATCH_BINARY_BYTES:
        # `git apply` passes over such a line. It would refuse git's own "Binary files differ".
        kind = "File too large to diff" if is_text else "Binary file"
        return [f"# {kind}, {change.status}, not in this patch: {path}\n".encode()]

    def contents(db: Connection) -> list[bytes | list[StoredChunk] | None]:
        check(db)
        return [
            blobs.part(db, side.content_hash or "", 0, side.size or 0) if side else None
            for side in (old, new)
        ]

    before, after = (
        views.fetch(request, path, side, 0) if isinstance(side, list) else side
        for side in backend_of(request).read.run(contents)
    )
    if not is_text or _size(change) > limits.DIFF_BYTES:
        return binary_diff(path, before, after, executable)
    return [diffs.unified_diff(path, _text(before), _text(after), executable).encode()]


def _sides(change: Change) -> tuple[Version | None, Version | None]:
    return change.old, None if change.new.deleted else change.new


def _size(change: Change) -> int:
    return max((side.size or 0 for side in _sides(change) if side), default=0)


def _is_text(version: Version) -> bool:
    return version.is_text and media_types.is_textual(version.mime_type or "")


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
