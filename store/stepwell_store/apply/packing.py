"""Compressing content after its commit, a slice at a time.

`prepare` does the work, and only reads. `apply` swaps the results in, on the writer's connection.
A file's version n + 1 is a delta against version (n & (n - 1)) + 1, so a read follows at most
log2(n) of them. Where even that is too many, it is against one that this version stands on.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from stepwell_store.db import blobs, compression, gaps
from stepwell_store.db.database import (
    Connection,
    CorruptError,
    each,
    last_position,
    one,
    rows,
    scalar,
)
from stepwell_store.db.documents import Owner
from stepwell_store.protocol import limits
from stepwell_store.read.snapshots import Snapshot

_SLICE_SECONDS = 0.02
_SLICE_BYTES = limits.MIB
_SLICE_POSITIONS = 1000
_LEAST_BYTES = 64
_READ_BYTES, _FEW_DELTAS = 4 * limits.MIB, 3
"""Each delta costs a read as much as the whole file, so large files get short chains."""

# What was first named in a span of positions: by a file, or else as a long string.
_FIRST_USES = f"""SELECT position, blob, path, version, workspace FROM versions v
    WHERE position BETWEEN ?1 AND ?2 AND size >= {_LEAST_BYTES}
        AND position = (SELECT min(position) FROM versions WHERE blob = v.blob)
    UNION ALL SELECT owner, blob, NULL, 1, NULL FROM refs r
    WHERE kind IN ({Owner.EVENT:d}, {Owner.MESSAGE:d}) AND owner BETWEEN ?1 AND ?2
        AND NOT EXISTS (SELECT 1 FROM versions WHERE blob = r.blob)"""
_CHAIN = f"""WITH RECURSIVE chain (id) AS (
        SELECT id FROM blobs WHERE hash = ? AND manifest IS NULL
        UNION ALL SELECT base FROM chain CROSS JOIN blobs USING (id)
        WHERE base IS NOT NULL LIMIT {blobs.MOST_DELTAS + 1})
    SELECT hash FROM chain CROSS JOIN blobs USING (id)"""
_USED = """SELECT id FROM blobs b WHERE hash = ? AND manifest IS NULL
    AND EXISTS (SELECT 1 FROM versions WHERE blob = b.id)"""

_Chains: TypeAlias = dict[bytes, list[bytes]]
"""What `_chain` will give for a slice's blobs, once it is applied."""


class Cursor(NamedTuple):
    """The first event that is not done, and how far it has got: a byte of its file, or a string."""

    position: int
    start: int = 0


class Packed(NamedTuple):
    hash: bytes
    size: int
    frame: bytes
    base: bytes | None


@dataclass
class Slice:
    cursor: Cursor
    """Where the next one begins."""
    packed: list[Packed] = field(default_factory=list)
    is_last: bool = False


def saved_cursor(db: Connection) -> Cursor:
    return Cursor(*one(db, "SELECT position, start FROM packing"))


def prepare(db: Connection, cursor: Cursor) -> Slice:
    last = last_position(db)
    cursor = max(cursor, Cursor(gaps.first_from(db, cursor.position)))
    through = min(cursor.position + _SLICE_POSITIONS, last)
    found = Slice(max(cursor, Cursor(through + 1)), is_last=through == last)
    planned: _Chains = {}
    end, size = time.monotonic() + _SLICE_SECONDS, 0
    for place, blob, use in _candidates(db, cursor, through):
        if place > cursor and (size >= _SLICE_BYTES or time.monotonic() >= end):
            return Slice(place, found.packed)
        with suppress(ValueError, CorruptError):  # Damage is for `verify` to report.
            if packed := _pack(db, blob, use, planned):
                found.packed.append(packed)
                size += packed.size
    return found


def apply(db: Connection, done: Slice) -> int:
    """Gives the bytes saved. Either blob may have been deleted since it was read."""
    saved = 0
    sql = """SELECT id, length(data) AS stored, EXISTS (SELECT 1 FROM blobs WHERE base = b.id)
        AS is_base FROM blobs b WHERE hash = ? AND manifest IS NULL AND base IS NULL"""
    for packed in done.packed:
        row, base = one(db, sql, packed.hash), None
        if row is None or row.stored <= len(packed.frame):
            continue
        if packed.base is not None:
            base = scalar(db, _USED, packed.base)
            # A blob that is a base becomes no delta, so no chain is ever closed or made longer.
            if base is None or row.is_base or len(_chain(db, packed.base)) > blobs.MOST_DELTAS:
                continue
        _replace(db, row.id, packed.hash, packed.frame, packed.size, base)
        saved += row.stored - len(packed.frame)
    db.execute("UPDATE packing SET position = ?, start = ?", done.cursor)
    return saved


