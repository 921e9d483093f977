"""Putting a run to sleep until what it waits for has come, and waking it then.

Only a claimed run's write event settles a wait. All else just notes an arrival, and makes the run
ready. Both are in the writer's transactions, so no wake-up can fall between them.
"""

from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import scalar
from stepwell_store.protocol.events import EventType, RunWaiting
from stepwell_store.read import waiting

HELD = "held"
_NEVER = 2**62
_ARRIVALS = {
    "signal": """SELECT arrived FROM signals INDEXED BY signals_kept
        WHERE run = ? AND name = ? AND taken IS NULL LIMIT 1""",
    "children": "SELECT done_at FROM child_groups WHERE run = ? AND step = ?",
}


def sleep(run: RunRow, queue: str, reason: str, until: int | None) -> None:
    batch = run.batch
    run.release(queue)
    run.state, run.waiting = "sleeping", reason
    run.ready_at = run.turn_at = _NEVER if until is None else until
    run.save()
    described = waiting.describe(batch.db, run.id, batch.steady - batch.now)
    assert described
    run.emit(EventType.RUN_WAITING, RunWaiting(waitingFor=described))


def arrival(batch: Batch, run: int, kind: str, subject: str) -> int | None:
    """When the signal of that name came, or the children of that step ended."""
    return scalar(batch.db, _ARRIVALS[kind], run, subject) if kind in _ARRIVALS else None


def refresh(batch: Batch, run: int, kind: str, subject: str) -> None:
    """A signal or a group of children has changed."""
    arrived = arrival(batch, run, kind, subject)
    batch.db.execute(
        "UPDATE waits SET arrived = ? WHERE run = ? AND type = ? AND subject = ?",
        (arrived, run, kind, subject),
    )
    if arrived is not None and batch.db.changes():
        wake(batch, run)


def wake(batch: Batch, run: int, *, held: bool = False) -> None:
    """A run that is in the midst of a step sleeps on, unless that step is what was `held`."""
    batch.db.execute(
        f"""UPDATE runs SET state = 'ready', ready_at = ?1, turn_at = ?1
        WHERE id = ?2 AND state = 'sleeping' AND (waiting = '{HELD}') = ?3""",
        (batch.steady, run, held),
    )
    batch.effects.backlog_changed |= batch.db.changes() > 0
