"""Freeing what deleted workspaces and spent uploads leave, a slice at a time between commits.

A blob goes in the transaction that removes its last reference, and a write event brings its bytes
with it, so a step in flight that writes the same content simply stores it again.
"""

import time

import apsw

from stepwell_store.apply import checkpoints, freeing, logs, uploads
from stepwell_store.db import database, litestream
from stepwell_store.db.database import BUSY_MILLISECONDS, Connection, one, rows, scalar, transaction
from stepwell_store.db.documents import Owner
from stepwell_store.db.terms import stored_terms
from stepwell_store.protocol import clock
from stepwell_store.protocol.events import EventType

_SLICE_SECONDS = 0.02
_ROWS = 4
_STEPS = 1000
_PAGES = 64
_SWEPT_TENANTS = """FROM leaving_tenants WHERE name NOT IN (SELECT name FROM closing_tenants)
    AND NOT EXISTS (SELECT 1 FROM sweeps)"""


class Sweeper:
    def __init__(self, db: Connection) -> None:
        self._db, self._log = db, database.shared_log(db)
        # At all times, since packing frees copies of content long before its owner is deleted.
        # Whole free pages need no zeros: the file is shrunk until it has none.
        db.execute("PRAGMA secure_delete = fast").fetchall()
        has_deleted = one(
            db,
            """SELECT 1 FROM sweeps UNION ALL SELECT 1 FROM loose_bases
            UNION ALL SELECT 1 FROM leaving_tenants LIMIT 1""",
        )
        self.has_work = bool(has_deleted or checkpoints.next_due(db) or db.pragma("freelist_count"))
        self.upload_due = uploads.next_due(db)
        self._must_empty_log = False
        self._retry_at: int | None = None

    def is_due(self, now: int) -> bool:
        if self._log and self._log.is_due():
            return True
        dues = self.upload_due, self._retry_at
        return self.has_work or any(due is not None and due <= now for due in dues)

    def sweep(self, now: int) -> None:
        """Work for one slice. `now` is on the steady clock."""
        if self._log:
            self._log.tend()
        db, end = self._db, time.monotonic() + _SLICE_SECONDS
        with transaction(db, write=True):
            while (has_more := self._sweep_some(now)) and time.monotonic() < end:
                pass
        self.has_work, self.upload_due = has_more, uploads.next_due(db)
        if not has_more:
            self._finish(now)

    def _finish(self, now: int) -> None:
        """A tenant has left only once the log, which has old copies of pages, is empty too.

        Litestream never lets it be emptied, and keeps those pages in its replica anyway.
        """
        db, self._retry_at = self._db, None
        if one(db, f"SELECT 1 {_SWEPT_TENANTS} LIMIT 1"):
            self._retry_at = now + clock.SECOND
            if _empty_log(db) or litestream.has_tables(db):
                db.execute(f"DELETE {_SWEPT_TENANTS}")
                self._retry_at = None
        elif self._must_empty_log:
            _empty_log(db)
        self._must_empty_log = False

    def _sweep_some(self, now: int) -> bool:
        db = self._db
        if freeing.some_of_an_upload(db, now):
            return True
        # Bases wait for whole workspaces, since most of their deltas go with them.
        has_freed = _some_of_a_workspace(db) or freeing.some_of_a_base(db)
        self._must_empty_log |= has_freed or db.pragma("freelist_count") > _PAGES
        return has_freed or _shrink(db)


def _some_of_a_workspace(db: Connection) -> bool:
    workspace = scalar(db, "SELECT min(workspace) FROM sweeps")
    sql = "SELECT 1 FROM workspaces w JOIN closing_tenants c ON c.name = w.tenant WHERE w.id = ?"
    if one(db, sql, workspace):  # It may be a child whose parent is not yet hidden, and needs it.
        return False
    if workspace is None:
        if due := checkpoints.next_due(db):  # Left by a migration.
            checkpoints.consider(db, due)
        return bool(due)
    if not (_events(db, workspace) or _run(db, workspace) or _history(db, workspace)):
        db.execute("DELETE FROM sweeps WHERE workspace = ?", (workspace,))
    return True


def _events(db: Connection, workspace: int) -> bool:
    sql = "SELECT position, refs FROM events WHERE workspace = ? AND type != ? LIMIT ?"
    found = rows(db, sql, workspace, EventType.WORKSPACE_DELETED, _ROWS)
    return _documents(db, "events", Owner.EVENT, found)


