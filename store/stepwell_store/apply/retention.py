"""Deleting what has been idle for longer than the project keeps it.

Deleting cannot be undone, so the date is not taken on trust. A pass counts back from no later than
the date that the pass before it saw, plus the pause between the two.
"""

import logging
import time
from functools import partial

from stepwell_store.apply import removal
from stepwell_store.apply.batch import Batch, Policy
from stepwell_store.db.database import Connection, one, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Answer, Receipt
from stepwell_store.read import idle, schedules

log = logging.getLogger("stepwell.writer")

_SLICE_SECONDS = 0.02


def _kept_and_pause(policy: Policy) -> tuple[int, int]:
    kept = clock.span(policy.idle_seconds or 0)
    return kept, min(max(kept // 30, clock.SECOND), 86_400 * clock.SECOND)


def next_due(db: Connection, policy: Policy, skew: int) -> int | None:
    if policy.idle_seconds is None:
        return None
    state, (_, pause) = one(db, "SELECT reached, passed_at FROM retention"), _kept_and_pause(policy)
    return 0 if state.reached or state.passed_at is None else int(state.passed_at + pause)


def note_jump(batch: Batch) -> None:
    """What is written while the clock is far behind will look old once it is put right.

    The hold on it is counted in passes, since a restart can make even the steady clock leap.
    """
    if batch.policy.idle_seconds is None:
        return
    db, (kept, pause) = batch.db, _kept_and_pause(batch.policy)
    db.execute("UPDATE retention SET passed_date = min(passed_date, ?)", (batch.now,))
    if batch.steady - scalar(db, "SELECT skew FROM store") - batch.now > pause:
        sql = "UPDATE retention SET held = ?1, set_back_to = iif(held, min(set_back_to, ?2), ?2)"
        db.execute(sql, (kept + pause, batch.now))


def run_due(batch: Batch) -> None:
    db, end = batch.db, time.monotonic() + _SLICE_SECONDS
    db.execute(
        "UPDATE retention SET passed_date = coalesce(passed_date, (SELECT clock FROM store))"
    )
    since = _idle_since(batch)
    found, reached = idle.page(db, scalar(db, "SELECT reached FROM retention"), since)
    for each in found:
        outcome = batch.attempt(partial(_prune, batch, each.id, since), isolated=True)
        if isinstance(outcome, Exception):
            log.error("retention.failed", exc_info=outcome, extra={"fields": {"id": each.name}})
        if time.monotonic() > end:
            reached = each.id
            break
    if reached is None:
        db.execute(
            """UPDATE retention
            SET reached = 0, passed_at = ?, passed_date = ?, held = max(held - ?, 0)""",
            (batch.steady, batch.now, _kept_and_pause(batch.policy)[1]),
        )
    else:
        db.execute("UPDATE retention SET reached = ?", (reached,))


def _idle_since(batch: Batch) -> int:
    state, (kept, pause) = one(batch.db, "SELECT * FROM retention"), _kept_and_pause(batch.policy)
    since: int = min(batch.now, state.passed_date + pause) - kept
    if state.held:
        since = min(since, state.set_back_to - 1)
    return since


def _prune(batch: Batch, workspace: int, since: int) -> Answer:
    if not schedules.may_use(batch.db, workspace):
        removal.prune(batch, [workspace], since)
    return Receipt()
