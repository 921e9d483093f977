"""What the span of a run that has ended says of it."""

from typing import NamedTuple

from stepwell_store.db.database import Connection, one
from stepwell_store.protocol.events import EventType


class Traced(NamedTuple):
    created_at: int
    resumed_at: int | None
    workflow: str | None
    is_script: bool
    tenant: str
    thread_id: str | None
    parent_id: str | None
    root_id: str
    traceparent: str | None


def find(db: Connection, run_id: str, sequence: int) -> Traced | None:
    """As of its event of that number. None if it has been deleted and swept."""
    row = one(
        db,
        """SELECT r.created_at, (
                SELECT e.created_at FROM events e WHERE e.run = r.id AND e.sequence < ?
                AND e.type = ? ORDER BY e.sequence DESC LIMIT 1),
            r.workflow, r.length IS NOT NULL, r.tenant, iif(w.is_thread, w.name, NULL),
            parent.name, root.name, q.traceparent
        FROM runs r CROSS JOIN workspaces w ON w.id = r.workspace
        CROSS JOIN runs root ON root.id = iif(r.root, r.root, r.id)
        CROSS JOIN requests q ON q.run = root.id
        LEFT JOIN runs parent ON parent.id = r.parent WHERE r.name = ?""",
        *(sequence, EventType.RUN_RESUMED, run_id),
    )
    return Traced._make(row) if row else None
