"""Bytes, stored once per hash."""

from stepwell_store.db.database import Connection, insert, scalar
from stepwell_store.files.content import digest
from stepwell_store.protocol.errors import Code, StepwellError


def put(db: Connection, data: bytes) -> tuple[int, bytes]:
    """The blob's row ID and hash."""
    hashed = digest(data)
    found = scalar(db, "SELECT id FROM blobs WHERE hash = ?", hashed)
    return found or insert(db, "blobs", hash=hashed, data=data), hashed


def get(db: Connection, content_hash: str) -> bytes:
    hashed = bytes.fromhex(content_hash)
    data: bytes | None = scalar(db, "SELECT data FROM blobs WHERE hash = ?", hashed)
    if data is None:
        raise StepwellError(Code.ARTIFACT_NOT_FOUND, f"No content has the hash {content_hash}.")
    return data
