"""Dates rise with row IDs, so a listing can stop early, unless the system's clock was set back."""

from stepwell_store.db.database import Connection, one


def around(db: Connection, date: int) -> tuple[int, int]:
    """Rows before one dated under the first are no later than `date`; rows after one dated over
    the second are later."""
    sql = "SELECT low, high FROM setbacks WHERE low <= ?1 ORDER BY low DESC LIMIT 1"
    span = one(db, sql, date)
    return (span.low, span.high) if span and span.high > date else (date + 1, date)
