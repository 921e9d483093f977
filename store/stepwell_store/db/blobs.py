"""Bytes, stored once per hash."""

from stepwell_store.db.buffer import Buffer, InsertShared
from stepwell_store.db.database import Connection, scalar
from stepwell_store.files.content import digest
from stepwell_store.protocol.errors import Code, StepwellError

BLOBS = InsertShared("blobs", "hash data")


def put(buffer: Buffer, data: bytes) -> bytes:
    """Gives the hash, by which other rows find the blob when they are written."""
    hashed = digest(data)
    buffer.add(BLOBS, hashed, data)
    return hashed


def get(db: Connection, content_hash: str) -> bytes:
    hashed = bytes.fromhex(content_hash)
    data: bytes | None = scalar(db, "SELECT data FROM blobs WHERE hash = ?", hashed)
    if data is None:
        raise StepwellError(Code.ARTIFACT_NOT_FOUND, f"No content has the hash {content_hash}.")
    return data
