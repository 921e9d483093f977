"""Going on from an older copy of the store, without reusing a position that consumers have seen."""

from stepwell_store.db.database import Connection, insert, one, scalar, transaction
from stepwell_store.protocol import clock
from stepwell_store.protocol.bus import Identity

_UNSEEN_POSITIONS = 10**10
"""More than an original can have given out since the last position that is known of it."""


def mark_as_copy(db: Connection) -> None:
    db.execute("UPDATE store SET is_copy = 1")


def identity(db: Connection) -> Identity:
    sql = "SELECT id, (SELECT coalesce(max(resume), 0) FROM gaps), is_copy FROM store"
    store_id, epoch, is_copy = one(db, sql)
    return Identity(store_id, epoch, bool(is_copy))


def skip_lost_positions(db: Connection, seen: int = 0) -> int | None:
    """If this is a copy, or `seen` is past its end, jump ahead. Gives its last position if so.

    Positions go on from the time in microseconds. No store makes events that fast, so that is past
    all that the original gave out, and past those of any earlier restore of the same backup.
    If the clock is behind that of an earlier restore, they go on from far past the highest known.
    The store counts as a copy until `end_restore`, so a restore that breaks off is done again.
    """
    last, is_copy = one(db, "SELECT position, is_copy FROM store")
    if not is_copy and seen <= last:
        return None
    now, highest = clock.now(), max(last, seen)
    resume = now if now > highest else highest + _UNSEEN_POSITIONS
    with transaction(db, write=True):
        insert(db, "gaps", last=last, resume=resume)
        db.execute("UPDATE store SET position = ?, is_copy = 1", (resume,))
    return int(last)


def end_restore(db: Connection) -> None:
    db.execute("UPDATE store SET is_copy = 0")


def first_restore_after(db: Connection, position: int) -> int | None:
    """The position past which events are from after the first restore that followed `position`."""
    sql = """SELECT coalesce((SELECT min(resume) FROM gaps WHERE resume > ?),
        iif(is_copy, position, NULL)) FROM store"""
    found: int | None = scalar(db, sql, position)
    return found


def last_before_loss(db: Connection, position: int) -> int | None:
    """Where the copy ended, if `position` is one that was lost with the original."""
    sql = """SELECT last FROM gaps WHERE last < ?1 AND ?1 < resume
        UNION ALL SELECT position FROM store WHERE is_copy AND position < ?1"""
    found: int | None = scalar(db, sql, position)
    return found


def first_from(db: Connection, position: int) -> int:
    """`position`, or the one after the gap that it lies in."""
    sql = "SELECT resume + 1 FROM gaps WHERE last < ?1 AND ?1 <= resume"
    return int(scalar(db, sql, position) or position)
