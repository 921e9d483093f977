"""Freeing content that has lost its last use, with its chunks and the deltas that stand on it."""

from collections.abc import Iterable
from contextlib import suppress

from stepwell_store.apply import objects, packing, uploads
from stepwell_store.db import blobs
from stepwell_store.db.database import Connection, insert, one, rows, scalar

_ROWS = 4
_IS_UNUSED = " AND ".join(
    f"NOT EXISTS (SELECT 1 FROM {table} WHERE blob = b.id)" for table in blobs.USERS
)


def free(db: Connection, ids: Iterable[int | None]) -> None:
    """Those that nothing else uses. What would take long is left to the functions below."""
    sql = f"""SELECT manifest, EXISTS (SELECT 1 FROM blobs WHERE base = b.id) AS is_base
        FROM blobs b WHERE id = ? AND {_IS_UNUSED}"""
    for blob in ids:
        if (row := one(db, sql, blob)) is None:
            continue
        if row.is_base:
            db.execute("INSERT OR IGNORE INTO loose_bases VALUES (?)", (blob,))
            continue
        db.execute("DELETE FROM blobs WHERE id = ?", (blob,))
        db.execute("DELETE FROM loose_bases WHERE blob = ?", (blob,))
        if row.manifest is not None:  # Its chunks go as those of a broken upload do.
            insert(db, "uploads", manifest=row.manifest, due=0)


def some_of_an_upload(db: Connection, now: int) -> bool:
    """Whether one was due. Its first chunks go first, since SQLite shrinks the file from its end,
    and finds the pages that were freed last most quickly."""
    sql = "SELECT id, name, manifest, blob FROM uploads WHERE due <= ? ORDER BY due LIMIT 1"
    if (row := one(db, sql, now)) is None:
        return False
    if objects.free_some(db, row.manifest):
        if row.name is not None:
            uploads.release_row(db, row)
        return True
    chunks = rows(
        db,
        """DELETE FROM chunks WHERE manifest = ?1 AND start IN (
            SELECT start FROM chunks WHERE manifest = ?1 ORDER BY start LIMIT ?2)
        RETURNING blob""",
        *(row.manifest, _ROWS),
    )
    if not chunks:
        db.execute("DELETE FROM uploads WHERE id = ?", (row.id,))
    elif row.name is not None:
        uploads.release_row(db, row)
    free(db, [chunk.blob for chunk in chunks] or [row.blob])
    return True


def some_of_a_base(db: Connection) -> bool:
    """Deleted content must not live on as a base, so what stands on it is stored anew."""
    if (blob := scalar(db, "SELECT max(blob) FROM loose_bases")) is None:
        return False
    _loosen(db, blob)
    return True


def _loosen(db: Connection, blob: int) -> None:
    is_unused = f"SELECT 1 FROM blobs b WHERE id = ? AND {_IS_UNUSED}"
    delta = one(db, f"SELECT {blobs.COLUMNS} FROM blobs b WHERE base = ? LIMIT 1", blob)
    if delta is None or not one(db, is_unused, blob):
        db.execute("DELETE FROM loose_bases WHERE blob = ?", (blob,))
        free(db, [blob])
    elif one(db, is_unused, delta.id):
        _loosen(db, delta.id)
    else:
        db.execute("UPDATE blobs SET base = NULL WHERE id = ?", (delta.id,))
        with suppress(ValueError):  # It was damaged, and stays so.
            packing.store_alone(db, delta.id, delta.hash, blobs.content(db, delta))
