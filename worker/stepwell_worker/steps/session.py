"""One claim's worth of a run: execute a step, emit its write event, wait for the receipt."""

import copy
import logging
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, TypeAlias

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.deltas import Attempt
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Begin,
    Complete,
    Fail,
    Failure,
    HandBack,
    JournalEntry,
    NextAction,
    Outcome,
    Progress,
    Suspend,
    TryAgain,
    Verdict,
    Waits,
    WriteEvent,
    step_id,
)
from stepwell_worker.bus.live_text import DeltaOutbox, LiveText
from stepwell_worker.process import tracing
from stepwell_worker.process.fibers import Flag, Interrupted
from stepwell_worker.process.log_context import step_fields
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.steps import approvals, attempts, log_capture, spans
from stepwell_worker.steps.budget import Budget
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.steps.execution import Executor, LoopBlocked, TimedOut
from stepwell_worker.steps.plan import Step, Toolkit, Upcoming
from stepwell_worker.tools.context import Context, step_context
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging

log = logging.getLogger("stepwell.worker")


@dataclass(frozen=True)
class Shared:
    """What the sessions of one process have in common."""

    executor: Executor
    budget: Budget
    shutdown: Shutdown
    grace_over: Flag
    deltas: DeltaOutbox


class Stop(Enum):
    """Why a session takes no further step."""

    RUN_ENDED = auto()
    HANDED_BACK = auto()


State: TypeAlias = Step | JournalEntry | Stop


