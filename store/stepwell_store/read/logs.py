"""A run's logs, a page at a time."""

from typing import NamedTuple

from stepwell_store.db import documents
from stepwell_store.db.database import Connection, rows
from stepwell_store.protocol import codec
from stepwell_store.protocol.messages import step_id
from stepwell_store.read import runs

_PAGE_ROWS = 32


class Page(NamedTuple):
    logs: list[bytes]
    """Each an `AttemptLog`, as JSON."""
    next_after: tuple[int, int] | None


def page(db: Connection, run_id: str, after: tuple[int, int], last_step: int) -> Page:
    """Those after a step and an attempt."""
    found = rows(
        db,
        """SELECT step, attempt, CAST(body AS BLOB) AS body FROM logs
        WHERE run = ? AND (step, attempt) > (?, ?) AND step <= ? ORDER BY step, attempt LIMIT ?""",
        *(runs.head(db, run_id).id, *after, last_step, _PAGE_ROWS),
    )
    try:
        logs = [
            {"stepId": step_id(run_id, row.step), "attempt": row.attempt, **codec.loads(row.body)}
            for row in found
        ]
    except documents.UNREADABLE as error:
        raise documents.damaged(error) from None
    last = (found[-1].step, found[-1].attempt) if len(found) == _PAGE_ROWS else None
    return Page([codec.dumps(each) for each in logs], last)
