"""Taking in a streamed file's pieces, and keeping it for as long as somebody may name it.

Pieces bring their bytes and are pinned in the same transaction, so no deletion can race with them.
"""

import shutil
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from stepwell_store.apply import objects
from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db import blobs
from stepwell_store.db.buffer import Insert
from stepwell_store.db.database import Connection, insert, one, scalar
from stepwell_store.files import streams
from stepwell_store.files.content import digest
from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Answer, Failure, Fenced, Piece, Receipt, Whole
from stepwell_store.read import uploads

_KEPT = limits.UPLOAD_SECONDS * clock.SECOND
_IDLE = limits.UPLOAD_IDLE_SECONDS * clock.SECOND
_CHUNKS = Insert("chunks", "manifest start blob", blob_by="blob")
_HAS_CHUNK = """SELECT 1 FROM chunks WHERE manifest = ?1 AND start = ?2
    UNION ALL SELECT 1 FROM object_chunks WHERE manifest = ?1 AND start = ?2"""
_RELEASE = "UPDATE uploads SET name = NULL, run = 0, claim = NULL, due = 0 WHERE"


class Hashed(NamedTuple):
    """A piece, with the hash and bytes of each chunk. Making it needs no connection."""

    piece: Piece
    chunks: list[tuple[bytes, memoryview]]

    @classmethod
    def of(cls, piece: Piece) -> "Hashed":
        parts = [] if piece.remote else streams.chunks_of(piece)
        return cls(piece, [(digest(part), part) for part in parts])


def add(db: Connection, hashed: Hashed, now: int, policy: Policy) -> Answer:
    """A piece may come twice, or out of turn. A refusal has changed nothing.

    A receipt that has a value does not take the piece: it says where to store its objects.
    """
    piece = hashed.piece
    run = scalar(db, "SELECT id FROM runs WHERE claim = ?", piece.claim) if piece.claim else 0
    if run is None:
        return Fenced()
    sql = "SELECT id, size, blob FROM uploads WHERE run = ? AND name = ?"
    row = one(db, sql, run, piece.upload_id)
    if row and row.blob is not None:
        return Receipt()
    try:
        _check(db, hashed, row.size if row else 0, policy)
    except StepwellError as error:
        return Failure.of(error)
    upload = row.id if row else insert(db, "uploads", name=piece.upload_id, run=run)
    manifest: int | None = upload
    size, places, blob = row.size if row else 0, None, None
    if not one(db, _HAS_CHUNK, upload, piece.start):
        if piece.remote:
            places = objects.add(db, upload, piece)
        else:
            manifest = _store(db, upload, hashed)
        size += 0 if places else piece.size
    if places and row:
        return Receipt(places)
    if whole := None if places else piece.whole:
        manifest, blob = _finish(db, manifest, size, whole)
    due = None if piece.claim else now + (_KEPT if whole and whole.is_kept else _IDLE)
    db.execute(
        """UPDATE uploads SET claim = ?, due = ?, manifest = ?, size = ?, blob = ?, is_utf8 = ?
        WHERE id = ?""",
        (piece.claim, due, manifest, size, blob, bool(whole and whole.is_utf8), upload),
    )
    return Receipt(places)


def _check(db: Connection, hashed: Hashed, held: int, policy: Policy) -> None:
    piece, sizes, whole = hashed.piece, hashed.piece.sizes, hashed.piece.whole
    if held < piece.received or (whole and held != piece.start):
        raise uploads.not_found(piece.upload_id)
    if piece.start + piece.size > policy.max_file_bytes:
        raise streams.too_large("The file", policy.max_file_bytes)
    if piece.remote and piece.remote.url != policy.storage_url:
        raise StepwellError(
            Code.STORAGE_NOT_CONFIGURED,
            f"The file would go to {piece.remote.url}, which is not the writer's [storage] url. "
            "Give every role the same stepwell.toml, and restart them.",
        )
    if piece.remote:
        is_sound = len(piece.remote.hashes) == len(sizes) > 0
    else:
        is_sound = piece.size == len(piece.data)
    is_sound &= all(n <= limits.CHUNK_BYTES for n in sizes)
    if whole and piece.start + piece.size <= limits.CHUNK_BYTES:
        is_sound &= not piece.start and [c[0].hex() for c in hashed.chunks] == [whole.content_hash]
    elif not all(sizes):
        is_sound = False
    if not is_sound:
        raise StepwellError(Code.REQUEST_INVALID, "An upload's chunks do not fit its bytes.")
    # On a full disk nothing could be freed, since deleting needs room too.
    if db.filename and shutil.disk_usage(Path(db.filename).parent).free < limits.DISK_RESERVE_BYTES:
        raise _disk_full("under 128 MiB are free")


