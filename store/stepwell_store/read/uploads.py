"""Finding uploads that are whole."""

from typing import Any

from stepwell_store.db.database import Connection, one
from stepwell_store.files import streams
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry


def find(db: Connection, upload_id: str, run: int = 0) -> Any:
    """Its `id`, `hash`, `size` and `is_utf8`, as the run keeps it. With no run, as the API does."""
    sql = """SELECT u.id, b.hash, u.size, u.is_utf8 FROM uploads u CROSS JOIN blobs b
        WHERE u.run = ? AND u.name = ? AND b.id = u.blob"""
    if row := one(db, sql, run, upload_id):
        return row
    raise not_found(upload_id)


def entry(db: Connection, upload_id: str, run: int) -> Entry:
    row = find(db, upload_id, run)
    return streams.as_entry(upload_id, row.size, row.hash.hex(), bool(row.is_utf8))


def not_found(upload_id: str) -> StepwellError:
    return StepwellError(
        Code.UPLOAD_NOT_FOUND,
        f"There is no upload {quoted(upload_id)}. One is kept for a day. Send the file again.",
    )
