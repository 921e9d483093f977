"""Bytes, stored once per hash: as they are, packed, or in chunks. Every read checks the hash.

Only a streamed file's chunks may be in an object store, and then the reader fetches them itself.
"""

from collections.abc import Collection, Iterator
from typing import Any

from stepwell_store.db import compression
from stepwell_store.db.buffer import Buffer, InsertShared, Row
from stepwell_store.db.database import Connection, each, one, rows, scalar
from stepwell_store.files.content import digest
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import StoredChunk

COLUMNS = "b.id, b.hash, b.data, b.size, b.base, b.manifest"
"""Of a table `b`: what `content` needs."""
SIZE = "coalesce(b.size, length(b.data))"
USERS = "versions", "refs", "held_files", "chunks", "uploads"
"""The tables whose column `blob` keeps one from being freed."""
MOST_DELTAS = 16
"""How many a read may have to follow."""

_BASES = f"""WITH RECURSIVE chain (id, depth) AS (
        VALUES (?, 1) UNION ALL
        SELECT base, depth + 1 FROM chain CROSS JOIN blobs USING (id)
        WHERE base IS NOT NULL AND depth < {MOST_DELTAS})
    SELECT data, size FROM chain CROSS JOIN blobs USING (id)"""
_CHUNKS = f"""SELECT c.start, {COLUMNS} FROM chunks c LEFT JOIN blobs b ON b.id = c.blob
    WHERE c.manifest = ?1 AND c.start < ?3 AND c.start >= (
        SELECT max(start) FROM chunks WHERE manifest = ?1 AND start <= ?2) ORDER BY c.start"""
_OBJECTS = """SELECT s.id || '/' || o.name, lower(hex(o.hash)), c.start, o.size
    FROM store s CROSS JOIN object_chunks c CROSS JOIN objects o ON o.id = c.object
    WHERE c.manifest = ?1 AND c.start < ?3 AND c.start >= (
        SELECT max(start) FROM object_chunks WHERE manifest = ?1 AND start <= ?2)
    ORDER BY c.start"""


class _InsertLarge(InsertShared):
    """An ordinary write may equal a file in the object store. Its readers need it in the database,
    so the blob takes the bytes, and its manifest goes as that of a broken upload does."""

    def execute(self, db: Connection, rows: Collection[Row]) -> None:
        for hashed, data in rows:
            manifest = scalar(db, "SELECT manifest FROM blobs WHERE hash = ?", hashed)
            if is_remote(db, manifest):
                sql = "UPDATE blobs SET data = ?, size = NULL, manifest = NULL WHERE hash = ?"
                db.execute(sql, (data, hashed))
                db.execute("INSERT INTO uploads (manifest, due) VALUES (?, 0)", (manifest,))
        super().execute(db, rows)


_BLOBS = InsertShared("blobs", "hash data")
_LARGE_BLOBS = _InsertLarge("blobs", "hash data")


def put(buffer: Buffer, data: bytes) -> bytes:
    """Gives the hash, by which other rows find the blob when they are written."""
    add(buffer, hashed := digest(data), data)
    return hashed


def add(buffer: Buffer, hashed: bytes, data: bytes) -> None:
    buffer.add(_BLOBS if len(data) <= limits.CHUNK_BYTES else _LARGE_BLOBS, hashed, data)


def get(db: Connection, content_hash: str) -> bytes:
    """All of it. Content that may be large is read with `part`."""
    try:
        return content(db, _find(db, content_hash))
    except ValueError as error:
        raise damaged(content_hash, error) from None


def part(db: Connection, content_hash: str, start: int, size: int) -> bytes | list[StoredChunk]:
    """At least `size` bytes from `start`, if there are that many, or the objects that have them.

    It goes on to the end of the chunk or the blob that it had to read: 8 MiB further at most.
    """
    row = _find(db, content_hash)
    try:
        if row.manifest is None:
            return content(db, row)[start:]
        if is_remote(db, row.manifest):
            return objects(db, row, start, start + size) or b""
        return b"".join(chunks(db, row, start, start + size))
    except ValueError as error:
        raise damaged(content_hash, error) from None


def content(db: Connection, row: Any) -> bytes:
    """Of a row that has `COLUMNS`. Raises `ValueError` if it is damaged."""
    if row.size is None:
        data = row.data
    elif row.manifest is not None:
        data = b"".join(chunks(db, row, 0, row.size))
    else:
        data = None
        for frame, size in reversed(rows(db, _BASES, row.base)) if row.base else ():
            data = frame if size is None else compression.decompress(frame, size, data)
        data = compression.decompress(row.data, row.size, data)
    if data is None or digest(data) != row.hash:
        raise ValueError("it does not match its hash")
    return data  # type: ignore[no-any-return]


def chunks(db: Connection, row: Any, start: int, stop: int) -> Iterator[bytes]:
    """A chunked blob's bytes from `start` to `stop`, and on to the end of that chunk."""
    stop = min(stop, row.size)
    if start >= stop:
        return
    end = None
    # One chunk more is looked at, since only its start says how long the one before must be.
    after = "SELECT min(start) FROM chunks WHERE manifest = ? AND start >= ?"
    for chunk in each(db, _CHUNKS, row.manifest, start, stop):
        if chunk.id is None or chunk.manifest is not None or end not in (None, chunk.start):
            raise ValueError(f"its chunk at byte {chunk.start:,} is missing or out of place")
        try:
            data = content(db, chunk)
        except ValueError as error:
            raise ValueError(f"in its chunk at byte {chunk.start:,}, {error}") from None
        end = chunk.start + len(data)
        yield data[max(start - chunk.start, 0) :]
    if end != (one(db, after, row.manifest, stop)[0] or row.size):
        raise ValueError(f"a chunk after byte {end or 0:,} is missing")


def is_remote(db: Connection, manifest: int | None) -> bool:
    sql = "SELECT 1 FROM object_chunks WHERE manifest = ? LIMIT 1"
    return manifest is not None and bool(scalar(db, sql, manifest))


def objects(db: Connection, row: Any, start: int, stop: int) -> list[StoredChunk]:
    """Those that hold a remote blob's bytes from `start` to `stop`."""
    stop = min(stop, row.size)
    if start >= stop:
        return []
    found = [StoredChunk(*each) for each in rows(db, _OBJECTS, row.manifest, start, stop)]
    end = min(found[0].start, start) if found else start
    for chunk in found:
        if chunk.start != end:
            break
        end += chunk.size
    if not stop <= end <= row.size or end != found[-1].start + found[-1].size:
        raise ValueError(f"its chunk at byte {end:,} is missing or out of place")
    return found


def damaged(content_hash: str, error: Exception) -> StepwellError:
    return StepwellError(
        Code.STORE_DAMAGED,
        f"The content {content_hash} is damaged: {error}. Run `stepwell verify`, and restore a "
        "backup.",
    )


def _find(db: Connection, content_hash: str) -> Any:
    """By its hash each time, since a deletion may have given its row to other content."""
    row = one(db, f"SELECT {COLUMNS} FROM blobs b WHERE hash = ?", bytes.fromhex(content_hash))
    if row is None:
        raise StepwellError(Code.ARTIFACT_NOT_FOUND, f"No content has the hash {content_hash}.")
    return row
