"""Finding a workspace by its thread or its run, and reading its files."""

from dataclasses import dataclass

from stepwell_store.db import blobs
from stepwell_store.db.database import Connection, one
from stepwell_store.files import media_types, paths, rules
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.read.runs import run_not_found
from stepwell_store.read.snapshots import Snapshot, Version
from stepwell_store.read.threads import thread_not_found

OMITTED: JsonObject = {"content": None, "contentOmitted": True}


@dataclass(frozen=True, slots=True)
class Workspace:
    thread_id: str | None
    run_id: str | None
    snapshot: Snapshot


def workspace_id(name: str | None) -> str:
    return f"{name}:workspace"


def of_thread(db: Connection, thread_id: str) -> Workspace:
    row = one(
        db,
        """SELECT id, inherits, (SELECT position FROM store) AS position FROM workspaces
        WHERE is_thread AND name = ? AND deleted_at IS NULL""",
        thread_id,
    )
    if row is None:
        raise thread_not_found(thread_id)
    return Workspace(thread_id, None, Snapshot.of(row.id, row.inherits, row.position))


def of_run(db: Connection, run_id: str) -> Workspace:
    """As of the run's last event; a thread runs one run at a time, so nothing later is in that."""
    row = one(
        db,
        """SELECT iif(w.is_thread, w.name, NULL) AS thread_id, w.id, w.inherits,
            iif(coalesce(r.started_at, r.ended_at), r.position, (SELECT position FROM store))
                AS last
        FROM runs r JOIN workspaces w ON w.id = r.workspace
        WHERE r.name = ? AND w.deleted_at IS NULL""",
        run_id,
    )
    if row is None:
        raise run_not_found(run_id)
    return Workspace(row.thread_id, run_id, Snapshot.of(row.id, row.inherits, row.last))


def latest_of(db: Connection, snapshot: Snapshot, path: str | None) -> Version:
    """The last version of a path as a user typed it. It may be a deletion."""
    if not path:
        raise StepwellError(Code.ARTIFACT_PATH_REQUIRED, "Name the file with the `path` parameter.")
    found = snapshot.latest(db, paths.normalize(path))
    if found is None:
        raise rules.no_such_file(path)
    return found


def version_of(db: Connection, snapshot: Snapshot, latest: Version, number: int) -> Version:
    if number == latest.version:
        return latest
    found = snapshot.numbered(db, latest.path, number) if number < latest.version else None
    if found is None:
        raise rules.no_such_version(latest.path, number, latest.version)
    return found


def data_of(db: Connection, version: Version) -> bytes:
    if version.hash is None:
        raise rules.no_such_file(version.path)
    return blobs.get(db, version.hash.hex())


def content_of(db: Connection, version: Version) -> str | bytes:
    data = data_of(db, version)
    return data.decode() if version.is_text else data


def content_json(db: Connection, version: Version) -> JsonObject:
    return OMITTED if version.is_streamed else {"content": content_of(db, version)}


def texts_to_diff(db: Connection, *sides: Version | None) -> list[str | None]:
    """Each side's text, or None where the file does not exist."""
    present = [side for side in sides if side and not side.deleted]
    for side in present:
        if not side.is_text or not media_types.is_textual(side.mime_type or ""):
            raise StepwellError(
                Code.ARTIFACT_DIFF_UNSUPPORTED_MEDIA_TYPE,
                f"Version {side.version} of {quoted(side.path)} is not text ({side.mime_type}). "
                "Export both versions instead.",
            )
    for side in present:
        if (side.size or 0) > limits.DIFF_BYTES:
            raise StepwellError(
                Code.ARTIFACT_DIFF_TOO_LARGE,
                f"Version {side.version} of {quoted(side.path)} is over 1 MiB. "
                "Export both versions and compare them yourself.",
            )
    return [data_of(db, side).decode() if side and side in present else None for side in sides]
