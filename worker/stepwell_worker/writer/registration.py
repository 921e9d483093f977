"""A writer's hold on its namespace."""

import socket
import time
from contextlib import suppress
from pathlib import Path

from stepwell_store.protocol.bus import BusError, Identity, Presence, Roster
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.bus.link import namespace_taken, superseded

_RIVAL_SECONDS = 6
"""Twice the life of a presence: one that is still there by then is being renewed."""


class Registration:
    def __init__(self, roster: Roster, identity: Identity, database: Path) -> None:
        self._roster = roster
        self.identity = identity
        # Writers of one file are kept apart by its lock, so a restart need wait for nobody.
        status = database.stat()
        self._instance = f"{socket.gethostname()}:{status.st_dev}:{status.st_ino}"
        self._rival_since: float | None = None
        self.problem: str | None = None
        self.has_served = False
        self.epoch = identity.epoch
        """The one that it last registered under."""

    def renew(self, stall: str | None = None) -> bool:
        """Whether the namespace is ours. Raises `StepwellError` if it never will be."""
        own = self.identity
        # A copy waits its turn under the namespace's epoch, and only then takes a higher one.
        self.epoch = self._roster.epoch(own.store_id) if own.is_copy else own.epoch
        presence = Presence(own.store_id, self._instance, self.problem, stall, self.epoch)
        holder = self._roster.register(presence, self.has_served)
        if holder.store_id != own.store_id:
            raise namespace_taken()
        if holder.epoch > self.epoch and not own.is_copy:
            raise superseded()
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
            self._roster.withdraw(Presence(self.identity.store_id, self._instance))
