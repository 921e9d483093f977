"""How a workspace differs between two positions of its history."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell_store.db.database import Connection, one
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.read.snapshots import Snapshot, Version


class Change(NamedTuple):
    old: Version | None
    """None if the file did not exist."""
    new: Version
    """May be a deletion."""

    @property
    def status(self) -> str:
        return "deleted" if self.new.deleted else "modified" if self.old else "added"

    def to_json(self) -> JsonObject:
        return {
            "path": self.new.path,
            "status": self.status,
            "fromVersion": self.old.version if self.old else 0,
            "toVersion": self.new.version,
        }


class Span(NamedTuple):
    """Where a run begins and ends. Both are the present for one that has not started."""

    before: int
    after: int


def span_of(db: Connection, snapshot: Snapshot, run_id: str) -> Span:
    """For a run of the snapshot's own workspace, or one that it inherits from."""
    row = one(
        db,
        """SELECT r.workspace, r.position, (SELECT position FROM store),
            (SELECT position FROM events WHERE run = r.id AND sequence = 2)
        FROM runs r JOIN workspaces w ON w.id = r.workspace
        WHERE r.name = ? AND w.deleted_at IS NULL""",
        run_id,
    )
    if row:
        workspace, last, present, started = row
        if workspace == snapshot.layers[0][0]:
            return Span(started, last) if started else Span(present, present)
        inherited = snapshot.inherited_through(db, workspace)
        if started and started <= inherited:
            return Span(started, min(last, inherited))
    raise not_in_history(run_id)


def not_in_history(run_id: str) -> StepwellError:
    return StepwellError(
        Code.RUN_NOT_FOUND,
        f"This workspace's history has no run {quoted(run_id)}. Name a run of the same thread.",
    )


def touched(db: Connection, snapshot: Snapshot, since: int) -> list[str]:
    """The paths that have a version past a position, sorted."""
    return snapshot.touched(db, since)


def between(db: Connection, snapshot: Snapshot, since: int, paths: list[str]) -> Iterator[Change]:
    """Those of the paths that differ. A file that is back as it was is no change."""
    earlier = snapshot.until(db, since)
    for path in paths:
        old, new = earlier.latest(db, path), snapshot.latest(db, path)
        old = None if old is None or old.deleted else old
        if new and _substance(old) != _substance(new):
            yield Change(old, new)


def _substance(version: Version | None) -> object:
    if version is None or version.deleted:
        return None
    return version.hash, version.mime_type, version.is_text, version.executable
