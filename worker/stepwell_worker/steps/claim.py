"""A worker's hold on one run, and the renewals that keep it."""

import threading
from dataclasses import dataclass
from typing import TypeVar

from stepwell_store.protocol.bus import Bus, InboxName
from stepwell_store.protocol.messages import (
    Answer,
    Body,
    Failure,
    Fenced,
    Grant,
    Query,
    Receipt,
    Renew,
)
from stepwell_worker.bus.caller import Caller
from stepwell_worker.process.loops import Loop
from stepwell_worker.process.shutdown import Shutdown

Wanted = TypeVar("Wanted")


class ClaimLost(BaseException):
    """The run is no longer this worker's. Not an `Exception`, so that a tool lets it through."""


@dataclass
class Cursor:
    """A run's first step that is not settled, and how it has fared."""

    step: int
    attempt: int
    failures: int
    """The retries that it has used."""

    def advance(self) -> None:
        self.step, self.attempt, self.failures = self.step + 1, 1, 0


class HeldClaim:
    """The right to execute one run, and the way to the writer for all that concerns it."""

    def __init__(self, token: str, queue: str, grant: Grant, caller: Caller, shutdown: Shutdown):
        self.token = token
        self.queue = queue
        self.grant = grant
        self.cursor = Cursor(grant.step, grant.attempt, grant.failures)
        self.shutdown = shutdown
        self.is_void = False
        self._caller = caller

    def send(self, inbox: InboxName, body: Body) -> Answer:
        answer = None if self.is_void else self._caller.call(inbox, body, self._is_hopeless)
        if answer is None or isinstance(answer, Fenced):
            self.is_void = True
            raise ClaimLost
        return answer

    def ask(self, query: Query, wanted: type[Wanted]) -> Wanted:
        answer = self.send("queries", query)
        if isinstance(answer, Failure):
            raise answer.to_error()
        assert isinstance(answer, wanted)
        return answer

    def _is_hopeless(self) -> bool:
        return self.is_void or self.shutdown.is_over()


class Renewer:
    """Renews all the claims of a process together, and marks those that the writer has voided."""

    def __init__(self, bus: Bus, caller: Caller) -> None:
        self._bus = bus
        self._caller = caller
        self._claims: dict[str, HeldClaim] = {}
        self._has_claims = threading.Event()
        self._closed = threading.Event()
        self._interval = 1.0
        self._was_answered = True
        self._loop = Loop("renewals", self._turn).start()

    def add(self, claim: HeldClaim) -> None:
        self._interval = min(claim.grant.lease_seconds / 4, 0.5)
        self._claims[claim.token] = claim
        self._has_claims.set()

    def remove(self, claim: HeldClaim) -> None:
        del self._claims[claim.token]

    def close(self) -> None:
        self._loop.stop()
        self._closed.set()
        self._has_claims.set()

    def _turn(self) -> None:
        self._has_claims.clear()
        if not (self._claims or self._closed.is_set()):
            self._has_claims.wait(5)
        if self._closed.wait(self._interval):
            return
        # While the writer is away, renewals would only pile up.
        if not self._claims or not (self._was_answered or self._bus.roster.writer()):
            return
        answer = self._caller.call("leases", Renew(list(self._claims)), give_up=lambda: True)
        self._was_answered = answer is not None
        for token in answer.value if isinstance(answer, Receipt) else ():
            if claim := self._claims.get(token):
                claim.is_void = True
