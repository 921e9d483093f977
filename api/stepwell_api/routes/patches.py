"""Changes as one patch for `git apply`."""

import asyncio
from collections.abc import AsyncIterator

from starlette.responses import Response

from stepwell_api.backend.reader import Reader
from stepwell_api.http import responses
from stepwell_store.files import diffs
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.read import workspaces
from stepwell_store.read.changes import Change

_HEADERS = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}
_LEFT_OUT: dict[str, str] = {
    Code.ARTIFACT_DIFF_UNSUPPORTED_MEDIA_TYPE: "Binary file",
    Code.ARTIFACT_DIFF_TOO_LARGE: "File too large to diff",
}


def response(read: Reader, chunks: AsyncIterator[list[Change]]) -> Response:
    async def patch() -> AsyncIterator[bytes]:
        async for chunk in chunks:
            for change in chunk:
                yield await asyncio.to_thread(_patch_of, read, change)

    return responses.Streamed(patch(), headers=_HEADERS, media_type="text/x-diff")


def _patch_of(read: Reader, change: Change) -> bytes:
    try:
        texts = read.run(workspaces.texts_to_diff, change.old, change.new)
    except StepwellError as error:
        if error.code not in _LEFT_OUT:
            raise
        # `git apply` passes over such a line. It would refuse git's own "Binary files differ".
        note = f"# {_LEFT_OUT[error.code]}, {change.status}, not in this patch"
        return f"{note}: {change.new.path}\n".encode()
    return diffs.unified_diff(change.new.path, *texts).encode()