class Session:
    """Takes a claimed run's steps in turn, until the run ends or has to be handed back.

    Its state is the `Step` that has begun, a wait that the writer has settled, or a `Stop`. Each
    write event leads to the next state. It runs on a fiber, and has the executor call all that may
    run users' code.
    """

    def __init__(self, claim: HeldClaim, toolkit: Toolkit, shared: Shared) -> None:
        self._claim = claim
        self._toolkit = toolkit
        self._view = claim.view()
        self._shared = shared
        self._grant, self._cursor = claim.grant, claim.cursor
        self._log: JsonObject | None = None
        """The last attempt's, until a write event that carries it is accepted."""

    def run(self) -> None:
        """Returns when the run has ended or been handed back. Raises `ClaimLost`."""
        try:
            self._plan = self._toolkit.plan(self._claim, self._shared.executor)
            with closing(self._plan):
                self._take_steps()
        except StepwellError as error:  # The plan cannot be made, or cannot read what it needs.
            self._fail(Failure.of(error))
        except Exception as error:
            # Left to lapse, the run would meet the same fault under every later claim.
            log.exception("run.unworkable", extra={"fields": {"run": self._grant.run_id}})
            message = (
                f"The worker could not go on with this run ({type(error).__name__}). See its log, "
                "check that all roles are of one release, then resume the run."
            )
            self._fail(Failure(Code.STEP_WORKER_LOST, message))

    def _take_steps(self) -> None:
        upcoming = self._plan.current()
        state = _state(upcoming, Begin()) if self._grant.has_begun else self._proceed(upcoming)
        while not isinstance(state, Stop):
            if isinstance(state, Step):
                state = self._attempt(state)
            else:
                state = self._proceed(self._plan.after_wait(state))

    def _step_id(self) -> str:
        return step_id(self._grant.run_id, self._cursor.step)

    def _proceed(self, upcoming: Upcoming) -> State:
        try:
            return self._move(None, upcoming)
        except _Refused as refused:
            return self._fail(refused.failure)

    def _attempt(self, step: Step) -> State:
        gate = approvals.Gate(step, self._verdict())
        if rejection := gate.rejection():
            return self._settle_error(rejection)
        staging = Staging(self._view, self._grant.max_write_bytes, self._grant.max_file_bytes)
        ending = self._execute(gate.step(), staging, gate.is_asking)
        if isinstance(ending, TryAgain):
            with suppress(_Refused):
                self._emit(None, ending)
            return Stop.HANDED_BACK
        if isinstance(ending, Failure):
            return self._settle_error(ending, gate)
        try:
            outcome = gate.outcome(ending)
            is_held = gate.holds(staging.paths(), self._toolkit.is_guarded)
            # A workflow's body may block, so it has its turn before any of the budget is taken.
            upcoming = None if is_held else self._plan.after(outcome)
            with self._shared.budget.reserve(staging.size, self._claim.void):
                outcome.writes = staging.changes()
                if upcoming is None:
                    self._emit(None, gate.hold(outcome))
                    return Stop.HANDED_BACK
                return self._move(outcome, upcoming, staging)
        except Interrupted:
            raise ClaimLost from None
        except _Refused as refused:  # That is now the step's error.
            return self._settle_error(refused.failure, gate)

    def _execute(
        self, step: Step, staging: Staging, only_checks: bool
    ) -> Outcome | Failure | TryAgain:
        claim, grant, shared, is_over = self._claim, self._grant, self._shared, False
        live = LiveText(grant.run_id, Attempt(self._cursor.step, self._cursor.attempt))

        def is_cancelled() -> bool:
            return is_over or claim.void.is_set or shared.shutdown.grace_is_over()

        def send_text(text: str) -> None:
            if not is_cancelled():
                shared.deltas.add(live, text)

        def finish(value: Any) -> Outcome:
            if is_cancelled():  # What it returns on being told to stop is no result.
                raise Interrupted(timed_out=False)
            if outage := claim.outage:  # It may lack a file, or have taken one for missing.
                raise outage
            staging.seal()
            return Outcome() if only_checks else self._plan.succeeded(value)

        has_rate = step.limit and step.limit.starts
        ctx = Context(
            artifacts=Artifacts(staging),
            run_id=grant.run_id,
            thread_id=grant.thread_id,
            step_id=step.step_id or self._step_id(),
            attempt=self._cursor.attempt,
            metadata=copy.deepcopy(grant.metadata) if grant.metadata else {},
            _is_cancelled=is_cancelled,
            _live_text=send_text,
            tenant=grant.tenant,
            _on_start=partial(claim.tell_start, self._cursor.step) if has_rate else None,
        )
        capture = log_capture.Capture()

        def execute() -> Outcome | Failure | TryAgain:
            nonlocal is_over
            try:
                call, give_up = partial(step.call, ctx), (claim.void, shared.grace_over)
                return shared.executor.run(call, finish, step.timeout, step.loop, *give_up)
            except BaseException as error:
                is_over = True
                if claim.void.is_set:
                    raise ClaimLost from None
                if outage := self._outage(error):
                    return attempts.after_outage(outage, ctx.attempt)
                return self._classify(error, step, ctx, capture)

        outside = step_fields.set({"run": ctx.run_id, "step": ctx.step_id, "attempt": ctx.attempt})
        other = step_context.set(ctx)
        uncaptured = log_capture.current.set(
            None if isinstance(step, attempts.ModelStep) else capture
        )
        try:
            tracer = None if only_checks else tracing.tracer()
            return spans.attempt(tracer, grant, step, ctx, execute) if tracer else execute()
        finally:
            is_over = True
            shared.deltas.finish(live)
            step_fields.reset(outside)
            step_context.reset(other)
            log_capture.current.reset(uncaptured)
            self._log = capture.close()
            staging.discard()

    def _outage(self, error: BaseException) -> StepwellError | None:
        """The object store's fault, if that is why the attempt raised or timed out."""
        claim = self._claim
        if claim.outage or not (isinstance(error, TimedOut) and claim.is_transferring):
            return claim.outage
        try:
            return self._shared.executor.run_in_thread(claim.silence, claim.void)
        except Interrupted:
            raise ClaimLost from None

    def _classify(
        self, error: BaseException, step: Step, ctx: Context, capture: log_capture.Capture
    ) -> Failure | TryAgain:
        shutdown = self._shared.shutdown

        def classify() -> Failure | TryAgain:
            # The signal may have reached the tool's child a moment before this process acts on it.
            may_be_stop = attempts.is_from_a_signal(error) and not shutdown.is_retired
            if may_be_stop and shutdown.wait_for(shutdown.has_begun, 1):
                return attempts.interrupted(ctx.step_id)
            with suppress(Exception):  # An odd exception must still fail only its step.
                capture.traceback = attempts.traceback_of(error, step)
            return attempts.classify_error(error, step, ctx, self._cursor.failures)

        if isinstance(error, Interrupted | LoopBlocked):
            return classify()
        try:  # An exception's text is users' code too.
            return self._shared.executor.run_in_thread(classify, self._claim.void)
        except Interrupted:
            raise ClaimLost from None

    def _move(
        self, outcome: Outcome | None, upcoming: Upcoming, staging: Staging | None = None
    ) -> State:
        """Commit an outcome and what follows. This is the one place where the cursor moves."""
        is_stopping = self._shared.shutdown.has_begun()  # Once: a `Suspend` must have its waits.
        then = self._next_action(upcoming, is_stopping, is_current=outcome is None)
        goes_on = isinstance(upcoming, Step | Suspend) and not is_stopping
        answer = self._emit(outcome, then, self._plan.waits() if goes_on else None)
        if outcome:
            self._plan.advance(outcome)
            self._cursor.advance()
        if staging:
            staging.committed()
        if isinstance(answer, Progress) and answer.is_handed_back:
            return Stop.HANDED_BACK
        if isinstance(answer, Progress) and answer.file_count is not None:
            self._view.forget(answer.file_count)
        if isinstance(answer, Progress) and answer.wait:
            self._cursor.advance()
            return answer.wait
        return _state(upcoming, then)

    def _settle_error(self, error: Failure, gate: approvals.Gate | None = None) -> State:
        if (outcome := self._plan.failed(error)) is None:
            return self._fail(error)
        outcome = gate.told(outcome) if gate else outcome
        try:
            return self._move(outcome, self._plan.after(outcome))
        except _Refused as refused:
            return self._fail(refused.failure)

    def _fail(self, error: Failure) -> Stop:
        with suppress(_Refused):
            self._emit(None, Fail(error))
        return Stop.RUN_ENDED

    def _next_action(self, upcoming: Upcoming, is_stopping: bool, is_current: bool) -> NextAction:
        if isinstance(upcoming, Complete | Fail):
            return upcoming
        if is_stopping:
            return HandBack(upcoming.queue)
        if isinstance(upcoming, Suspend):
            return upcoming
        if upcoming.queue != self._claim.queue:
            return HandBack(upcoming.queue)
        return approvals.Gate(upcoming, self._verdict() if is_current else None).begin()

    def _verdict(self) -> Verdict | None:
        return self._grant.verdict if self._cursor.step == self._grant.step else None

    def _emit(
        self, outcome: Outcome | None, then: NextAction, waits: Waits | None = None
    ) -> Answer:
        attempt, token = self._cursor.attempt, self._claim.token
        event = WriteEvent(self._step_id(), attempt, token, outcome, then, waits, self._log)
        answer = self._claim.send("writes", event)
        if isinstance(answer, Failure):
            raise _Refused(answer)
        self._log = None
        return answer


class _Refused(Exception):
    """The writer changed nothing, because the event broke a rule."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def _state(upcoming: Upcoming, then: NextAction) -> Step | Stop:
    if isinstance(upcoming, Complete | Fail):
        return Stop.RUN_ENDED
    return upcoming if isinstance(upcoming, Step) and isinstance(then, Begin) else Stop.HANDED_BACK
