"""Rates and concurrency. A step begins with a permit of its gate, or waits in the gate's lines.

A claim at a gate gets its permit at once, so nothing overtakes the run before its step begins.
"""

from stepwell_store.apply.batch import Batch
from stepwell_store.db.database import insert, one, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Limit

_MOST_MARGIN = clock.SECOND // 2
_FREE_AT = f"""?1 + (SELECT period + min(period / 50, {_MOST_MARGIN})
    FROM gates WHERE name = gate)"""
"""A worker tells of a start a moment before it, so a start counts for 2% more than its period."""


def is_free(batch: Batch, limit: Limit) -> bool:
    """Whether a step needs no permit: it has no limits, and its gate is not paused."""
    if limit.starts or limit.concurrency:
        return False
    sql = """SELECT 1 FROM gates WHERE name = ? AND (room <= 0 OR starts OR concurrency)"""
    return not one(batch.stale_db, sql, limit.name)


def admit(batch: Batch, limit: Limit, claim: str, step: int, has_permit: bool) -> bool:
    """Whether the step may begin now. It then has a permit."""
    db = batch.db
    db.execute(
        """INSERT INTO gates (name, starts, period, concurrency) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET starts = ?2, period = ?3, concurrency = ?4
        WHERE (starts, period, concurrency) IS NOT (?2, ?3, ?4)""",
        (limit.name, limit.starts, clock.span(limit.seconds), limit.concurrency),
    )
    batch.effects.backlog_changed |= db.changes() > 0
    gate = one(db, "SELECT room, paused_until FROM gates WHERE name = ?", limit.name)
    if has_permit:  # A limit may have been lowered, or the gate paused, since it was given.
        if gate.room < 0 or gate.paused_until is not None:
            return False
    elif gate.room <= 0 or _has_line(batch, limit.name):
        return False
    else:
        reserve(batch, limit.name, claim)
    db.execute("UPDATE starts SET step = ? WHERE claim = ?", (step, claim))
    return True


def _has_line(batch: Batch, gate: str) -> bool:
    return bool(scalar(batch.db, "SELECT 1 FROM lines WHERE gate != '' AND gate = ?", gate))


def reserve(batch: Batch, gate: str, claim: str) -> None:
    insert(batch.db, "permits", claim=claim, gate=gate)
    batch.db.execute(
        "INSERT INTO starts (gate, claim) SELECT name, ? FROM gates WHERE name = ? AND starts",
        (claim, gate),
    )


def note_start(batch: Batch, claim: str, step: int) -> None:
    batch.db.execute(
        f"UPDATE starts SET claim = NULL, free_at = {_FREE_AT} WHERE claim = ?2 AND step = ?3",
        (batch.steady, claim, step),
    )
    batch.effects.backlog_changed = True


def release(batch: Batch, claim: str) -> None:
    """A step that has begun may have started at any time up to now."""
    batch.db.execute(
        """DELETE FROM permits WHERE claim = ?;
        DELETE FROM starts WHERE claim = ? AND step IS NULL""",
        (claim, claim),
    )
    batch.db.execute(
        f"UPDATE starts SET claim = NULL, free_at = {_FREE_AT} WHERE claim = ?2",
        (batch.steady, claim),
    )
    batch.effects.backlog_changed = True


def pause(batch: Batch, gate: str, seconds: float) -> None:
    batch.db.execute(
        """INSERT INTO gates (name, paused_until) VALUES (?1, ?2)
        ON CONFLICT DO UPDATE SET paused_until = max(coalesce(paused_until, ?2), ?2)""",
        (gate, batch.steady + clock.span(seconds)),
    )
    batch.effects.backlog_changed = True


def expire(batch: Batch) -> None:
    batch.db.execute("DELETE FROM starts WHERE free_at <= ?", (batch.steady,))
    batch.db.execute(
        "UPDATE gates SET paused_until = NULL WHERE paused_until <= ?", (batch.steady,)
    )
