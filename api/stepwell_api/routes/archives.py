"""A workspace as a zip."""

import asyncio
import io
import stat
import time
import zipfile
import zlib
from collections.abc import AsyncIterator
from typing import IO, Any

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.http import downloads, responses
from stepwell_api.http.buffers import Buffer, held
from stepwell_api.routes import views
from stepwell_api.routing.answers import answer
from stepwell_api.routing.endpoints import Endpoint
from stepwell_store.files import deflating
from stepwell_store.protocol import clock
from stepwell_store.read.snapshots import Version

_UNIX = 3
_RAW = -zlib.MAX_WBITS
_ZIP_EPOCH = 315_532_800  # A zip has no date before 1980.


@Endpoint(
    "GET /workspace/archive",
    {200: answer("The zip.", content={"application/zip": {}}, headers=views.ATTACHMENT)},
    errors=views.OF_OBJECTS,
)
async def archive_workspace(
    request: Request, workspace: views.Located, glob: views.GlobFilter
) -> Response:
    """Download the files as a zip."""

    async def chunks() -> AsyncIterator[bytes | Buffer]:
        if request.method == "HEAD":
            return
        archive = _Archive()
        async for files in views.contents(request, workspace.snapshot, glob):
            streamed = files.pop()[0] if files and files[-1][1] is None else None
            if files:
                yield await asyncio.to_thread(archive.add, files)
            if streamed:
                entry = archive.begin(streamed)
                async for part in views.held_parts(request, streamed, range(streamed.size or 0)):
                    yield await asyncio.to_thread(archive.add_part, entry, part)
                entry.close()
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

    def take(self) -> bytes | Buffer:
        parts, self._parts = self._parts, []
        return held(b"".join(parts))


class _Archive(zipfile.ZipFile):
    """It keeps only the directory that ends a zip. `zipfile` turns to zip64 where it must."""

    def __init__(self) -> None:
        self._outlet = _Outlet()
        super().__init__(self._outlet, "w")

    def __del__(self) -> None:
        """One that is abandoned gets no directory."""

    def add(self, files: views.Files) -> bytes | Buffer:
        for version, data in files:
            assert data is not None
            self.writestr(_info(version), data, compresslevel=deflating.level_for(data))
        files.clear()  # The generators still have the list, and may wait long for the client.
        return self._outlet.take()

    def begin(self, version: Version) -> IO[bytes]:
        entry = self.open(_info(version), "w")
        # `zipfile` has no public way to change the level within a file.
        entry._compressor = _Deflater()  # type: ignore[attr-defined]
        return entry

    def add_part(self, entry: IO[bytes], part: bytes | Buffer) -> bytes | Buffer:
        if isinstance(part, Buffer):
            entry.write(part.read(0, len(part)))
            part.clear()
        else:
            entry.write(part)
        return self._outlet.take()

    def finish(self) -> bytes | Buffer:
        self.close()
        return self._outlet.take()


class _Deflater:
    """Deflates each part by itself, at the level that suits it."""

    def compress(self, data: bytes) -> bytes:
        part = zlib.compressobj(deflating.level_for(data), wbits=_RAW)
        return part.compress(data) + part.flush(zlib.Z_SYNC_FLUSH)

    def flush(self) -> bytes:
        return zlib.compress(b"", wbits=_RAW)


def _info(version: Version) -> zipfile.ZipInfo:
    written = time.gmtime(max(version.created_at // clock.SECOND, _ZIP_EPOCH))
    info = zipfile.ZipInfo(version.path, written[:6])
    mode = stat.S_IFREG | (0o755 if version.executable else 0o644)
    info.create_system, info.external_attr, info.file_size = _UNIX, mode << 16, version.size or 0
    # Even at level 0: a reader that streams cannot find the end of a stored entry.
    info.compress_type = zipfile.ZIP_DEFLATED
    return info
