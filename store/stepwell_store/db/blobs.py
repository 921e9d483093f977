"""Bytes, stored once per hash."""

from stepwell_store.db.database import Connection, scalar
from stepwell_store.files.values import digest
from stepwell_store.protocol.errors import Code, StepwellError


def put(db: Connection, data: bytes) -> tuple[int, bytes]:
    """The blob's row ID and hash."""
    hashed = digest(data)
    found = scalar(db, "SELECT id FROM blobs WHERE hash = ?", hashed)
    if found is None:
        db.execute("INSERT INTO blobs (hash, data) VALUES (?, ?)", (hashed, data))
        found = db.last_insert_rowid()
    return found, hashed


def get(db: Connection, content_hash: str) -> bytes:
    hashed = bytes.fromhex(content_hash)
    data: bytes | None = scalar(db, "SELECT data FROM blobs WHERE hash = ?", hashed)
    if data is None:
        raise StepwellError(Code.ARTIFACT_NOT_FOUND, f"No content has the hash {content_hash}.")
    return data
