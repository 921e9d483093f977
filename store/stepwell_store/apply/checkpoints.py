"""Lists of a workspace's files, which keep reads cheap after many deletions or many forks.

They point at versions, and change no answer. A checkpoint is made once deletions outnumber half of
the files, so each deletion pays for two rows at most.
"""

from stepwell_store.db.database import Connection, scalar
from stepwell_store.read.listings import Layers, Listing
from stepwell_store.read.snapshots import MOST_LAYERS, Snapshot

FEW_DELETIONS = 32
_NEAR_LAYERS = 3
_ROWS = 256


def next_due(db: Connection) -> int | None:
    sql = "SELECT workspace FROM churn INDEXED BY churn_due WHERE deletions > files / 8 LIMIT 1"
    workspace: int | None = scalar(db, sql)
    return workspace


def make_due(db: Connection) -> None:
    while workspace := next_due(db):
        consider(db, workspace)


def consider(db: Connection, workspace: int) -> None:
    """After deletions in a workspace, make a checkpoint if its listings pass too many of them."""
    db.execute("DELETE FROM churn WHERE workspace = ? AND deletions > files / 8", (workspace,))
    if not db.changes():
        return
    inherits = scalar(db, "SELECT inherits FROM workspaces WHERE id = ?", workspace)
    snapshot = Snapshot.of(workspace, inherits)
    listing = Listing.of_files(db, snapshot.layers)
    if listing.count_deletions(db) > FEW_DELETIONS + snapshot.file_count(db) // 2:
        position = scalar(db, "SELECT max(position) FROM versions WHERE workspace = ?", workspace)
        _copy(db, listing, position, "NOT is_deleted")
        db.execute("INSERT INTO checkpoints VALUES (?, ?)", (workspace, position))


def for_fork(db: Connection, layers: Layers) -> Layers:
    """What a fork reads of its parent's layers. Past a depth, a base replaces the far ones.

    It is the base of an ancestor a few levels up, so a whole family of forks shares one copy.
    """
    if sum(key > 0 for key, _ in layers) < MOST_LAYERS:
        return layers
    near, inherited = layers[:_NEAR_LAYERS], layers[_NEAR_LAYERS:]
    base = -near[-1][0]
    if not scalar(db, "SELECT 1 FROM checkpoint_files WHERE checkpoint = ? LIMIT 1", base):
        _copy(db, Listing.of_paths(db, inherited), base, "true")
    return *near, (base, Snapshot(inherited).last_position(db))


def free_some(db: Connection, workspace: int, kept: int) -> bool:
    """Free a few rows that describe a deleted workspace past a position. Gives whether any went."""
    if not kept and _free_files(db, -workspace):
        return True
    sql = "SELECT max(position) FROM checkpoints WHERE workspace = ? AND position > ?"
    if (checkpoint := scalar(db, sql, workspace, kept)) is None:
        return False
    db.execute(
        """DELETE FROM checkpoint_changes WHERE checkpoint = ?1 AND path IN (
            SELECT path FROM checkpoint_changes WHERE checkpoint = ?1 LIMIT ?2)""",
        (checkpoint, _ROWS),
    )
    if not (db.changes() or _free_files(db, checkpoint)):
        sql = "DELETE FROM checkpoints WHERE workspace = ? AND position = ?"
        db.execute(sql, (workspace, checkpoint))
    return True


def forget(db: Connection, workspace: int, versions: list[tuple[str, int]]) -> None:
    """Take versions that were freed, each a path and a position, out of the last checkpoint."""
    db.executemany(
        """DELETE FROM checkpoint_changes WHERE path = ?2 AND position = ?3
            AND checkpoint = (SELECT max(position) FROM checkpoints WHERE workspace = ?1)""",
        [(workspace, *version) for version in versions],
    )


def _copy(db: Connection, listing: Listing, checkpoint: int, condition: str) -> None:
    query, values = listing.query()
    db.execute(
        f"INSERT INTO checkpoint_files SELECT :checkpoint, * FROM ({query}) WHERE {condition}",
        values | {"checkpoint": checkpoint},
    )


def _free_files(db: Connection, checkpoint: int) -> bool:
    for is_deleted in False, True:
        db.execute(
            """DELETE FROM checkpoint_files WHERE checkpoint = ?1 AND is_deleted = ?2 AND path IN (
                SELECT path FROM checkpoint_files WHERE checkpoint = ?1 AND is_deleted = ?2
                LIMIT ?3)""",
            (checkpoint, is_deleted, _ROWS),
        )
        if db.changes():
            return True
    return False
