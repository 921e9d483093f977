"""Workspaces in which nothing has happened for a while."""

from typing import NamedTuple

from stepwell_store.db.database import Connection, one, rows
from stepwell_store.read import setbacks

_SCAN_ROWS = 200
_END = 2**62

# A deleted workspace keeps its row, but not its runs. One that is no thread has a run.
_NEXT = f"""min(coalesce((SELECT min(workspace) FROM runs WHERE workspace > at), {_END}),
    coalesce((SELECT min(id) FROM workspaces INDEXED BY threads_by_age
        WHERE is_thread AND deleted_at IS NULL AND id > at), {_END}))"""

# A child goes only with its parent.
_IS_IDLE = """deleted_at IS NULL
    AND coalesce((SELECT created_at FROM events WHERE workspace = w.id
        ORDER BY position DESC LIMIT 1), w.created_at) <= ?2
    AND NOT EXISTS (SELECT 1 FROM runs INDEXED BY runs_unfinished
        WHERE workspace = w.id AND ended_at IS NULL)
    AND (is_thread OR NOT EXISTS (SELECT 1 FROM runs WHERE workspace = w.id AND parent))"""


class Idle(NamedTuple):
    id: int
    name: str
    is_thread: bool


def is_idle(db: Connection, workspace: int, since: int) -> bool:
    return bool(
        one(db, f"SELECT 1 FROM workspaces w WHERE id = ?1 AND {_IS_IDLE}", workspace, since)
    )


def page(db: Connection, after: int, since: int) -> tuple[list[Idle], int | None]:
    """The idle ones among the next few workspaces, and where to go on."""
    found = rows(
        db,
        f"""WITH RECURSIVE walk (at) AS (
            SELECT ?1 UNION ALL SELECT {_NEXT} FROM walk WHERE at < {_END} LIMIT {_SCAN_ROWS + 1})
        SELECT id, name, is_thread, created_at, {_IS_IDLE} AS is_idle
        FROM walk CROSS JOIN workspaces w ON w.id = at WHERE at > ?1 ORDER BY id""",
        *(after, since),
    )
    _, latest = setbacks.around(db, since)
    has_more = len(found) == _SCAN_ROWS and found[-1].created_at <= latest
    idle = [Idle(row.id, row.name, row.is_thread) for row in found if row.is_idle]
    return idle, found[-1].id if has_more else None
