"""Checking a workspace's checkpoints and its base against the versions that they summarise."""

from collections.abc import Iterator

from stepwell_store.db.database import Connection, each, scalar
from stepwell_store.protocol.errors import quoted
from stepwell_store.read.listings import Listing
from stepwell_store.read.snapshots import Snapshot

_CHECKPOINT_BEFORE = """(SELECT max(position) FROM checkpoints
    WHERE workspace = v.workspace AND position < v.position)"""
_WRONG_CHANGES = f"""
    SELECT {_CHECKPOINT_BEFORE} AS checkpoint, path FROM versions v INDEXED BY versions_in_order
    WHERE workspace = ?1 AND position <= ?2 AND checkpoint AND NOT EXISTS (
        SELECT 1 FROM checkpoint_changes c
        WHERE c.checkpoint = {_CHECKPOINT_BEFORE} AND c.path = v.path AND c.position <= v.position)
    UNION ALL
    SELECT checkpoint, path FROM checkpoints p CROSS JOIN checkpoint_changes c
    WHERE p.workspace = ?1 AND c.checkpoint = p.position AND c.position <= ?2 AND NOT EXISTS (
        SELECT 1 FROM versions v WHERE v.position = c.position AND v.workspace = ?1
            AND v.path = c.path AND {_CHECKPOINT_BEFORE} = c.checkpoint)"""


def faults(
    db: Connection, workspace: int, name: str, inherits: str | None, through: int
) -> Iterator[str]:
    """Up to the position `through`, past which a deleted workspace is being removed."""
    sql = "SELECT position FROM checkpoints WHERE workspace = ? AND position <= ?"
    has_any = False
    for (position,) in db.execute(sql, (workspace, through)):
        has_any = True
        for fault in _files(db, position, Snapshot.of(workspace, inherits, position)):
            yield f"checkpoint {position} of workspace {name} {fault}"
    for row in each(db, _WRONG_CHANGES, workspace, through) if has_any else ():
        path = quoted(row.path)
        yield f"checkpoint {row.checkpoint} of workspace {name} misplaces the change to {path}"
    if inherits:
        yield from (f"the base of workspace {name} {x}" for x in _base(db, workspace, inherits))


def _base(db: Connection, workspace: int, inherits: str) -> Iterator[str]:
    listed = scalar(db, "SELECT count(*) FROM checkpoint_files WHERE checkpoint = ?", -workspace)
    if not listed:  # If a fork needs one, an invariant says so.
        return
    inherited = Snapshot.of(workspace, inherits, 0)
    yield from _files(db, -workspace, inherited)
    query, values = Listing.of_paths(db, inherited.layers).query()
    if listed != (paths := db.execute(f"SELECT count(*) FROM ({query})", values).get):
        yield f"lists {listed} paths, not {paths}"


def _files(db: Connection, checkpoint: int, snapshot: Snapshot) -> Iterator[str]:
    listed = 0
    sql = "SELECT path, position, is_deleted FROM checkpoint_files WHERE checkpoint = ?"
    for row in each(db, sql, checkpoint):
        listed += not row.is_deleted
        latest = snapshot.latest(db, row.path)
        if latest is None or (latest.position, latest.deleted) != (row.position, row.is_deleted):
            yield f"has the wrong version of {quoted(row.path)}"
    if listed != (files := snapshot.file_count(db)):
        yield f"lists {listed} files, not {files}"