def store_alone(db: Connection, blob: int, hashed: bytes, data: bytes) -> None:
    frame = compression.compress(data)
    if _is_worth_it(frame, data):
        _replace(db, blob, hashed, frame, len(data), None)
    else:
        _replace(db, blob, hashed, data, None, None)


def _replace(
    db: Connection, blob: int, hashed: bytes, data: bytes, size: int | None, base: int | None
) -> None:
    """An UPDATE would leave the row's page nearly empty. Only a DELETE has SQLite merge it."""
    db.execute("DELETE FROM blobs WHERE id = ?", (blob,))
    sql = "INSERT INTO blobs (id, hash, data, size, base) VALUES (?, ?, ?, ?, ?)"
    db.execute(sql, (blob, hashed, data, size, base))


def _chain(db: Connection, hashed: bytes) -> list[bytes]:
    """The hash of a blob, of its base, and so on. Chunked content can be no base."""
    return [row.hash for row in rows(db, _CHAIN, hashed)]


def _most_deltas(size: int) -> int:
    return min(max(_READ_BYTES // max(size, 1), _FEW_DELTAS), blobs.MOST_DELTAS)


def _candidates(db: Connection, cursor: Cursor, through: int) -> Iterator[tuple[Cursor, int, Any]]:
    """Each blob with its place, and the row that names it. A chunk has none."""
    sql = "SELECT start, blob FROM chunks WHERE manifest = ? AND start >= ? ORDER BY start"
    for use in each(db, f"{_FIRST_USES} ORDER BY 1, 2", cursor.position, through):
        first = cursor.start if use.position == cursor.position else 0
        if use.path is None:
            if use.blob >= first:
                yield Cursor(use.position, use.blob), use.blob, use
        elif manifest := scalar(db, "SELECT manifest FROM blobs WHERE id = ?", use.blob):
            for chunk in each(db, sql, manifest, first):
                yield Cursor(use.position, chunk.start), chunk.blob, None
        else:
            yield Cursor(use.position), use.blob, use


def _pack(db: Connection, blob: int, use: Any, planned: _Chains) -> Packed | None:
    row = one(db, f"SELECT {blobs.COLUMNS} FROM blobs b WHERE id = ?", blob)
    if row is None or row.manifest is not None or row.base is not None:
        return None
    earlier = _earlier(db, use) if use and use.path else None
    chain = (planned.get(earlier) or _chain(db, earlier)) if earlier else []
    chain = chain[-_most_deltas(row.size or len(row.data)) :]
    chain = [] if row.hash in chain else chain
    base_hash = chain[0] if chain else None
    if row.size is not None and base_hash is None:
        return None
    data = blobs.content(db, row)
    base = None if base_hash is None else _content(db, base_hash)
    frame = compression.compress(data, base)
    if not _is_worth_it(frame, data):
        return None
    if compression.decompress(frame, len(data), base) != data:
        return None
    planned[row.hash] = [row.hash, *chain]
    return Packed(row.hash, len(data), frame, base_hash)


def _earlier(db: Connection, use: Any) -> bytes | None:
    if (n := use.version - 1) == 0:
        return None
    inherits = scalar(db, "SELECT inherits FROM workspaces WHERE id = ?", use.workspace)
    snapshot = Snapshot.of(use.workspace, inherits, use.position)
    earlier = snapshot.numbered(db, use.path, (n & (n - 1)) + 1)
    if earlier is None or earlier.hash is None or not compression.can_be_base(earlier.size or 0):
        return None
    return earlier.hash


def _content(db: Connection, hashed: bytes) -> bytes:
    return blobs.content(db, one(db, f"SELECT {blobs.COLUMNS} FROM blobs b WHERE hash = ?", hashed))


def _is_worth_it(frame: bytes, data: bytes) -> bool:
    return len(frame) <= len(data) * 0.9
