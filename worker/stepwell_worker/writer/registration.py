"""A writer's hold on its namespace."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from stepwell_store.protocol.bus import BusError, Presence, Roster
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.bus.link import namespace_taken

_RIVAL_SECONDS = 6
"""Twice the life of a presence: one that is still there by then is being renewed."""


class Registration:
    def __init__(self, roster: Roster, store_id: str, database: Path) -> None:
        self._roster = roster
        self._store_id = store_id
        # Writers of one file are kept apart by its lock, so a restart need wait for nobody.
        status = database.stat()
        self._instance = f"{socket.gethostname()}:{status.st_dev}:{status.st_ino}"
        self._rival_since: float | None = None
        self.problem: str | None = None

    def renew(self, stall: str | None = None) -> bool:
        """Whether the namespace is ours. Raises `StepwellError` if it never will be."""
        holder = self._roster.register(
            Presence(self._store_id, self._instance, self.problem, stall)
        )
        if holder.store_id != self._store_id:
            raise namespace_taken()
        if holder.instance == self._instance:
            self._rival_since = None
            return True
        self._rival_since = self._rival_since or time.monotonic()
        if time.monotonic() - self._rival_since > _RIVAL_SECONDS:
            raise StepwellError(
                Code.STORE_LOCKED,
                "Another writer serves this namespace from a copy of this database. Stop it, or "
                "choose another --namespace.",
            )
        return False

    def withdraw(self) -> None:
        with suppress(BusError):
            self._roster.withdraw(Presence(self._store_id, self._instance))
