"""The body of the `stepwell.run_steps` task: claim runs, and execute each as far as it goes."""

import logging
import os
import threading
import time

from stepwell_store.protocol.bus import Bus
from stepwell_store.protocol.messages import Claim, Files, Grant
from stepwell_worker.bus.caller import Caller
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps.claim import ClaimLost, HeldClaim, Renewer
from stepwell_worker.steps.execution import Abandoned, Executor
from stepwell_worker.steps.plan import Toolkit
from stepwell_worker.steps.session import Session
from stepwell_worker.workspace.view import View

log = logging.getLogger("stepwell.worker")

_TASK_SECONDS = 2
"""How long a task goes on taking runs. A task costs as much as several steps, but only its end
gives the slot to the worker's other queues."""


class Runner:
    """One for each process. Any number of threads may run at once."""

    def __init__(self, bus: Bus, toolkit: Toolkit, shutdown: Shutdown) -> None:
        self._toolkit = toolkit
        self._shutdown = shutdown
        self._caller = Caller(bus)
        self._renewer = Renewer(bus, self._caller)
        self._executor = Executor()
        self._finished = threading.Condition()
        self._active = 0

    def run(self, queue: str) -> None:
        with self._finished:
            if self._shutdown.has_begun():
                return
            self._active += 1
        try:
            end, is_dispatched = time.monotonic() + _TASK_SECONDS, True
            while self._claim(queue, is_dispatched) and time.monotonic() < end:
                if self._shutdown.has_begun():
                    break
                is_dispatched = False
        finally:
            with self._finished:
                self._active -= 1
                self._finished.notify_all()

    def close(self) -> None:
        """After the shutdown has begun: wait until every claim is handed back or given up."""
        with self._finished:
            while self._active and not self._shutdown.is_over():
                self._finished.wait(0.1)
        self._renewer.close()
        self._executor.close()

    def _claim(self, queue: str, is_dispatched: bool) -> bool:
        """Work on the queue's next run, if it has one."""
        claim = Claim(os.urandom(12).hex(), queue, self._toolkit.tools_on(queue), is_dispatched)
        grant = self._caller.call("writes", claim, self._shutdown.is_over)
        if isinstance(grant, Grant):
            self._hold(HeldClaim(claim.token, queue, grant, self._caller, self._shutdown))
        return isinstance(grant, Grant)

    def _hold(self, claim: HeldClaim) -> None:
        grant = claim.grant
        self._renewer.add(claim)
        try:
            view = View(
                grant.run_id, grant.file_count, grant.entries, lambda q: claim.ask(q, Files)
            )
            session = Session(claim, self._toolkit.plan, view, self._executor)
            try:
                # One hand-over for the whole claim frees this slot from a tool that never returns.
                self._executor.run_in_thread(
                    session.run, lambda: claim.is_void or self._shutdown.grace_is_over()
                )
            except Abandoned:
                session.interrupt()
        except ClaimLost:
            log.info("claim.void", extra={"fields": {"run": grant.run_id}})
        finally:
            self._renewer.remove(claim)
