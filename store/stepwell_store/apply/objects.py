"""Which objects hold which chunks, and which objects nothing names any more.

An object's name is made of its upload and its place in the file, and is never used again. So
deleting one cannot race with an upload of the same content, which gets another.
"""

from itertools import accumulate
from typing import Any

from stepwell_store.db.database import Connection, insert, one, rows, scalar, store_id
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.messages import Piece

_ROWS = 64
_DELETIONS = 1000
"""The most that S3 takes in one request."""
_DATED = 5000
_FIND = "SELECT id, name FROM objects WHERE hash = ?"


def add(db: Connection, upload: int, piece: Piece) -> Json:
    """Name the piece's objects, if its sender has stored them all. Otherwise, give the place of
    each chunk: an object's name, and whether that should be there already."""
    assert piece.remote
    folder, hashes = store_id(db), [bytes.fromhex(each) for each in piece.remote.hashes]
    starts = list(accumulate(piece.sizes[:-1], initial=piece.start))
    known = {hashed: row for hashed in hashes if (row := one(db, _FIND, hashed))}
    names = {hashed: row.name for hashed, row in known.items()}
    for hashed, start in zip(hashes, starts, strict=True):
        names.setdefault(hashed, f"{upload}-{piece.upload_id}-{start}")
    places = [(f"{folder}/{names[hashed]}", hashed in known) for hashed in hashes]
    stored = piece.remote.names
    if stored is None or not all(is_known or name in stored for name, is_known in places):
        return places
    ids = {hashed: row.id for hashed, row in known.items()}
    for hashed, start, size in zip(hashes, starts, piece.sizes, strict=True):
        if hashed not in ids:
            ids[hashed] = insert(db, "objects", hash=hashed, name=names[hashed], size=size)
            db.execute("DELETE FROM spent_objects WHERE name = ?", (names[hashed],))
        insert(db, "object_chunks", manifest=upload, start=start, object=ids[hashed])
    return None


def free_some(db: Connection, manifest: int | None) -> bool:
    """Whether the manifest still had chunks. An object is spent with its last one."""
    freed = rows(
        db,
        """DELETE FROM object_chunks WHERE manifest = ?1 AND start IN (
            SELECT start FROM object_chunks WHERE manifest = ?1 LIMIT ?2) RETURNING object""",
        *(manifest, _ROWS),
    )
    sql = """DELETE FROM objects WHERE id = ?1
        AND NOT EXISTS (SELECT 1 FROM object_chunks WHERE object = ?1) RETURNING name"""
    for row in freed:
        if name := scalar(db, sql, row.object):
            insert(db, "spent_objects", name=name)
    return bool(freed)


def note_listed(db: Connection, names: list[str]) -> None:
    """Those that the store has never heard of are spent: a sender died before it could tell, or
    they are newer than a copy that was restored. Files of other kinds are left alone."""
    sql = """INSERT OR IGNORE INTO spent_objects (name) SELECT ?1
        WHERE NOT EXISTS (SELECT 1 FROM objects WHERE name = ?1) AND NOT EXISTS (
            SELECT 1 FROM uploads WHERE id = CAST(?1 AS INTEGER) AND name IS NOT NULL
                AND blob IS NULL)
            AND ?1 GLOB '[1-9]*-upl_*-[0-9]*' AND ?1 NOT GLOB '*/*'"""
    db.executemany(sql, [(name,) for name in names])


def begin_grace(db: Connection, now: int) -> bool:
    """Of some newly spent objects. Gives whether there may be more."""
    sql = """UPDATE spent_objects SET since = ? WHERE name IN (
        SELECT name FROM spent_objects WHERE since IS NULL LIMIT ?) RETURNING 1"""
    return len(rows(db, sql, now, _DATED)) == _DATED


def spent_by(db: Connection, moment: int) -> list[str]:
    sql = "SELECT name FROM spent_objects WHERE since < ? ORDER BY since LIMIT ?"
    return [row.name for row in rows(db, sql, moment, _DELETIONS)]


def note_deleted(db: Connection, names: list[str]) -> None:
    db.executemany("DELETE FROM spent_objects WHERE name = ?", [(name,) for name in names])


def note_listing_done(db: Connection, now: int) -> None:
    db.execute("UPDATE storage SET listed_at = ?", (now,))


def state(db: Connection) -> Any:
    """The `url` that was last used, when it was `listed_at`, and how many `objects` are named."""
    return one(db, "SELECT url, listed_at, objects FROM storage")


def newest(db: Connection, count: int) -> list[str]:
    sql = "SELECT s.id || '/' || name FROM objects o, store s ORDER BY o.id DESC LIMIT ?"
    return [name for (name,) in rows(db, sql, count)]


def set_url(db: Connection, url: str) -> None:
    db.execute("UPDATE storage SET url = ?, listed_at = NULL", (url,))
