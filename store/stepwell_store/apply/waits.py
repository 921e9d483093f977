"""A workflow's waits: keeping the list, and settling the one that ended first as a step."""

from typing import Any

from stepwell_store.apply import approvals, merges, signals, waking
from stepwell_store.apply.run import RunRow
from stepwell_store.db.database import insert, one, rows, scalar
from stepwell_store.protocol import clock
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Mark, Wait, Waits

_ONE = "run = ? AND type = ? AND subject = ? AND ordinal = ?"
_MOST_PRESSING = "coalesce({})".format(
    ", ".join(
        f"(SELECT type FROM waits WHERE run = ?1 AND type = '{kind}')"
        for kind in ("approval", "signal", "children", "sleep")
    )
)


def update(run: RunRow, waits: Waits) -> None:
    """A wait that is already known keeps its start, whatever its length is now."""
    db = run.batch.db
    dropped: list[Any] = [_key(wait) for wait in waits.dropped]
    known = {}
    if waits.is_whole and run.has_ties:
        sql = """SELECT type, subject, ordinal, place, tolerant, deadline - since AS length
            FROM waits WHERE run = ?"""
        known = {_key(w): (w.place, w.tolerant, w.length) for w in rows(db, sql, run.id)}
        dropped = sorted(known.keys() - {_key(wait) for wait in waits.added})
    for key in dropped:
        if row := scalar(db, f"DELETE FROM waits WHERE {_ONE} RETURNING approval", run.id, *key):
            approvals.withdraw(run, row)
    for wait in waits.added:
        if known.get(_key(wait)) != (wait.order, wait.tolerates_errors, _length(wait)):
            _add(run, wait)


def _length(wait: Wait) -> int | None:
    """An approval has a deadline of its own."""
    return None if wait.seconds is None or wait.type == "approval" else clock.span(wait.seconds)


def _add(run: RunRow, wait: Wait) -> None:
    batch, length, is_approval = run.batch, _length(wait), wait.type == "approval"
    batch.db.execute(
        f"UPDATE waits SET place = ?, tolerant = ?, deadline = since + ? WHERE {_ONE}",
        (wait.order, wait.tolerates_errors, length, run.id, *_key(wait)),
    )
    if batch.db.changes():
        return
    insert(
        batch.db,
        "waits",
        run=run.id,
        type=wait.type,
        subject=wait.subject,
        ordinal=wait.ordinal,
        place=wait.order,
        tolerant=wait.tolerates_errors,
        approval=approvals.ask(run, wait.message, wait.seconds) if is_approval else None,
        since=batch.steady,
        deadline=None if length is None else batch.steady + length,
        arrived=waking.arrival(batch, run.id, wait.type, wait.subject),
    )
    run.has_ties = True


def settle_first(run: RunRow, before: int | None) -> bool:
    """Whether one was over. `before` leaves out those asked for from that place on."""
    batch = run.batch
    wait = run.has_ties and one(
        batch.db,
        """SELECT * FROM waits INDEXED BY waits_due WHERE run = ? AND due <= ? AND place < ?
        ORDER BY due, place LIMIT 1""",
        *(run.id, batch.steady, 2**62 if before is None else before),
    )
    if not wait:
        return False
    batch.db.execute(f"DELETE FROM waits WHERE {_ONE}", (run.id, *_key(wait)))
    ending: JsonObject | int
    if wait.type == "signal":
        is_in_time = wait.arrived == wait.due
        ending = signals.receive(run, wait.subject) if is_in_time else {"timedOut": True}
    elif wait.type == "children":
        ending = merges.take(run, int(wait.subject), bool(wait.tolerant))
    elif wait.type == "approval":
        row = one(batch.db, "SELECT * FROM approvals WHERE id = ?", wait.approval)
        said = {"message": row.decision_message, "by": row.decided_by}
        ending = {"result": {"approved": row.status == "approved", **said}}
    else:
        ending = {"result": None}
    run.settle(Mark(f"wf.{wait.type}", wait.subject, batch.now), ending, wait.ordinal)
    return True


def suspend(run: RunRow, queue: str) -> None:
    """None of its waits is over."""
    first_due = "(SELECT min(due) FROM waits INDEXED BY waits_due WHERE run = ?1 AND due NOT NULL)"
    reason, until = one(run.batch.db, f"SELECT {_MOST_PRESSING}, {first_due}", run.id)
    if reason is None:
        raise ValueError("a run with no wait would never wake")
    waking.sleep(run, queue, reason, until)


def reopen_last(run: RunRow) -> None:
    """Its last step was a wait whose error failed the run. A replay will not find it.

    Its other timers start again too, or they would take turns to fail it.
    """
    db, last = run.batch.db, (run.id, run.step - 1)
    db.execute("UPDATE steps SET name = NULL WHERE run = ? AND number = ?", last)
    db.execute("UPDATE child_groups SET taken = NULL WHERE run = ? AND taken = ?", last)
    db.execute("DELETE FROM waits WHERE run = ? AND deadline NOT NULL", (run.id,))


def _key(wait: Any) -> tuple[str, str, int]:
    return wait.type, wait.subject, wait.ordinal
