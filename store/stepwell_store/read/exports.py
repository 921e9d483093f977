"""Reading a small file for download, in one statement."""

from contextlib import suppress
from typing import Any

from stepwell_store.db import compression
from stepwell_store.db.database import Connection
from stepwell_store.files.content import digest
from stepwell_store.protocol import limits

SMALL_BYTES = 128 * limits.KIB

_LATEST = f"""SELECT v.mime_type, b.hash, b.data, b.size FROM {{owner}}
    CROSS JOIN versions v ON v.position = (
        SELECT position FROM versions INDEXED BY versions_by_path
        WHERE workspace = w.id AND path = ?2 {{until}} ORDER BY position DESC LIMIT 1)
    CROSS JOIN blobs b ON b.id = v.blob
    WHERE {{name}} = ?1 AND w.deleted_at IS NULL AND v.size <= {SMALL_BYTES} AND b.base IS NULL"""
_OF_THREAD = _LATEST.format(owner="workspaces w", until="", name="w.is_thread AND w.name")
_OF_RUN = _LATEST.format(
    owner="runs r CROSS JOIN workspaces w ON w.id = r.workspace",
    until="AND position <= r.position",
    name="coalesce(r.started_at, r.ended_at) AND r.name",
)


def small_file(
    db: Connection, thread_id: str | None, run_id: str | None, path: str
) -> tuple[str, bytes, bytes] | None:
    """The media type, hash and bytes of a path's latest version, in the commonest case.

    None says nothing of the file: it may be large, a delta, inherited, damaged, spelt otherwise or
    seen by a run that has yet to start. One statement needs no transaction.
    """
    sql, name = (_OF_THREAD, thread_id) if run_id is None else (_OF_RUN, run_id)
    found: list[Any] = db.execute(sql, (name, path)).fetchall()
    for mime_type, hashed, data, size in found:
        if size is not None:
            with suppress(ValueError):
                data = compression.decompress(data, size)
        if digest(data) == hashed:
            return mime_type, hashed, data
    return None
