"""Runs that wait for a worker, or are held by one."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell_store.db.database import Connection, rows, scalar

ORDER = "ORDER BY priority, turn_at, r.id"
"""Of a queue's ready runs: the most urgent, and of those the one that has been in line longest."""


class Front(NamedTuple):
    """The run whose turn it is on a queue. It differs each time that the run is made ready."""

    queue: str
    run_id: str
    ready_at: int


def fronts(db: Connection) -> list[Front]:
    sql = f"SELECT queue, name, ready_at FROM runs r WHERE state = 'ready' AND queue = ? {ORDER}"
    return [Front(*row) for queue in _queues(db) for row in rows(db, f"{sql} LIMIT 1", queue)]


def ready(db: Connection, most: int) -> dict[str, int]:
    """How many runs are ready on each queue that has any, counting no further than `most`."""
    sql = "SELECT count(*) FROM (SELECT 1 FROM runs WHERE state = 'ready' AND queue = ? LIMIT ?)"
    return {queue: scalar(db, sql, queue, most) for queue in _queues(db)}


def _queues(db: Connection) -> Iterator[str]:
    """Those with a ready run, by one seek each however many runs there are."""
    sql, queue = "SELECT min(queue) FROM runs WHERE state = 'ready' AND queue > ?", ""
    while (queue := scalar(db, sql, queue)) is not None:
        yield queue


def next_wake(db: Connection) -> int | None:
    """When a sleep ends or an approval expires."""
    moment: int | None = scalar(
        db,
        """SELECT min(moment) FROM (
            SELECT min(ready_at) AS moment FROM runs WHERE state = 'sleeping'
        UNION ALL SELECT min(deadline) FROM approvals INDEXED BY approvals_expiring
            WHERE status = 'pending' AND deadline IS NOT NULL)""",
    )
    return moment


def live_claims(db: Connection) -> list[str]:
    return [token for (token,) in rows(db, "SELECT claim FROM runs WHERE claim IS NOT NULL")]
