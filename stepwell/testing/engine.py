"""The real writer and sessions, joined by plain calls, on a store in memory."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar, cast

from stepwell.testing.stand_ins import AGENT, Toolkit
from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.apply.uploads import Hashed
from stepwell_store.db import database
from stepwell_store.db.database import Connection
from stepwell_store.files.streams import Cutter
from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Body,
    Claim,
    Command,
    Failure,
    Grant,
    Piece,
    Query,
    Request,
)
from stepwell_store.read import backlog, queries, runs
from stepwell_worker.bus.caller import Caller
from stepwell_worker.bus.live_text import DeltaOutbox
from stepwell_worker.plans.workflow import watch
from stepwell_worker.plans.workflow.instance import Instance
from stepwell_worker.process.fibers import Flag, Interrupted
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps.budget import Budget
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.execution import Executor
from stepwell_worker.steps.session import Session, Shared

T = TypeVar("T")
P = ParamSpec("P")

_LONGEST_SKIP_SECONDS = clock.span(float("inf")) / clock.SECOND


class Engine:
    """Executes one run at a time, while its caller waits. Its time passes when it is told to."""

    def __init__(self, toolkit: Toolkit) -> None:
        self.toolkit = toolkit
        self.skipped = 0.0
        self.run_ids: dict[str, None] = {}
        """Those that have started."""
        self._db = database.open_in_memory()
        self._applier = Applier(self._db, Policy(60, limits.WRITE_BYTES))
        self._lock = threading.RLock()  # Tools read their files from threads of their own.

    def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **keywords: P.kwargs
    ) -> T:
        with self._lock:
            return query(self._db, *args, **keywords)

    def command(self, command: Command) -> None:
        if isinstance(answer := self.call("writes", command), Failure):
            raise answer.to_error()

    def upload(self, data: bytes) -> str:
        """Gives its ID."""
        piece = Cutter().cut(data, True, 0)
        if isinstance(answer := self.call("uploads", piece), Failure):
            raise answer.to_error()
        return piece.upload_id

    def call(self, _inbox: str, body: Body, *_give_up: Flag) -> Answer | None:
        """As a `Caller` does."""
        with self._lock:
            if isinstance(body, Piece):
                return self._applier.add_pieces([Hashed.of(body)])[0]
            if not isinstance(body, Query):
                request = Request(uuid.uuid4().hex, "", body, clock.now() + 60 * clock.SECOND)
                return self._applier.apply([request]).answers[0]
            try:
                return queries.answer(self._db, body)
            except StepwellError as error:
                return Failure.of(error)

    def seconds_until_due(self) -> float | None:
        """None if no wait ends by itself."""
        seconds = self._applier.seconds_until_due()
        return seconds if seconds <= _LONGEST_SKIP_SECONDS else None

    def skip(self, seconds: float) -> None:
        with self._lock:
            self.skipped += seconds
            self._applier.skip(seconds)
            self._applier.apply([])

    @contextmanager
    def working(self) -> Iterator[Executor]:
        """No thread and no suspended workflow outlasts this, so a test has nothing to close."""
        with closing(Executor()) as executor:
            try:
                yield executor
            finally:
                while self.toolkit.suspended:
                    unwind(executor, self.toolkit.suspended.popitem()[1].replay.instance)

    def work(self, executor: Executor) -> bool:
        """Take a ready run as far as it goes. False if there is none."""
        if not (fronts := self.read(backlog.fronts)):
            return False
        front = min(fronts, key=lambda each: each.ready_at)
        request = self.read(runs.request, front.run_id)
        if "message" in request and AGENT not in self.toolkit.registry.results:
            raise AssertionError(
                f"The workflow asks a model {request['message']!r}, and no answer was supplied. "
                f"Give start() results={{{AGENT!r}: …}}."
            )
        token = uuid.uuid4().hex
        grant = self.call("writes", Claim(token, front.queue))
        assert isinstance(grant, Grant)
        self.run_ids[grant.run_id] = None
        claim = HeldClaim(token, front.queue, grant, cast("Caller", self))
        shared = Shared(executor, Budget(), Shutdown(0), Flag(), DeltaOutbox(lambda: None))
        Session(claim, self.toolkit, shared).run()
        return True


def unwind(executor: Executor, instance: Instance) -> None:
    guard = watch.Watch()
    with suppress(Interrupted):
        executor.run_watched(partial(guard.in_body, instance.close), guard.may_go_on)
    instance.abandon()
    guard.stop()