def unwritable(error: Exception) -> StepwellError:
    if isinstance(error, apsw.FullError):
        return _disk_full(error)
    message = f"The database cannot be written ({error}). Check its disk, and try again."
    return StepwellError(Code.STORE_UNAVAILABLE, message)


def _disk_full(cause: object) -> StepwellError:
    return StepwellError(
        Code.STORE_FULL,
        f"The store's disk cannot take this file ({cause}). Free space on it, and try again.",
    )


def _store(db: Connection, upload: int, hashed: Hashed) -> int | None:
    """Gives the manifest, which a small file does not need."""
    piece = hashed.piece
    # One at a time, since a statement for many would first copy them to a temporary table.
    db.executemany("INSERT OR IGNORE INTO blobs (hash, data) VALUES (?, ?)", hashed.chunks)
    if piece.whole and piece.start + piece.size <= limits.CHUNK_BYTES:
        return None
    starts = accumulate(piece.sizes, initial=piece.start)
    _CHUNKS.execute(db, [(upload, at, c[0]) for c, at in zip(hashed.chunks, starts, strict=False)])
    return upload


def _finish(
    db: Connection, manifest: int | None, size: int, whole: Whole
) -> tuple[int | None, int]:
    """Gives the manifest that the blob does not need, if any, and the blob."""
    hashed = bytes.fromhex(whole.content_hash)
    known = one(db, "SELECT id, manifest FROM blobs WHERE hash = ?", hashed)
    if known is None:
        return None, insert(db, "blobs", hash=hashed, data=b"", size=size, manifest=manifest)
    if blobs.is_remote(db, known.manifest) and not blobs.is_remote(db, manifest):
        # The object store has been given up, so the content is read from here from now on.
        db.execute("UPDATE blobs SET manifest = ? WHERE id = ?", (manifest, known.id))
        return known.manifest, known.id
    return manifest, known.id


def named_by(files: Iterable[JsonObject]) -> Iterator[str]:
    return (file["uploadId"] for file in files if file.get("uploadId"))


def keep_for_run(batch: Batch, run: int, upload_ids: Iterable[str]) -> None:
    """They stay until the run ends, however long it waits."""
    for name in dict.fromkeys(upload_ids):
        batch.db.execute(
            """INSERT OR IGNORE INTO uploads (name, run, size, blob, is_utf8)
            SELECT name, ?, size, blob, is_utf8 FROM uploads WHERE id = ?""",
            (run, uploads.find(batch.db, name).id),
        )
        batch.db.execute("UPDATE runs SET has_ties = true WHERE id = ?", (run,))


def note_end(batch: Batch, run: int, may_resume: bool) -> None:
    _set_due(batch, run, batch.steady + _KEPT * may_resume)


def note_resumed(batch: Batch, run: int) -> None:
    _set_due(batch, run, None)


def _set_due(batch: Batch, run: int, due: int | None) -> None:
    batch.db.execute("UPDATE uploads SET due = ? WHERE run = ? AND claim IS NULL", (due, run))
    batch.effects.needs_sweep |= batch.db.changes() > 0


def release(batch: Batch, upload_id: str) -> None:
    """Runs that have named it keep it."""
    batch.db.execute(f"{_RELEASE} run = 0 AND name = ?", (upload_id,))
    batch.effects.needs_sweep = True


def release_claim(batch: Batch, token: str) -> None:
    batch.db.execute(f"{_RELEASE} claim = ?", (token,))
    batch.effects.needs_sweep = True


def release_run(db: Connection, run: int) -> None:
    db.execute(f"{_RELEASE} run = ?", (run,))


def release_row(db: Connection, row: Any) -> None:
    db.execute(f"{_RELEASE} id = ?", (row.id,))


def claims(db: Connection) -> set[str]:
    """Those that have uploads."""
    return {token for (token,) in db.execute("SELECT claim FROM uploads WHERE claim IS NOT NULL")}


def next_due(db: Connection) -> int | None:
    due: int | None = scalar(db, "SELECT min(due) FROM uploads WHERE due IS NOT NULL")
    return due
