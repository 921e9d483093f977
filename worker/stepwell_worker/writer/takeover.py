"""Going on from a restored copy, in the place of the database that it was made of."""

import logging

from stepwell_store.apply.applier import Applier
from stepwell_store.db import gaps
from stepwell_store.db.database import Connection
from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import Bus
from stepwell_store.read import backlog

log = logging.getLogger("stepwell.writer")

_DROPPING_ROUNDS = 1000


class Takeover:
    """For a writer that holds the namespace, before its first commit."""

    def __init__(self, db: Connection, applier: Applier, bus: Bus) -> None:
        self._db = db
        self._applier = applier
        self._bus = bus
        self._last: int | None = None
        """Set once positions are skipped. The applier would not notice if they were again."""

    def finish(self, seen: int) -> None:
        """If the store is a copy, give it an epoch above `seen`, and void all claims so far.

        `seen` is the highest position that the namespace knows of, and a store that has not got so
        far is a copy too. After an error it can be called again.
        """
        if self._last is None:
            self._last = gaps.skip_lost_positions(self._db, seen)
        if gaps.identity(self._db).is_copy:
            self._applier.apply([], backlog.live_claims(self._db))
            self._drop_waiting_writes()
            gaps.end_restore(self._db)
            log.warning("store.restored", extra={"fields": {"last_position": self._last}})

    def _drop_waiting_writes(self) -> None:
        """A repeat of a claim that the original granted would bring its token back to life.
        Whoever still waits for an answer asks again."""
        for _ in range(_DROPPING_ROUNDS):
            if not self._bus.receive("writes", 256, 8 * limits.MIB, 0):
                return
