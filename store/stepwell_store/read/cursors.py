"""Which attempt a run is at. That places its live text among its events."""

from typing import NamedTuple

from stepwell_store.db.database import Connection, one
from stepwell_store.protocol.deltas import Attempt
from stepwell_store.read.runs import run_not_found


class Cursor(NamedTuple):
    attempt: Attempt
    """All before it are over."""
    is_executing: bool
    sequence: int


def of_run(db: Connection, run_id: str) -> Cursor:
    sql = "SELECT step, attempt, executing, ended_at IS NOT NULL, sequence FROM runs WHERE name = ?"
    if (row := one(db, sql, run_id)) is None:
        raise run_not_found(run_id)
    step, attempt, executing, ended, sequence = row
    return Cursor(Attempt(step, attempt), bool(executing and not ended), sequence)
