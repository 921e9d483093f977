"""A worker's hold on one run, and the renewals that keep it."""

import threading
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

from stepwell_store.objects.bucket import Bucket, Unavailable
from stepwell_store.protocol.bus import CallersBus, InboxName
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.messages import (
    Answer,
    Body,
    Failure,
    Fenced,
    Files,
    Grant,
    Piece,
    Query,
    Receipt,
    Renew,
    Started,
)
from stepwell_worker.bus.caller import Caller
from stepwell_worker.process.fibers import Flag
from stepwell_worker.process.loops import Loop
from stepwell_worker.steps.courier import Courier, Outages
from stepwell_worker.workspace.view import View

Wanted = TypeVar("Wanted")

_RENEWALS_AWAITED = 8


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

    def __init__(
        self, token: str, queue: str, grant: Grant, caller: Caller, bucket: Bucket | None = None
    ) -> None:
        self.token = token
        self.queue = queue
        self.grant = grant
        self.cursor = Cursor(grant.step, grant.attempt, grant.failures)
        self.void = Flag()
        self._bucket = bucket
        self._outages: Outages = {}
        self._caller = caller

    def send(self, inbox: InboxName, body: Body) -> Answer:
        answer = None if self.void.is_set else self._caller.call(inbox, body, self.void)
        if answer is None or isinstance(answer, Fenced):
            self.void.set()
            raise ClaimLost
        return answer

    def ask(self, query: Query, wanted: type[Wanted]) -> Wanted:
        answer = self.send("queries", query)
        if isinstance(answer, Failure):
            raise answer.to_error()
        assert isinstance(answer, wanted)
        return answer

    def tell_start(self, step: int) -> None:
        """It does not wait, and a repeat changes nothing."""
        self._caller.start("writes", Started(self.token, step), lambda answer: None)

    @property
    def outage(self) -> Unavailable | None:
        """What a transfer has given up on, or is waiting out. The tool may have hidden it."""
        return next(filter(None, self._outages.copy().values()), None)

    @property
    def is_transferring(self) -> bool:
        return bool(self._outages)

    def silence(self) -> Unavailable | None:
        """An error if the object store does not answer. This may take a second."""
        if self._bucket and not self._bucket.answers():
            return Unavailable(f"at {self._bucket.url} did not answer in time")
        return None

    def courier(self) -> Courier:
        return Courier(self._bucket, partial(self.ask, wanted=Files), self._upload, self._outages)

    def view(self) -> View:
        """The run's files, as the grant has them."""
        grant, ask = self.grant, partial(self.ask, wanted=Files)
        return View(grant.run_id, grant.file_count, grant.entries, ask, self.courier())

    def _upload(self, piece: Piece) -> Json:
        if isinstance(answer := self.send("uploads", replace(piece, claim=self.token)), Failure):
            raise answer.to_error()
        assert isinstance(answer, Receipt)
        return answer.value


class Supervisor(Protocol):
    """One that keeps this process's claims alive while a tool holds the interpreter's lock."""

    @property
    def holder(self) -> str:
        """What the claims' tokens must start with."""

    def expect_word(self, seconds: float | None) -> None:
        """This will be called again in so many seconds. None says that no claim is held."""


class Renewer:
    """Renews all the claims of a process together, and voids those that the writer has."""

    def __init__(self, bus: CallersBus, caller: Caller, supervisor: Supervisor | None) -> None:
        self._bus = bus
        self._caller = caller
        self._supervisor = supervisor
        self._claims: dict[str, HeldClaim] = {}
        self._lock = threading.Lock()
        self._is_busy = threading.Event()
        self._closed = threading.Event()
        self._interval = 1.0
        self._recent: deque[str] = deque()
        self._was_answered = True
        self._loop = Loop("renewals", self._turn).start()

    def add(self, claim: HeldClaim) -> None:
        with self._lock:
            self._claims[claim.token] = claim
            self._interval = min(claim.grant.lease_seconds / 4, 0.5)
            if not self._is_busy.is_set():
                self._is_busy.set()
                self._tell_supervisor()

    def remove(self, claim: HeldClaim) -> None:
        del self._claims[claim.token]

    def close(self) -> None:
        """Gives up the claims that are left."""
        self._loop.stop()
        with self._lock:
            self._closed.set()
            self._is_busy.set()
        for claim in self._claims.copy().values():
            claim.void.set()

    def _turn(self) -> None:
        self._is_busy.wait()
        if self._closed.wait(self._interval):
            return
        with self._lock:
            if not (tokens := list(self._claims)) and not self._closed.is_set():
                self._is_busy.clear()
            self._tell_supervisor()
        # While the writer is away, renewals would only pile up.
        if tokens and (self._was_answered or self._bus.roster.writer()):
            self._was_answered = False
            self._recent.append(
                self._caller.start("leases", Renew(tokens), self._hear, resend=False)
            )
            if len(self._recent) > _RENEWALS_AWAITED:
                self._caller.cancel(self._recent.popleft())

    def _tell_supervisor(self) -> None:
        if self._supervisor:
            self._supervisor.expect_word(self._interval if self._claims else None)

    def _hear(self, answer: Answer) -> None:
        self._was_answered = True
        for token in answer.value if isinstance(answer, Receipt) else ():
            if claim := self._claims.get(token):
                claim.void.set()
