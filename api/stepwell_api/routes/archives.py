"""A workspace as a zip."""

import asyncio
import io
import stat
import time
import zipfile
from collections.abc import AsyncIterator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.http import downloads, responses
from stepwell_api.routes import views
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_store.protocol import clock

_UNIX = 3
_ZIP_EPOCH = 315_532_800  # A zip has no date before 1980.


@Endpoint(
    "GET /workspace/archive",
    {200: answer("The zip.", content={"application/zip": {}}, headers=views.ATTACHMENT)},
)
async def archive_workspace(
    request: Request, workspace: views.Located, glob: views.GlobFilter
) -> Response:
    """Download the files as a zip."""

    async def chunks() -> AsyncIterator[bytes]:
        if request.method == "HEAD":
            return
        archive = _Archive()
        async for files in views.contents(request, workspace.snapshot, glob):
            if files:
                yield await asyncio.to_thread(archive.add, files)
        yield await asyncio.to_thread(archive.finish)

    name = f"{workspace.run_id or workspace.thread_id}.zip"
    headers = downloads.attachment_headers(name, "application/zip")
    return responses.Streamed(chunks(), headers=headers | {"cache-control": "private, no-cache"})


class _Outlet(io.RawIOBase):
    """A file that forgets what has been taken from it, and so cannot seek."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        """Never fails: an abandoned ZipFile flushes when it is collected, perhaps after this."""

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _Archive:
    """It keeps only the directory that ends a zip. `zipfile` turns to zip64 where it must."""

    def __init__(self) -> None:
        self._outlet = _Outlet()
        self._zip = zipfile.ZipFile(self._outlet, "w")

    def add(self, files: views.Files) -> bytes:
        for version, data in files:
            written = time.gmtime(max(version.created_at // clock.SECOND, _ZIP_EPOCH))
            entry = zipfile.ZipInfo(version.path, written[:6])
            entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | 0o644) << 16
            # Always deflated: a reader that streams cannot find the end of a stored entry.
            self._zip.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=1)
        files.clear()  # The generators still have the list, and may wait long for the client.
        return self._outlet.take()

    def finish(self) -> bytes:
        self._zip.close()
        return self._outlet.take()
