"""How much work is in hand. The cost follows the unfinished runs, never the history."""

from pathlib import Path
from typing import NamedTuple, get_args

from stepwell_store.db.database import Connection, one, rows, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.resources import WaitType


class Queue(NamedTuple):
    ready: int
    longest_wait_seconds: float


class Objects(NamedTuple):
    named: int
    size: int
    spent: int


class Load(NamedTuple):
    queues: dict[str, Queue]
    claims: int
    waiting: dict[str, int]
    approvals: int
    oldest_approval_seconds: float
    unfinished: int
    database_bytes: int
    wal_bytes: int
    uploads: int
    unpacked_events: int
    capped: int
    leaving_tenants: int
    objects: Objects


_READY = """WITH capped AS MATERIALIZED (
        SELECT tenant FROM runs INDEXED BY runs_holding WHERE claim IS NOT NULL AND tenant != ''
        GROUP BY tenant HAVING count(*) >= (SELECT nullif(max_running, 0) FROM store))
    SELECT queue, tenant IN capped AS is_capped, count(*) AS ready, min(ready_at) AS since
    FROM runs INDEXED BY runs_ready
    WHERE state = 'ready' AND gate = '' AND tenant NOT IN leaving_tenants GROUP BY 1, 2"""
"""More workers would not help a run that waits for a limit or for its tenant's cap."""


def measure(db: Connection) -> Load:
    queues = rows(db, _READY)
    claims, approvals, first_asked, unfinished = one(
        db,
        """SELECT (SELECT count(*) FROM runs INDEXED BY runs_by_claim WHERE claim IS NOT NULL),
            (SELECT count(*) FROM approvals INDEXED BY approvals_pending WHERE status = 'pending'),
            (SELECT created_at FROM approvals INDEXED BY approvals_by_status
                WHERE status = 'pending' ORDER BY id LIMIT 1),
            (SELECT count(*) FROM runs INDEXED BY runs_unfinished WHERE ended_at IS NULL)""",
    )
    sql = "SELECT count(*) FROM runs INDEXED BY runs_by_wait WHERE waiting_for = ?"
    waiting = {kind: scalar(db, sql, kind) for kind in get_args(WaitType)}
    age = 0 if first_asked is None else max(clock.now() - first_asked, 0) / clock.SECOND
    steady = clock.now() + scalar(db, "SELECT skew FROM store")
    by_name = {
        row.queue: Queue(row.ready, max(steady - row.since, 0) / clock.SECOND)
        for row in queues
        if not row.is_capped
    }
    capped = sum(row.ready for row in queues if row.is_capped)
    leaving = scalar(db, "SELECT count(*) FROM leaving_tenants")
    content = one(
        db,
        """SELECT (SELECT count(*) FROM uploads), s.position + 1 - p.position - (
            SELECT coalesce(sum(resume - max(last, p.position - 1)), 0) FROM gaps
            WHERE resume >= p.position) FROM store s, packing p""",
    )
    uploads, unpacked = content
    sizes = _size(db.filename), _size(db.filename_wal), uploads, unpacked
    objects = Objects(*one(db, "SELECT objects, bytes, spent FROM storage"))
    work = by_name, claims, waiting, approvals, age, unfinished
    return Load(*work, *sizes, capped, leaving, objects)


def claimed_steps(db: Connection) -> list[tuple[str, str, int]]:
    """The token, the run's ID and the step's number of every live claim."""
    return rows(db, "SELECT claim, name, step FROM runs WHERE claim IS NOT NULL")


def _size(name: str) -> int:
    try:
        return Path(name).stat().st_size
    except FileNotFoundError:
        return 0