def _run(db: Connection, workspace: int) -> bool:
    run = scalar(db, "SELECT id FROM runs WHERE workspace = ? LIMIT 1", workspace)
    if run is None:
        return False
    pages = rows(db, "SELECT id, refs FROM scripts WHERE run = ? LIMIT ?", run, _ROWS)
    if _documents(db, "scripts", Owner.SCRIPT, pages) or _refs(db, Owner.REQUEST, run):
        return True
    if _ties(db, run) or logs.free_some(db, run):
        return True
    metadata = scalar(db, "DELETE FROM requests WHERE run = ? RETURNING metadata", run)
    terms = [(term, run) for term in stored_terms(metadata)]
    db.executemany("DELETE FROM run_terms WHERE term = ? AND run = ?", terms)
    uploads.release_run(db, run)
    db.execute("DELETE FROM waits WHERE run = ?", (run,))
    db.execute("DELETE FROM run_usage WHERE run = ?", (run,))
    db.execute("DELETE FROM runs WHERE id = ?", (run,))
    return True


def _ties(db: Connection, run: int) -> bool:
    """A run's signals, approvals, groups of children and, since they may be many, its steps."""
    sql = """DELETE FROM held_files WHERE id IN (SELECT id FROM held_files WHERE approval = (
        SELECT min(id) FROM approvals WHERE run = ?) LIMIT ?) RETURNING blob"""
    if _free(db, rows(db, sql, run, _ROWS)):
        return True
    sql = "SELECT id, refs FROM approvals WHERE run = ? ORDER BY id LIMIT 1"
    if _documents(db, "approvals", Owner.APPROVAL, rows(db, sql, run)):
        return True
    sql = "SELECT id, refs FROM signals WHERE run = ? LIMIT ?"
    if _documents(db, "signals", Owner.SIGNAL, rows(db, sql, run, _ROWS)):
        return True
    for table, key in ("child_groups", "step"), ("steps", "number"):
        last = f"(SELECT max({key}) FROM {table} WHERE run = ?1)"
        db.execute(f"DELETE FROM {table} WHERE run = ?1 AND {key} > {last} - ?2", (run, _STEPS))
        if db.changes():
            return True
    return False


def _history(db: Connection, workspace: int) -> bool:
    """Versions and messages, but for those that a fork still inherits."""
    kept = scalar(db, "SELECT max(through) FROM inheritances WHERE ancestor = ?", workspace) or 0
    later = "WHERE workspace = ? AND position > ? LIMIT ?"
    messages = rows(db, f"SELECT position, refs FROM messages {later}", workspace, kept, _ROWS)
    if _documents(db, "messages", Owner.MESSAGE, messages):
        return True
    if checkpoints.free_some(db, workspace, kept):
        return True
    freed = rows(
        db,
        f"""DELETE FROM versions WHERE position IN (
            SELECT position FROM versions INDEXED BY versions_in_order {later})
        RETURNING blob, path, position""",
        *(workspace, kept, _ROWS),
    )
    checkpoints.forget(db, workspace, [(row.path, row.position) for row in freed])
    return _free(db, [(row.blob,) for row in freed])


def _documents(db: Connection, table: str, kind: Owner, found: list[tuple[int, bool]]) -> bool:
    for owner, has_refs in found:
        if not (has_refs and _refs(db, kind, owner)):
            db.execute(f"DELETE FROM {table} WHERE rowid = ?", (owner,))
    return bool(found)


def _refs(db: Connection, kind: Owner, owner: int) -> bool:
    freed = rows(
        db,
        """DELETE FROM refs WHERE kind = ?1 AND owner = ?2 AND place IN (
            SELECT place FROM refs WHERE kind = ?1 AND owner = ?2 LIMIT ?3) RETURNING blob""",
        *(kind, owner, _ROWS),
    )
    return _free(db, freed)


def _free(db: Connection, blobs: list[tuple[int | None]]) -> bool:
    freeing.free(db, [blob for (blob,) in blobs])
    return bool(blobs)


def _shrink(db: Connection) -> bool:
    free = db.pragma("freelist_count")
    db.execute(f"PRAGMA incremental_vacuum({_PAGES})").fetchall()
    return bool(db.pragma("freelist_count") < free)


def _empty_log(db: Connection) -> bool:
    """The file shrinks at a checkpoint. If a reader is in the way, the next one will do it."""
    db.set_busy_timeout(20)
    try:
        db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
    except apsw.BusyError:
        return False
    finally:
        db.set_busy_timeout(BUSY_MILLISECONDS)
    return True
