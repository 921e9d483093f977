"""One claim's worth of a run: execute a step, emit its write event, wait for the receipt."""

import copy
import logging
from collections.abc import Callable
from functools import partial

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Begin,
    Complete,
    Fail,
    Failure,
    HandBack,
    NextAction,
    Outcome,
    TryAgain,
    WriteEvent,
    step_id,
)
from stepwell_worker.process.log_context import step_fields
from stepwell_worker.steps import attempts
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.steps.execution import Abandoned, Executor
from stepwell_worker.steps.plan import Plan, Step
from stepwell_worker.tools.context import Context
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View

log = logging.getLogger("stepwell.worker")


class Session:
    """Takes a claimed run's steps in turn, until the run ends or has to be handed back."""

    def __init__(
        self,
        claim: HeldClaim,
        make_plan: Callable[[HeldClaim], Plan],
        view: View,
        executor: Executor,
    ) -> None:
        self._claim = claim
        self._make_plan = make_plan
        self._view = view
        self._executor = executor
        self._staging: Staging | None = None
        grant = self._grant = claim.grant
        self._number, self._attempt, self._failures = grant.step, grant.attempt, grant.failures

    def run(self) -> None:
        """Returns when the run has ended or been handed back. Raises `ClaimLost`."""
        try:
            self._plan = self._make_plan(self._claim)
            self._run()
        except StepwellError as error:  # The writer cannot read what the plan asked for.
            self._emit(None, Fail(Failure.of(error)))
        except Exception as error:
            # Left to lapse, the run would meet the same fault under every later claim.
            log.exception("run.unworkable", extra={"fields": {"run": self._grant.run_id}})
            message = (
                f"The worker could not go on with this run ({type(error).__name__}). See its log, "
                "check that all roles are of one release, then resume the run."
            )
            self._emit(None, Fail(Failure(Code.STEP_WORKER_LOST, message)))

    def _run(self) -> None:
        upcoming = self._plan.current()
        then = Begin() if self._grant.has_begun else self._then(upcoming)
        if not self._grant.has_begun and (refusal := self._emit(None, then)):
            self._emit(None, Fail(refusal))
            return
        step = upcoming if isinstance(then, Begin) else None
        while isinstance(step, Step):
            step = self._take(step)

    def interrupt(self) -> None:
        """Hand the run back from another thread, as this session's own is stuck in a tool.

        A void claim has nothing to hand back. That includes one whose last event has committed,
        which a renewal can find out before the receipt has reached this session.
        """
        try:
            if self._claim.is_void:
                raise ClaimLost
            self._emit(None, attempts.interrupted(self._step_id()))
        finally:
            self._claim.is_void = True
            if self._staging:  # Only now, or the tool's `step.ended` could be taken for a failure.
                self._staging.discard()

    def _step_id(self) -> str:
        return step_id(self._grant.run_id, self._number)

    def _take(self, step: Step) -> Step | None:
        """Make one attempt. Gives the next step, if it has begun under this claim."""
        staging = self._staging = Staging(self._view, self._grant.max_write_bytes)
        ending = self._execute(step, staging)
        if isinstance(ending, TryAgain):
            self._emit(None, ending)
            return None
        if isinstance(ending, Outcome):
            following = self._settle(ending)
            if not isinstance(following, Failure):
                staging.committed()
                return following
            ending = following  # The writer refused it, and that is now the step's error.
        outcome = self._plan.failed(ending)
        following = self._settle(outcome) if outcome else ending
        if isinstance(following, Failure):
            self._emit(None, Fail(following))
            return None
        return following

    def _execute(self, step: Step, staging: Staging) -> Outcome | Failure | TryAgain:
        claim, grant, is_over = self._claim, self._grant, False

        def is_cancelled() -> bool:
            return is_over or claim.is_void or claim.shutdown.grace_is_over()

        ctx = Context(
            artifacts=Artifacts(staging),
            run_id=grant.run_id,
            thread_id=grant.thread_id,
            step_id=self._step_id(),
            attempt=self._attempt,
            metadata=copy.deepcopy(grant.metadata) if grant.metadata else {},
            _is_cancelled=is_cancelled,
        )
        outside = step_fields.set({"run": ctx.run_id, "step": ctx.step_id, "attempt": ctx.attempt})
        try:
            value = self._executor.run(partial(step.call, ctx), step.timeout, is_cancelled)
            if is_cancelled():  # What it returns on being told to stop is no result.
                raise Abandoned(timed_out=False)
            return self._plan.succeeded(value, staging.seal())
        except BaseException as error:
            if claim.is_void:
                raise ClaimLost from None
            shutdown = claim.shutdown
            # The signal may have reached the tool's child a moment before this process acts on it.
            if attempts.is_from_a_signal(error) and shutdown.wait_for(shutdown.has_begun, 1):
                return attempts.interrupted(ctx.step_id)
            return attempts.classify_error(error, step, ctx, self._failures)
        finally:
            is_over = True
            step_fields.reset(outside)
            staging.discard()

    def _settle(self, outcome: Outcome) -> Step | Failure | None:
        upcoming = self._plan.after(outcome)
        then = self._then(upcoming)
        if refusal := self._emit(outcome, then):
            return refusal
        self._plan.advance(outcome)
        self._number, self._attempt, self._failures = self._number + 1, 1, 0
        return upcoming if isinstance(upcoming, Step) and isinstance(then, Begin) else None

    def _then(self, upcoming: Step | Complete | Fail) -> NextAction:
        if not isinstance(upcoming, Step):
            return upcoming
        if upcoming.queue != self._claim.queue or self._claim.shutdown.has_begun():
            return HandBack(upcoming.queue)
        return upcoming.begin()

    def _emit(self, outcome: Outcome | None, then: NextAction) -> Failure | None:
        event = WriteEvent(self._step_id(), self._attempt, self._claim.token, outcome, then)
        answer = self._claim.send("writes", event)
        return answer if isinstance(answer, Failure) else None
