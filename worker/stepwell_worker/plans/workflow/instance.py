"""One execution of a workflow's function, from its top. Only an answer moves it."""

import asyncio
import contextvars
import logging
import traceback
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from stepwell_store.protocol import clock, logs
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Complete, Fail, Failure, Wait
from stepwell_worker.plans.workflow.advice import advice_on
from stepwell_worker.plans.workflow.asks import Action, Ask, Asks, Key
from stepwell_worker.plans.workflow.awaits import Unawaited
from stepwell_worker.plans.workflow.loop import NO_IO, Loop
from stepwell_worker.process.log_context import step_fields
from stepwell_worker.steps import attempts, tracebacks
from stepwell_worker.steps.event_loop import users_line
from stepwell_worker.steps.fork_guard import ExitIfForked
from stepwell_worker.tools import results
from stepwell_worker.tools.registry import Registry

log = logging.getLogger("stepwell.step")

_CLOSING_TRIES = 8
_OUTPUT = results.RESULT._replace(title="The workflow's result")
_STUCK = (
    "The workflow awaits something that none of its steps or waits will end. Await only wf's "
    "methods, and tasks that do."
)
_STEP_ERROR = "__stepwell_error__"
_closing: contextvars.ContextVar["Instance"] = contextvars.ContextVar("stepwell_closing")


def running_instance() -> "Instance | None":
    """The one whose body is calling this, be it only to unwind. None inside a step."""
    loop = asyncio._get_running_loop()
    return cast("Instance", loop.timers) if isinstance(loop, Loop) else _closing.get(None)


def standing_for(failure: StepwellError, error: Exception) -> Exception:
    """`error`, marked so that the run fails with the step's `failure` if the body lets it out."""
    setattr(error, _STEP_ERROR, failure)
    return error


@dataclass(frozen=True)
class RunInfo:
    run_id: str
    thread_id: str | None
    metadata: JsonObject
    started_at: int
    tenant: str | None = None


