"""The body of the `stepwell.run_steps` task: claim runs, and execute each as far as it goes."""

import logging
import os
import time
from collections.abc import Collection

from stepwell_store.objects.bucket import Bucket
from stepwell_store.protocol.bus import CallersBus
from stepwell_store.protocol.messages import Claim, Grant, Limits
from stepwell_worker.bus.caller import Caller
from stepwell_worker.process import tracing
from stepwell_worker.process.fibers import Flag
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps import log_capture
from stepwell_worker.steps.budget import Budget
from stepwell_worker.steps.claim import ClaimLost, HeldClaim, Renewer, Supervisor
from stepwell_worker.steps.execution import Executor
from stepwell_worker.steps.plan import Toolkit
from stepwell_worker.steps.session import Session, Shared

log = logging.getLogger("stepwell.worker")

_TASK_SECONDS = 2
"""How long a task goes on taking runs. A task costs as much as several steps, but only its end
gives the slot to the worker's other queues."""


class Runner:
    """One for each process. Its tasks are fibers, any number of them at once."""

    def __init__(
        self,
        bus: CallersBus,
        toolkit: Toolkit,
        shutdown: Shutdown,
        supervisor: Supervisor | None,
        bucket: Bucket | None,
    ) -> None:
        self._toolkit = toolkit
        self._bucket = bucket
        self._shutdown = shutdown
        self._holder = supervisor.holder if supervisor else ""
        self._caller = Caller(bus)
        self._renewer = Renewer(bus, self._caller, supervisor)
        self._shared = Shared(Executor(), Budget(), shutdown, Flag(), self._caller.deltas)
        self._closed = Flag()
        self._active = 0
        log_capture.install()

    def tell_limits(self, queues: Collection[str]) -> None:
        self._caller.start("writes", Limits(self._toolkit.limits(queues)), lambda answer: None)

    def run(self, queue: str) -> None:
        self._active += 1
        try:
            end, is_dispatched = time.monotonic() + _TASK_SECONDS, True
            while not self._shutdown.has_begun() and self._claim(queue, is_dispatched):
                if time.monotonic() >= end:
                    break
                is_dispatched = False
        finally:
            self._active -= 1
            if not self._active and self._shutdown.has_begun():
                self._shutdown.notify()

    def close(self) -> None:
        """After the shutdown has begun: wait until every claim is handed back or given up."""
        shutdown = self._shutdown
        shutdown.wait_for(lambda: not self._active or shutdown.grace_is_over())
        self._shared.grace_over.set()
        shutdown.wait_for(lambda: not self._active or shutdown.is_over())
        self._closed.set()
        self._renewer.close()
        self._caller.close()
        self._shared.executor.close()
        tracing.flush()

    def _claim(self, queue: str, is_dispatched: bool) -> bool:
        """Work on the queue's next run, if it has one."""
        token = self._holder + os.urandom(12).hex()
        claim = Claim(token, queue, self._toolkit.tools_on(queue), is_dispatched)
        grant = self._caller.call("writes", claim, self._closed)
        if isinstance(grant, Grant):
            self._hold(HeldClaim(token, queue, grant, self._caller, self._bucket))
        return isinstance(grant, Grant)

    def _hold(self, claim: HeldClaim) -> None:
        grant = claim.grant
        self._renewer.add(claim)
        try:
            Session(claim, self._toolkit, self._shared).run()
        except ClaimLost:
            log.info("claim.void", extra={"fields": {"run": grant.run_id}})
        finally:
            self._renewer.remove(claim)
