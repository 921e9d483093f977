"""Appending a step's changes to its workspace. The worker's checks are made again here."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwell_store.apply.known_paths import Latest
from stepwell_store.apply.run import RunRow
from stepwell_store.db import blobs
from stepwell_store.db.buffer import Insert
from stepwell_store.files import content, paths, rules
from stepwell_store.files.content import digest
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.messages import Copy, Delete, FileChange, Write


class Content(NamedTuple):
    """A version's columns that describe its content. A deletion has none."""

    hash: bytes | None = None
    mime_type: str | None = None
    size: int | None = None
    is_text: bool = False


class Stored(NamedTuple):
    """A change whose content is in the store already. It counts against no step's limits."""

    path: str
    content: Content


class Checked(NamedTuple):
    """A change that breaks no rule."""

    path: str
    previous: Latest
    content: Content
    data: bytes | None
    """None unless it brings its bytes."""
    file_count: int


_VERSIONS = Insert(
    "versions",
    """position workspace path version is_first hash mime_type size is_text file_count
    run_name step created_at""",
    blob_by="hash",
)


def check(run: RunRow, changes: Sequence[FileChange | Stored]) -> list[Checked]:
    """Raises with nothing changed, or moves the run's paths on, and `append` must follow."""
    if not changes:
        return []
    known, db = run.known_paths(), run.batch.stale_db
    checked: list[Checked] = []
    file_count, size = known.file_count, 0
    try:
        for change in changes:
            path = paths.normalize(change.path)
            previous, is_stored = known.latest(db, path), isinstance(change, Stored)
            exists = not _deletes(change)
            if not (exists or previous.exists):
                raise rules.no_such_file(path)
            file_count += exists - previous.exists
            if not previous.exists:
                rules.check_file_count(file_count)
                known.check_free(db, path)
            stored, data = _content(run, path, change, checked)
            size += len(data or b"")
            rules.check_step_size(0 if is_stored else len(changes), size)
            checked.append(Checked(path, previous, stored, data, file_count))
            known.set(path, Latest(previous.version + 1, exists, True))
    except BaseException:
        for each in reversed(checked):
            known.set(each.path, each.previous)
        raise
    known.file_count = file_count
    return checked


def append(run: RunRow, changes: list[Checked]) -> None:
    batch = run.batch
    for path, previous, stored, data, file_count in changes:
        if data is not None:
            batch.rows.add(blobs.BLOBS, stored.hash, data)
        batch.effects.deleted_files |= stored.hash is None
        position = run.emit(EventType.FILE_WRITTEN if stored.hash else EventType.FILE_DELETED, None)
        where = position, run.workspace, path, previous.version + 1, not previous.is_own
        batch.rows.add(_VERSIONS, *where, *stored, file_count, run.name, run.step, batch.now)


def _deletes(change: FileChange | Stored) -> bool:
    return change.content.hash is None if isinstance(change, Stored) else isinstance(change, Delete)


def _content(
    run: RunRow, path: str, change: FileChange | Stored, earlier: list[Checked]
) -> tuple[Content, bytes | None]:
    if isinstance(change, Write):
        limit = run.batch.policy.max_write_bytes
        file = content.prepare(path, change.content, change.mime_type, limit)
        return Content(digest(file.data), file.mime_type, len(file.data), file.is_text), file.data
    if isinstance(change, Copy):
        source = _source(run, change, earlier)
        if source is None or source.hash is None:
            raise rules.no_such_file(change.source)
        return source, None
    return change.content if isinstance(change, Stored) else Content(), None


def _source(run: RunRow, copy: Copy, earlier: list[Checked]) -> Content | None:
    if found := run.snapshot.numbered(run.batch.db, copy.source, copy.version):
        return Content(found.hash, found.mime_type, found.size, found.is_text)
    for each in earlier:
        if (each.path, each.previous.version + 1) == (copy.source, copy.version):
            return each.content
    return None
