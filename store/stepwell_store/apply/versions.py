"""Appending a step's changes to its workspace. The worker's checks are made again here."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwell_store.apply.known_paths import Latest
from stepwell_store.apply.run import RunRow
from stepwell_store.db import blobs
from stepwell_store.db.buffer import Insert
from stepwell_store.files import content, media_types, paths, rules
from stepwell_store.files.content import digest
from stepwell_store.protocol.events import EventType
from stepwell_store.protocol.messages import Attach, Copy, Delete, FileChange, Write
from stepwell_store.read import uploads
from stepwell_store.read.snapshots import Version


class Content(NamedTuple):
    """A version's columns that describe its content. A deletion has none."""

    hash: bytes | None = None
    mime_type: str | None = None
    size: int | None = None
    is_text: bool = False
    executable: bool = False
    is_streamed: bool = False

    @classmethod
    def of(cls, version: Version | None) -> "Content":
        if version is None or version.deleted:
            return cls()
        flags = version.is_text, version.executable, version.is_streamed
        return cls(version.hash, version.mime_type, version.size, *map(bool, flags))

    def is_like(self, other: "Content") -> bool:
        """How the bytes came is no difference."""
        return self._replace(is_streamed=other.is_streamed) == other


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
    """position workspace path version is_first hash mime_type size is_text executable is_streamed
    file_count run_name step created_at""",
    blob_by="hash",
)


def check(run: RunRow, changes: Sequence[FileChange | Stored]) -> list[Checked]:
    """Raises with nothing changed, or moves the run's paths on, and `append` must follow."""
    if not changes:
        return []
    known, db = run.known_paths(), run.batch.stale_db
    checked: list[Checked] = []
    file_count, size, writes = known.file_count, 0, 0
    try:
        for change in changes:
            path = paths.normalize(change.path)
            previous = known.latest(db, path)
            exists = not _deletes(change)
            if not (exists or previous.exists):
                raise rules.no_such_file(path)
            file_count += exists - previous.exists
            if not previous.exists:
                rules.check_file_count(file_count)
                known.check_free(db, path)
            stored, data = _content(run, path, change, checked)
            size += len(data or b"")
            writes += isinstance(change, (Write, Attach))
            # A restore is all copies and deletions.
            rules.check_step_size(len(changes) if writes else 0, size)
            if not isinstance(change, Stored):
                rules.check_restore_size(len(changes))
            checked.append(Checked(path, previous, stored, data, file_count))
            known.set(path, Latest(previous.version + 1, exists, True, stored.executable))
    except BaseException:
        for each in reversed(checked):
            known.set(each.path, each.previous)
        raise
    known.file_count = file_count
    return checked


def append(run: RunRow, changes: list[Checked]) -> None:
    batch = run.batch
    for path, previous, stored, data, file_count in changes:
        if stored.hash and data is not None:
            blobs.add(batch.rows, stored.hash, data)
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
        facts = file.mime_type, len(file.data), file.is_text, change.executable
        return Content(digest(file.data), *facts), file.data
    if isinstance(change, Attach):
        return _uploaded(run, change), None
    if isinstance(change, Copy):
        source = _source(run, change, earlier)
        if source is None or source.hash is None:
            raise rules.no_such_file(change.source)
        if change.executable is not None:
            source = source._replace(executable=change.executable)
        return source, None
    return change.content if isinstance(change, Stored) else Content(), None


def _uploaded(run: RunRow, change: Attach) -> Content:
    upload = uploads.entry(run.batch.stale_db, change.upload_id, run.id)
    hashed, mime_type = (
        bytes.fromhex(upload.content_hash or ""),
        media_types.checked(change.mime_type),
    )
    flags = change.is_text and upload.is_text, change.executable, upload.is_streamed
    return Content(hashed, mime_type, upload.size, *flags)


def _source(run: RunRow, copy: Copy, earlier: list[Checked]) -> Content | None:
    if found := run.snapshot.numbered(run.batch.db, copy.source, copy.version):
        return Content.of(found)
    for each in earlier:
        if (each.path, each.previous.version + 1) == (copy.source, copy.version):
            return each.content
    return None
