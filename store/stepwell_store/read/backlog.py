"""Runs that wait for a worker, or are held by one."""

from stepwell_store.database import Connection, rows, scalar


def ready(db: Connection, most: int) -> dict[str, int]:
    """How many runs are ready on each queue that has any, counting no further than `most`."""
    return dict(
        rows(
            db,
            """WITH RECURSIVE queues (name) AS (
                SELECT min(queue) FROM runs WHERE state = 'ready'
                UNION ALL
                SELECT (SELECT min(queue) FROM runs WHERE state = 'ready' AND queue > name)
                FROM queues WHERE name IS NOT NULL)
            SELECT name, (SELECT count(*) FROM (
                SELECT 1 FROM runs WHERE state = 'ready' AND queue = queues.name LIMIT ?))
            FROM queues WHERE name IS NOT NULL""",
            most,
        )
    )


def next_wake(db: Connection) -> int | None:
    moment: int | None = scalar(db, "SELECT min(ready_at) FROM runs WHERE state = 'sleeping'")
    return moment


def live_claims(db: Connection) -> list[str]:
    return [token for (token,) in rows(db, "SELECT claim FROM runs WHERE claim IS NOT NULL")]
