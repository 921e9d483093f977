"""Sharing the write-ahead log with Litestream.

Litestream holds a read lock that keeps the log from starting over, and lets go of it only for its
own checkpoints. Those do not stop the writer. So under load the log would never start over, and
when it did, Litestream 0.5.10 would miss what was committed just before the checkpoint.

`examples/litestream.yml` therefore has it checkpoint only at `LOG_PAGES`, and the writer stands
still from the commit that reaches that length until the log has started over.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import apsw

log = logging.getLogger("stepwell.writer")

LOG_PAGES = 16_000
TABLES = "_litestream_seq", "_litestream_lock"

_PATIENCE_SECONDS = 3.0
_RETRY_SECONDS = 5.0
_MOST_RETRY_SECONDS = 60.0
_LOOK_SECONDS = 0.005
_TRY_SECONDS = 0.1
_HEADER_BYTES = 32


def has_tables(db: apsw.Connection) -> bool:
    """As of the connection's last query. Litestream leaves them behind when it stops."""
    return db.table_exists("main", TABLES[0])


def drop_tables(copy: apsw.Connection) -> None:
    """Nothing replicates a copy yet. Litestream makes them again when it starts."""
    for table in TABLES:
        copy.execute(f"DROP TABLE IF EXISTS {table}")


class _Log(Enum):
    STARTED_OVER = auto()
    COPIED = auto()
    """By the writer, whose next commit starts it over."""
    HELD = auto()
    """By a long read, or a Litestream that is stuck."""


class SharedLog:
    """Takes over the checkpoints of the writer's connection once Litestream's tables appear."""

    def __init__(self, db: apsw.Connection, connect: Callable[[], apsw.Connection]) -> None:
        self._db, self._connect = db, connect
        self._side: apsw.Connection | None = None
        """Checkpoints, and holds the pin: a read lock under which the log cannot start over while
        it has commits that Litestream may not have read."""
        self._retry_at: float | None = None
        """Set while something holds the log, and commits go on past `LOG_PAGES`."""
        self._retry_seconds = _RETRY_SECONDS

    def is_due(self) -> bool:
        if self._side is None:
            return has_tables(self._db)
        return self._retry_at is not None and self._retry_at <= time.monotonic()

    def tend(self) -> None:
        """Call it between transactions."""
        if not self.is_due():
            return
        if self._side is not None:
            self._start_over(self._side)
            return
        self._side = self._connect()
        # If the log starts over while Litestream is stopped, and its old frames stay in the file,
        # Litestream later takes it that it has missed nothing. Without them it copies everything.
        self._db.pragma("journal_size_limit", 0)
        self._db.set_wal_hook(self._after_commit)  # In place of SQLite's own checkpoints.

    def close(self) -> None:
        if self._side is not None:
            self._side.close()

    def _after_commit(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        assert self._side is not None
        # An error here would be taken for the commit's. The next commit meets the same fault.
        with suppress(apsw.Error):
            if pages < LOG_PAGES:
                _unpin(self._side)
                self._retry_at, self._retry_seconds = None, _RETRY_SECONDS
            elif self._retry_at is None:
                self._start_over(self._side)
        return apsw.SQLITE_OK

    def _start_over(self, side: apsw.Connection) -> None:
        state = _Log.HELD
        try:
            with suppress(OSError):
                state = self._stand_still(side)
        finally:
            _unpin(side)
            self._retry_at = None
            if state is _Log.HELD:
                log.warning("store.log_held", extra={"fields": {"pause": self._retry_seconds}})
                self._retry_at = time.monotonic() + self._retry_seconds
                self._retry_seconds = min(self._retry_seconds * 2, _MOST_RETRY_SECONDS)
            if state is not _Log.STARTED_OVER:  # A pin on a log that is all copied holds nothing.
                side.execute("BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1").fetchall()

    def _stand_still(self, side: apsw.Connection) -> _Log:
        """No lock or signal tells when the log starts over, so this looks, as SQLite's waits do."""
        header, end = self._header(), time.monotonic() + _PATIENCE_SECONDS
        if side.in_transaction:
            # Litestream writes after each attempt, and reads the log to its end before the next.
            version = self._db.pragma("data_version")
            is_active = _wait(lambda: self._db.pragma("data_version") != version, _PATIENCE_SECONDS)
            _unpin(side)
            if not is_active:
                return _Log.COPIED if _copy_all(side) else _Log.HELD
        was_copied = False
        while time.monotonic() < end:
            # If it can be copied twice running, Litestream is stopped, and not just about to write.
            is_copied = _copy_all(side)
            if is_copied and was_copied:
                return _Log.COPIED
            was_copied = is_copied
            if _wait(lambda: self._header() != header, _TRY_SECONDS):
                return _Log.STARTED_OVER
        return _Log.HELD

    def _header(self) -> bytes:
        """It changes when the log starts over. SQLite locks other files, so closing is harmless."""
        with Path(self._db.filename_wal).open("rb", buffering=0) as file:
            return file.read(_HEADER_BYTES)


def _unpin(side: apsw.Connection) -> None:
    if side.in_transaction:
        side.execute("ROLLBACK")


def _copy_all(db: apsw.Connection) -> bool:
    with suppress(apsw.BusyError):  # Litestream is at it.
        pages, copied = db.wal_checkpoint()
        return pages == copied
    return False


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    end = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < end:
        time.sleep(_LOOK_SECONDS)
    return holds
