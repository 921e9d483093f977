"""Appending a step's changes to its workspace. The worker's checks are made again here."""

from typing import Any

from stepwell_store.apply.run import RunRow
from stepwell_store.db import blobs
from stepwell_store.db.database import Connection, one
from stepwell_store.files import content, paths, rules
from stepwell_store.protocol.messages import Copy, Delete, FileChange, Write
from stepwell_store.read.snapshots import Snapshot

_DELETED = (None, None, None, None, False)


def append(run: RunRow, changes: list[FileChange]) -> None:
    batch, db, snapshot = run.batch, run.batch.db, run.snapshot
    file_count, size = snapshot.file_count(db), 0
    for change in changes:
        path = paths.normalize(change.path)
        latest = snapshot.latest(db, path)
        exists = latest is not None and not latest.deleted
        if isinstance(change, Delete):
            if not exists:
                raise rules.no_such_file(path)
            file_count -= 1
        elif not exists:
            file_count += 1
            rules.check_file_count(file_count)
            _check_free(db, snapshot, path)
        columns = _content_columns(run, snapshot, path, change)
        size += columns[3] if isinstance(change, Write) else 0
        rules.check_step_size(len(changes), size)
        kind = "artifact.file.deleted" if isinstance(change, Delete) else "artifact.file.written"
        db.execute(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(run.emit(kind, None), run.workspace, path),
                latest.version + 1 if latest else 1,
                latest is None or latest.workspace != run.workspace,
                *(*columns, file_count, run.name, run.step, batch.now),
            ),
        )


def _content_columns(run: RunRow, snapshot: Snapshot, path: str, change: FileChange) -> Any:
    """The version's blob, hash, media type, size, and whether it is text."""
    db = run.batch.db
    match change:
        case Write():
            limit = run.batch.policy.max_write_bytes
            file = content.prepare(path, change.content, change.mime_type, limit)
            return *blobs.put(db, file.data), file.mime_type, len(file.data), file.is_text
        case Copy():
            source = snapshot.numbered(db, change.source, change.version)
            if source is None or source.deleted:
                raise rules.no_such_file(change.source)
            sql = "SELECT blob, hash, mime_type, size, is_text FROM versions WHERE position = ?"
            return one(db, sql, source.position)
    return _DELETED


def _check_free(db: Connection, snapshot: Snapshot, path: str) -> None:
    for version in snapshot.above(db, path):
        if not version.deleted:
            raise rules.is_under_a_file(path, version.path)
    if snapshot.count_under(db, path, 1):
        raise rules.is_a_folder(path)
