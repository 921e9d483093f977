"""Reading a file for download: a small one in one statement, and a large one in parts."""

from contextlib import closing
from typing import Any

from stepwell_store.db.database import Connection, scalar
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError

SMALL_BYTES = 128 * limits.KIB

_LATEST = f"""SELECT v.mime_type, v.hash, b.data FROM {{owner}}
    CROSS JOIN versions v ON v.position = (
        SELECT position FROM versions INDEXED BY versions_by_path
        WHERE workspace = w.id AND path = ?2 {{until}} ORDER BY position DESC LIMIT 1)
    CROSS JOIN blobs b ON b.id = v.blob
    WHERE {{name}} = ?1 AND w.deleted_at IS NULL AND v.size <= {SMALL_BYTES}"""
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

    None says nothing of the file: it may be large, inherited, spelt otherwise or seen by a run
    that has yet to start. One statement needs no transaction.
    """
    sql, name = (_OF_THREAD, thread_id) if run_id is None else (_OF_RUN, run_id)
    found: list[Any] = db.execute(sql, (name, path)).fetchall()
    return found[0] if found else None


def part(db: Connection, content_hash: bytes, start: int, size: int) -> bytes:
    """Found by its hash each time, since a deletion may have given its row to other content."""
    row = scalar(db, "SELECT id FROM blobs WHERE hash = ?", content_hash)
    if row is None:
        raise StepwellError(Code.ARTIFACT_NOT_FOUND, "The file was deleted during its download.")
    with closing(db.blob_open("main", "blobs", "data", row, False)) as blob:
        blob.seek(start)
        return blob.read(size)
