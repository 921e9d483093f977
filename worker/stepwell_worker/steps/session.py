"""One claim's worth of a run: execute a step, emit its write event, wait for the receipt."""

import copy
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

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
from stepwell_worker.process.fibers import Flag, Interrupted
from stepwell_worker.process.log_context import step_fields
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps import attempts
from stepwell_worker.steps.budget import Budget
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.steps.execution import Executor, LoopBlocked
from stepwell_worker.steps.plan import Plan, Step
from stepwell_worker.tools.context import Context
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View

log = logging.getLogger("stepwell.worker")


@dataclass(frozen=True)
class Shared:
    """What the sessions of one process have in common."""

    executor: Executor
    budget: Budget
    shutdown: Shutdown
    grace_over: Flag


class Stop(Enum):
    """Why a session takes no further step."""

    RUN_ENDED = auto()
    HANDED_BACK = auto()


class Session:
    """Takes a claimed run's steps in turn, until the run ends or has to be handed back.

    Its state is the `Step` that has begun, or a `Stop`. Each write event leads to the next state.
    It runs on a fiber, and has the executor call all that may run users' code.
    """

    def __init__(
        self,
        claim: HeldClaim,
        make_plan: Callable[[HeldClaim], Plan],
        view: View,
        shared: Shared,
    ) -> None:
        self._claim = claim
        self._make_plan = make_plan
        self._view = view
        self._shared = shared
        self._grant, self._cursor = claim.grant, claim.cursor

    def run(self) -> None:
        """Returns when the run has ended or been handed back. Raises `ClaimLost`."""
        try:
            self._plan = self._make_plan(self._claim)
            state = self._begin()
            while isinstance(state, Step):
                state = self._attempt(state)
        except StepwellError as error:  # The writer cannot read what the plan asked for.
            self._fail(Failure.of(error))
        except Exception as error:
            # Left to lapse, the run would meet the same fault under every later claim.
            log.exception("run.unworkable", extra={"fields": {"run": self._grant.run_id}})
            message = (
                f"The worker could not go on with this run ({type(error).__name__}). See its log, "
                "check that all roles are of one release, then resume the run."
            )
            self._fail(Failure(Code.STEP_WORKER_LOST, message))

    def _step_id(self) -> str:
        return step_id(self._grant.run_id, self._cursor.step)

    def _begin(self) -> Step | Stop:
        upcoming = self._plan.current()
        if self._grant.has_begun:
            return _state(upcoming, Begin())
        try:
            self._emit(None, then := self._next_action(upcoming))
        except _Refused as refused:
            return self._fail(refused.failure)
        return _state(upcoming, then)

    def _attempt(self, step: Step) -> Step | Stop:
        staging = Staging(self._view, self._grant.max_write_bytes)
        ending = self._execute(step, staging)
        if isinstance(ending, TryAgain):
            with suppress(_Refused):
                self._emit(None, ending)
            return Stop.HANDED_BACK
        if isinstance(ending, Failure):
            return self._settle_error(ending)
        try:
            with self._shared.budget.reserve(staging.size, self._claim.void):
                state = self._settle(replace(ending, writes=staging.changes()))
        except Interrupted:
            raise ClaimLost from None
        except _Refused as refused:  # That is now the step's error.
            return self._settle_error(refused.failure)
        staging.committed()
        return state

    def _execute(self, step: Step, staging: Staging) -> Outcome | Failure | TryAgain:
        claim, grant, shared, is_over = self._claim, self._grant, self._shared, False

        def is_cancelled() -> bool:
            return is_over or claim.void.is_set or shared.shutdown.grace_is_over()

        def finish(value: Any) -> Outcome:
            if is_cancelled():  # What it returns on being told to stop is no result.
                raise Interrupted(timed_out=False)
            staging.seal()
            return self._plan.succeeded(value)

        ctx = Context(
            artifacts=Artifacts(staging),
            run_id=grant.run_id,
            thread_id=grant.thread_id,
            step_id=self._step_id(),
            attempt=self._cursor.attempt,
            metadata=copy.deepcopy(grant.metadata) if grant.metadata else {},
            _is_cancelled=is_cancelled,
        )
        outside = step_fields.set({"run": ctx.run_id, "step": ctx.step_id, "attempt": ctx.attempt})
        try:
            call, give_up = partial(step.call, ctx), (claim.void, shared.grace_over)
            return shared.executor.run(call, finish, step.timeout, step.loop, *give_up)
        except BaseException as error:
            is_over = True
            if claim.void.is_set:
                raise ClaimLost from None
            return self._classify(error, step, ctx)
        finally:
            is_over = True
            step_fields.reset(outside)
            staging.discard()

    def _classify(self, error: BaseException, step: Step, ctx: Context) -> Failure | TryAgain:
        shutdown = self._shared.shutdown

        def classify() -> Failure | TryAgain:
            # The signal may have reached the tool's child a moment before this process acts on it.
            if attempts.is_from_a_signal(error) and shutdown.wait_for(shutdown.has_begun, 1):
                return attempts.interrupted(ctx.step_id)
            return attempts.classify_error(error, step, ctx, self._cursor.failures)

        if isinstance(error, Interrupted | LoopBlocked):
            return classify()
        try:  # An exception's text is users' code too.
            return self._shared.executor.run_in_thread(classify, self._claim.void)
        except Interrupted:
            raise ClaimLost from None

    def _settle(self, outcome: Outcome) -> Step | Stop:
        """Commit the current step's outcome. This is the one place where the cursor moves."""
        upcoming = self._plan.after(outcome)
        self._emit(outcome, then := self._next_action(upcoming))
        self._plan.advance(outcome)
        self._cursor.advance()
        return _state(upcoming, then)

    def _settle_error(self, error: Failure) -> Step | Stop:
        outcome = self._plan.failed(error)
        try:
            return self._settle(outcome) if outcome else self._fail(error)
        except _Refused as refused:
            return self._fail(refused.failure)

    def _fail(self, error: Failure) -> Stop:
        with suppress(_Refused):
            self._emit(None, Fail(error))
        return Stop.RUN_ENDED

    def _next_action(self, upcoming: Step | Complete | Fail) -> NextAction:
        if not isinstance(upcoming, Step):
            return upcoming
        if upcoming.queue != self._claim.queue or self._shared.shutdown.has_begun():
            return HandBack(upcoming.queue)
        return upcoming.begin()

    def _emit(self, outcome: Outcome | None, then: NextAction) -> None:
        event = WriteEvent(self._step_id(), self._cursor.attempt, self._claim.token, outcome, then)
        answer = self._claim.send("writes", event)
        if isinstance(answer, Failure):
            raise _Refused(answer)


class _Refused(Exception):
    """The writer changed nothing, because the event broke a rule."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _state(upcoming: Step | Complete | Fail, then: NextAction) -> Step | Stop:
    if not isinstance(upcoming, Step):
        return Stop.RUN_ENDED
    return upcoming if isinstance(then, Begin) else Stop.HANDED_BACK
