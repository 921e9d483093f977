"""A stopping writer outlasts the steps in flight, which would otherwise execute again."""

from contextlib import suppress

from stepwell_store.db.database import Connection
from stepwell_store.protocol.bus import Bus, BusError
from stepwell_store.protocol.messages import Claim, Fenced, Request
from stepwell_store.read import backlog
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.writer.inbox import Inbox

_LOOK_SECONDS = 3
"""Time for a worker that was signalled with the writer to say so."""


class DrainingInbox(Inbox):
    """The inbox of writes. Only the commit loop takes from it, so it may read the writer's `db`."""

    def __init__(self, bus: Bus, db: Connection, shutdown: Shutdown) -> None:
        super().__init__(bus, "writes")
        self._db = db
        self._shutdown = shutdown
        self._refuses_claims = False
        self._is_drained = False

    def refuse_claims(self) -> None:
        self._refuses_claims = True

    def wait_until_drained(self) -> bool:
        """Whether the last claim ended. Workers that stay up are not waited for: they commit
        through the next writer."""
        shutdown = self._shutdown
        while not shutdown.wait_for(lambda: self._is_drained or shutdown.is_over(), _LOOK_SECONDS):
            with suppress(BusError):
                if not any(worker.is_stopping for worker in self._bus.roster.workers()):
                    break
        return self._is_drained

    def take(self, timeout: float) -> list[Request]:
        if not self._refuses_claims:
            return super().take(timeout)
        live = set(backlog.live_claims(self._db))
        if not live:
            self._is_drained = True
            self._shutdown.notify()
        taken, refused = [], []
        for request in super().take(timeout):
            # A claim that is live is a copy, from a worker that missed its grant.
            if isinstance(request.body, Claim) and request.body.token not in live:
                refused.append((request, Fenced()))
            else:
                taken.append(request)
        self.answer(refused)
        return taken
