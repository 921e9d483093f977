"""Calling tools in unit tests, with no server and no database."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stepwell_store.files import paths
from stepwell_store.protocol import limits
from stepwell_store.protocol.messages import (
    FileQuery,
    Files,
    Piece,
    ReadContent,
    ReadContents,
    step_id,
)
from stepwell_worker.tools.context import Context, step_context
from stepwell_worker.workspace import opening
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View


class _Uploads:
    """Stands in for the writer, in memory."""

    def __init__(self) -> None:
        self._arriving: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._by_hash: dict[str, bytes] = {}

    def send(self, piece: Piece) -> None:
        self._arriving[piece.upload_id] += piece.data
        if piece.whole:
            self._by_hash[piece.whole.content_hash] = bytes(self._arriving.pop(piece.upload_id))

    def part(self, path: str, content_hash: str, start: int, size: int) -> bytes:
        return self._by_hash[content_hash][start : start + size]

    def ask(self, query: FileQuery) -> Files:
        assert isinstance(query, ReadContent | ReadContents)
        keys = [query.content_hash] if isinstance(query, ReadContent) else query.content_hashes
        return Files([], contents={key: self._by_hash[key] for key in keys})


def context(
    files: Mapping[str, str | bytes] | None = None,
    *,
    run_id: str = "run_test",
    thread_id: str | None = None,
    tenant: str | None = None,
    attempt: int = 1,
    metadata: Mapping[str, Any] | None = None,
    cancelled: bool = False,
    max_write_bytes: int = limits.WRITE_BYTES,
    max_file_bytes: int = limits.FILE_BYTES,
) -> Context:
    """A `Context` whose workspace holds `files`, under the same rules as in a real run."""
    # The view starts whole and empty, and every file is among the staged ones.
    uploads = _Uploads()
    staging = Staging(View(run_id, 0, [], uploads.ask, uploads), max_write_bytes, max_file_bytes)
    artifacts = Artifacts(staging)
    for path, content in (files or {}).items():
        data = content.encode() if isinstance(content, str) else content
        if len(data) <= max_write_bytes:
            artifacts.write(path, content)
        else:
            is_str = isinstance(content, str)
            with opening.to_write(staging, paths.normalize(path), is_str, None, None) as file:
                file.write(data)
        staging.reset_limits()
    return Context(
        artifacts,
        run_id,
        thread_id,
        step_id(run_id, 1),
        attempt,
        dict(metadata or {}),
        lambda: cancelled,
        tenant=tenant,
    )


@contextmanager
def as_current(ctx: Context) -> Iterator[Context]:
    """Within this, `stepwell.current_context()` gives `ctx`."""
    token = step_context.set(ctx)
    try:
        yield ctx
    finally:
        step_context.reset(token)
