"""The writer's two clocks: dates follow the system's, and waits are timed by a steady one."""

from stepwell_store.db.database import Connection, one
from stepwell_store.protocol import clock

_JUMP = clock.SECOND
"""A smaller step of the system's clock is smoothed over."""


class Timekeeper:
    def __init__(self, db: Connection) -> None:
        date, self._saved_skew = one(db, "SELECT clock, skew FROM store")
        # How long the writer was away is taken from the system's clock, but is never below zero.
        self._origin = max(clock.now(), date) + self._saved_skew - clock.elapsed()
        self.skipped = 0
        """How far a unit test has put both clocks ahead."""

    def steady(self) -> int:
        return int(self._origin + clock.elapsed() + self.skipped)

    def date(self) -> int:
        return clock.now() + self.skipped

    def has_jumped(self) -> bool:
        """Whether the system's clock has been set since the last commit."""
        return bool(abs(self.steady() - self.date() - self._saved_skew) > _JUMP)

    def saved(self, skew: int) -> None:
        self._saved_skew = skew


def next_date(db: Connection, last: int, now: int) -> int:
    """A date after `last`, unless the system's clock has been set back, which is then recorded."""
    if now >= last - _JUMP:
        return max(now, last + 1)
    overlapping = "FROM setbacks WHERE low <= ?2 AND high >= ?1"
    low, high = one(db, f"SELECT min(low), max(high) {overlapping}", now, last)
    db.execute(f"DELETE {overlapping}", (now, last))
    span = (now, last) if low is None else (min(low, now), max(high, last))
    db.execute("INSERT INTO setbacks (low, high) VALUES (?, ?)", span)
    return now
