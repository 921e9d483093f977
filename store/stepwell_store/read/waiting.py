"""What a run that holds no worker is waiting for."""

from typing import Any

from stepwell_store.db.database import Connection, one, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.resources import WaitingFor

_LAST_DATE = 250_000_000_000 * clock.SECOND


def describe(db: Connection, run: int, skew: int | None = None) -> WaitingFor | None:
    """`skew` is how far the steady clock is ahead of the date."""
    row = one(
        db,
        """SELECT waiting_for, workspace, ready_at, (SELECT skew FROM store) AS skew
        FROM runs WHERE id = ?""",
        run,
    )
    if row.waiting_for is None:
        return None
    waiting, end = WaitingFor(type=row.waiting_for), None
    found: Any
    match row.waiting_for:
        case "sleep" | "retry":
            end = row.ready_at
        case "signal":
            sql = """SELECT subject, deadline, min(place) AS place FROM waits
                WHERE run = ? AND type = 'signal'"""
            found = one(db, sql, run)
            waiting["name"], end = found.subject, found.deadline
        case "approval":
            sql = """SELECT name, deadline FROM approvals INDEXED BY approvals_pending
                WHERE run = ? AND status = 'pending' LIMIT 1"""
            found = one(db, sql, run)
            waiting["approvalId"], end = found.name, found.deadline
        case "thread":
            sql = """SELECT name FROM runs INDEXED BY runs_unfinished
                WHERE workspace = ? AND ended_at IS NULL LIMIT 1"""
            waiting["runId"] = scalar(db, sql, row.workspace)
    if end is not None:
        waiting["until"] = clock.iso(min(end - (row.skew if skew is None else skew), _LAST_DATE))
    return waiting