class Instance:
    """`start`, `answer` and `close` run users' code, so no fiber may call them."""

    def __init__(self, run: RunInfo, registry: Registry) -> None:
        self.run = run
        self.registry = registry
        self.asks = Asks()
        self.unawaited = Unawaited()
        self.now = run.started_at
        self.agent_runs = 0
        self.unwinds_by_cancelling = False
        """For code whose task groups and async generators need a running loop to end."""
        self.ending: Complete | Fail | None = None
        self.has_timed_out = False
        """Whether a `TimeoutError` ended it."""
        self._loop = Loop(self, run.run_id)  # type: ignore[abstract]  # It serves no I/O.
        self._main: asyncio.Task[Any] | None = None
        self._is_closing = False

    def start(self, body: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        async def main() -> Any:
            step_fields.set({"run": self.run.run_id})
            return await body()

        self._main = self._loop.create_task(main(), context=contextvars.Context())
        self._run()

    def answer(self, ask: Ask, ending: JsonObject, at: int) -> None:
        self.now = max(self.now, at)
        self.asks.remove(ask, is_settled=True)
        ask.give(ending)
        self._run()

    @property
    def needs_closing(self) -> bool:
        return bool(self._loop.tasks)

    def abandon(self) -> None:
        """For any thread: the body gets no further turn."""
        self._loop.is_stopped = True

    def close(self) -> None:
        """Unwinds its tasks as Python unwinds a generator, which can start nothing."""
        self._is_closing = True
        if self.unwinds_by_cancelling:
            self._loop.cancel_all()
        self.abandon()
        unwinding = contextvars.Context()
        unwinding.run(_closing.set, self)
        for task in list(self._loop.tasks):
            coroutine: Any = task.get_coro()
            for _ in range(_CLOSING_TRIES):  # A `finally` may await, and has to be closed again.
                with suppress(Exception, BaseExceptionGroup, asyncio.CancelledError):
                    unwinding.copy().run(coroutine.close)
                    break
        self._loop.tasks.clear()
        self._is_closing = False

    def check_in_body(self) -> None:
        is_on_loop = asyncio._get_running_loop() is self._loop
        if self._is_closing:
            raise asyncio.CancelledError if is_on_loop else GeneratorExit
        if is_on_loop and not self._loop.is_stopped:
            return
        raise StepwellError(
            Code.WORKFLOW_OUTSIDE_BODY,
            "This run's workflow has ended here, so its `wf` can do nothing more."
            if self.ending or self._loop.is_stopped
            else "`wf` was used inside a step. Return from the step, and use it in the workflow.",
        )

    async def ask(self, key: Key, action: Action) -> JsonObject:
        """The step's or the wait's ending."""
        self.check_in_body()
        future: asyncio.Future[JsonObject] = asyncio.Future(loop=self._loop)
        ask = self.asks.add(key, action, future.set_result)
        try:
            return await future
        finally:
            if ask.is_open:
                self.asks.remove(ask)

    def seconds(self) -> float:
        return self.now / clock.SECOND

    def start_timer(self, seconds: float, fire: Callable[[], None]) -> Callable[[], None]:
        wait = Wait("sleep", "", 0, 0, min(seconds, 1e12))
        ask = self.asks.add((wait.name, ""), wait, lambda _: fire())
        return lambda: self.asks.remove(ask)

    def _run(self) -> None:
        with ExitIfForked():
            self._loop.run_until_idle()
        if self._main and self._main.done():
            self.ending = self._ending(self._main)
        elif self.asks.is_empty:
            self.ending = Fail(Failure(Code.WORKFLOW_FAILED, _STUCK))
        if self.unawaited.calls and (forgotten := self.unawaited.end_turn(bool(self.ending))):
            self.ending = _blaming(forgotten, self.ending)

    def _ending(self, main: asyncio.Task[Any]) -> Complete | Fail:
        try:
            value = main.result()
        except BaseException as error:
            return Fail(self._failure(error), traceback=_traceback(error))
        try:
            return Complete(results.to_json(value, _OUTPUT))
        except StepwellError as error:
            return Fail(Failure.of(error))

    def _failure(self, error: BaseException) -> Failure:
        errors = [getattr(each, _STEP_ERROR, each) for each in _leaves(error)]
        self.has_timed_out = any(isinstance(each, TimeoutError) for each in errors)
        if coded := [each for each in errors if isinstance(each, StepwellError)]:
            return Failure.of(coded[0])
        if not self._loop.is_stopped:
            log.warning(
                "workflow.raised", extra={"fields": {"run": self.run.run_id}}, exc_info=error
            )
        place = users_line(reversed(list(traceback.walk_tb(errors[0].__traceback__))))
        message = attempts.describe(errors[0]) + (f", in {place}" if place else "")
        if advice := NO_IO if _wraps_refused_io(errors[0]) else advice_on(errors[0], self.registry):
            message += f". {advice}"
        return Failure.of(StepwellError(Code.WORKFLOW_FAILED, message))


def _traceback(error: BaseException) -> str | None:
    with suppress(Exception):  # An odd exception must still fail only its run.
        if tracebacks.passes_users_code(error):
            return logs.clip(tracebacks.of_error(error), logs.ATTEMPT_BYTES)
    return None


def _leaves(error: BaseException) -> Iterable[BaseException]:
    return [error] if hasattr(error, _STEP_ERROR) else attempts.leaves(error)


def _wraps_refused_io(error: BaseException) -> bool:
    """A library may report the loop's refusal as a lost connection."""
    causes = [error]
    for each in causes:
        found = attempts.leaves(each.__cause__) if each.__cause__ else ()
        causes += [cause for cause in found if cause not in causes]
    return any(isinstance(each, StepwellError) and each.message == NO_IO for each in causes)


def _blaming(forgotten: str, ending: Complete | Fail | None) -> Fail:
    """A failure stands, since it may be what kept the body from the `await`."""
    if not isinstance(ending, Fail):
        return Fail(Failure.of(StepwellError(Code.WORKFLOW_FAILED, forgotten)))
    error = ending.error
    if error.message == forgotten:
        return ending
    message = f"{error.message.removesuffix('.')}. Before that, {forgotten}"
    return Fail(Failure.of(StepwellError(error.code, message)), traceback=ending.traceback)
