"""Checking a store for damage. Rows are streamed, so memory does not grow with the store."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from stepwell_store.admin import checkpoints, invariants
from stepwell_store.db import blobs, database
from stepwell_store.db.database import Connection, DatabaseError, one, scalar
from stepwell_store.objects import transfers
from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import quoted
from stepwell_store.protocol.messages import StoredChunk
from stepwell_store.read.snapshots import LATEST, Snapshot

# A damaged row can hold text that is not UTF-8 or not JSON, or a value of any type.
_UNREADABLE = (DatabaseError, ValueError, TypeError)
_STRETCH_BYTES = 8 * limits.MIB


class Damage(NamedTuple):
    part: str
    description: str


def count_objects(path: Path) -> int:
    """How many the store names. One that is too damaged to say has none."""
    with closing(database.open_existing(path)) as db, suppress(DatabaseError):
        return int(scalar(db, "SELECT count(*) FROM objects"))
    return 0


def find_damage(path: Path, bucket: Bucket | None = None) -> Iterator[Damage]:
    """Reads one snapshot and changes nothing, so the store may be in use.

    Without a `bucket`, no object is read. With one that is away, it raises `storage.unavailable`.
    """
    with closing(database.open_existing(path)) as db:
        db.execute("BEGIN")
        yield from _checked("file", _pages(db))
        store_format = db.pragma("user_version")
        yield from _checked("blobs", _hashes(db, store_format > 1))
        for table, sql in invariants.queries(store_format):
            yield from _checked(table, _lines(db, sql))
        yield from _checked("versions", _in_each_workspace(db, _history))
        if store_format > 1:
            yield from _checked("checkpoints", _in_each_workspace(db, checkpoints.faults))
        if bucket:
            db.execute("ROLLBACK")
            yield from _checked("objects", _objects(db, bucket))


def _checked(part: str, findings: Iterable[str]) -> Iterator[Damage]:
    """A check that cannot finish is a finding too, and the others still run."""
    try:
        for description in findings:
            yield Damage(part, description)
    except _UNREADABLE as error:
        yield Damage(part, f"cannot be read to the end ({error})")


def _lines(db: Connection, sql: str) -> Iterator[str]:
    for (line,) in db.execute(sql):
        yield line


def _pages(db: Connection) -> Iterator[str]:
    for report in _lines(db, "PRAGMA integrity_check"):
        yield from (line for line in report.splitlines() if line != "ok" and line[:3] != "***")


def _hashes(db: Connection, may_be_packed: bool) -> Iterator[str]:
    columns = blobs.COLUMNS if may_be_packed else "hash, data, NULL AS size, NULL AS manifest"
    for blob, hashed in db.execute("SELECT id, hash FROM blobs NOT INDEXED"):
        try:
            if _matches(db, one(db, f"SELECT {columns} FROM blobs b WHERE id = ?", blob)):
                continue
            fault = "does not match its hash"
        except _UNREADABLE as error:
            fault = f"cannot be read ({error})"
        yield f"the content {bytes.hex(hashed)} {fault}{_user_of(db, blob)}"


def _matches(db: Connection, row: Any) -> bool:
    if row.size is None:
        parts: Iterable[bytes] = [row.data]
    elif row.manifest is None:
        parts = [blobs.content(db, row)]
    elif not blobs.is_remote(db, row.manifest):
        parts = blobs.chunks(db, row, 0, row.size)
    else:
        return bool(sum(chunk.size for some in _stretches(db, row) for chunk in some) == row.size)
    return bool(_hash_of(parts) == row.hash)


def _hash_of(parts: Iterable[bytes]) -> bytes:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(part)
    return whole.digest()


def _objects(db: Connection, bucket: Bucket) -> Iterator[str]:
    """Outside the snapshot, which would hold the log back for as long as the downloads take."""
    sql = f"SELECT {blobs.COLUMNS} FROM blobs b WHERE manifest > ? ORDER BY manifest LIMIT 1"
    manifest = 0
    while row := one(db, sql, manifest):
        if not blobs.is_remote(db, manifest := row.manifest):
            continue
        try:
            parts = (part for some in _stretches(db, row) for part in _fetched(bucket, some))
            fault = None if _hash_of(parts) == row.hash else "does not match its hash"
        except ValueError as error:
            fault = f"cannot be read ({error})"
        if fault and one(db, "SELECT 1 FROM blobs WHERE manifest = ?", manifest):  # Not deleted.
            yield f"the content {row.hash.hex()} {fault}{_user_of(db, row.id)}"


def _stretches(db: Connection, row: Any) -> Iterator[list[StoredChunk]]:
    start = 0
    while some := blobs.objects(db, row, start, start + _STRETCH_BYTES):
        yield some
        start = some[-1].start + some[-1].size


def _fetched(bucket: Bucket, chunks: list[StoredChunk]) -> list[bytes]:
    return bucket.patiently(lambda: transfers.checked(bucket, chunks))


def _user_of(db: Connection, blob: int) -> str:
    sql = """SELECT path, version, name FROM versions v JOIN workspaces w ON w.id = v.workspace
        WHERE blob = ? LIMIT 1"""
    if row := one(db, sql, blob):
        return f"; it is {_named(row.path, row.version, row.name)}"
    sql = """SELECT name FROM runs WHERE id = (SELECT CASE kind
        WHEN 2 THEN owner WHEN 3 THEN (SELECT run FROM scripts WHERE id = refs.owner)
        ELSE (SELECT run FROM events WHERE position = refs.owner) END
        FROM refs WHERE blob = ? AND kind < 5)"""
    run = scalar(db, sql, blob)
    if not run and db.table_exists("main", "approvals"):
        sql = """SELECT name FROM runs WHERE id IN (
            SELECT run FROM refs JOIN signals ON id = owner WHERE blob = ?1 AND kind = 5
            UNION ALL SELECT run FROM refs JOIN approvals ON id = owner WHERE blob = ?1 AND kind = 6
            UNION ALL SELECT run FROM held_files JOIN approvals a ON a.id = approval WHERE blob = ?1
        )"""
        run = scalar(db, sql, blob)
    return f"; it is a value in run {run}" if run else ""


def _in_each_workspace(db: Connection, check: Callable[..., Iterator[str]]) -> Iterator[str]:
    """Every live workspace whole, and of each deleted one what a live fork inherits."""
    sql = """SELECT id, name, inherits, ? FROM workspaces WHERE deleted_at IS NULL
        UNION ALL
        SELECT id, name, inherits, max(through) FROM inheritances JOIN workspaces ON id = ancestor
        WHERE deleted_at IS NOT NULL GROUP BY ancestor"""
    for workspace, name, inherits, through in db.execute(sql, (LATEST,)):
        yield from check(db, workspace, name, inherits, through)


def _history(
    db: Connection, workspace: int, name: str, inherits: str | None, through: int
) -> Iterator[str]:
    """Each version is compared with the one before, so that one fault is reported once."""
    start = Snapshot.of(workspace, inherits, 0)
    files = start.file_count(db)
    sql = """SELECT position, path, version, is_first, blob IS NOT NULL, file_count FROM versions
        INDEXED BY versions_in_order WHERE workspace = ? AND position <= ? ORDER BY position"""
    facts = "SELECT version, workspace, hash IS NULL AS deleted FROM versions WHERE position = ?"
    for position, path, version, is_first, exists, count in db.execute(sql, (workspace, through)):
        earlier = Snapshot(((workspace, position - 1), *start.layers[1:])).position_of(db, path)
        before = one(db, facts, earlier)
        number = before.version + 1 if before else 1
        files += exists - (before is not None and not before.deleted)
        if version != number:
            yield f"{_named(path, version, name)} stands where version {number} should"
        elif is_first != (before is None or before.workspace != workspace):
            yield f"{_named(path, version, name)} is wrongly entered in the list of paths"
        if count != files:
            yield f"{_named(path, version, name)} counts {count} files, not {files}"
        files = count


def _named(path: str, version: int, workspace: str) -> str:
    return f"{quoted(path)} version {version} in workspace {workspace}"
