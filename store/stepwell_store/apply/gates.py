"""Rates and concurrency. A step begins with a permit of its gate, or waits in the gate's lines.

A claim at a gate gets its permit at once, so nothing overtakes the run before its step begins.
"""

from stepwell_store.apply.batch import Batch
from stepwell_store.db.database import insert, one, rows, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Limit

_COUNTS_FOR = f"({{0}} + min({{0}} / 50, {clock.SECOND // 2}))"
"""A worker tells of a start a moment before it, so a start counts for 2% more than its period."""
_FREE_AT = f"?1 + (SELECT {_COUNTS_FOR.format('period')} FROM gates WHERE name = gate)"


def is_free(batch: Batch, limit: Limit) -> bool:
    """Whether a step needs no permit: it has no limits, and its gate is not paused."""
    if limit.starts or limit.concurrency:
        return False
    sql = """SELECT 1 FROM gates WHERE name = ? AND (room <= 0 OR starts OR concurrency)"""
    return not one(batch.stale_db, sql, limit.name)


def admit(batch: Batch, limit: Limit, claim: str, step: int, has_permit: bool) -> bool:
    """Whether the step may begin now. It then has a permit."""
    define(batch, limit)
    if has_permit:  # It is given anew, since the limit may have changed or the gate been paused.
        release(batch, claim)
    elif _has_line(batch, limit.name):
        return False
    if scalar(batch.db, "SELECT room FROM gates WHERE name = ?", limit.name) <= 0:
        return False
    reserve(batch, limit.name, claim, step)
    return True


def update(batch: Batch, limits: list[Limit]) -> None:
    """Of the gates that exist. Another is made by the first step that needs it."""
    known = {name for (name,) in rows(batch.db, "SELECT name FROM gates")}
    for limit in limits:
        if limit.name in known:
            define(batch, limit)


def define(batch: Batch, limit: Limit) -> None:
    """The starts that still count do so for the new period."""
    db, period = batch.db, clock.span(limit.seconds)
    values = limit.starts, period, limit.concurrency
    old = one(db, "SELECT starts, period, concurrency FROM gates WHERE name = ?", limit.name)
    if old == values:
        return
    db.execute(
        """INSERT INTO gates (name, starts, period, concurrency) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET starts = ?2, period = ?3, concurrency = ?4""",
        (limit.name, *values),
    )
    if old and old.period != period:
        change = f"{_COUNTS_FOR.format('?2')} - {_COUNTS_FOR.format('?3')}"
        sql = f"UPDATE starts SET free_at = free_at + {change} WHERE gate = ?1"
        db.execute(sql, (limit.name, period, old.period))
    batch.effects.backlog_changed = True


def _has_line(batch: Batch, gate: str) -> bool:
    return bool(scalar(batch.db, "SELECT 1 FROM lines WHERE gate != '' AND gate = ?", gate))


def reserve(batch: Batch, gate: str, claim: str, step: int | None = None) -> None:
    insert(batch.db, "permits", claim=claim, gate=gate)
    batch.db.execute(
        """INSERT INTO starts (gate, claim, step)
        SELECT name, ?, ? FROM gates WHERE name = ? AND starts""",
        (claim, step, gate),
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
