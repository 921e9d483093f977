"""Runs whose next step is what a workflow's function asks for, once it has been replayed."""

from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Fail,
    Failure,
    Journal,
    JournalEntry,
    Mark,
    Outcome,
    ReadJournal,
    ReadResults,
    Results,
    Suspend,
    Waits,
    step_id,
)
from stepwell_worker.plans.workflow import watch
from stepwell_worker.plans.workflow.api import Workflow
from stepwell_worker.plans.workflow.asks import (
    Approve,
    Ask,
    CallFunction,
    CallTool,
    Key,
    WithResponse,
)
from stepwell_worker.plans.workflow.instance import Instance, RunInfo
from stepwell_worker.plans.workflow.replay import Replay
from stepwell_worker.plans.workflow.steps import step_of
from stepwell_worker.process.fibers import Interrupted
from stepwell_worker.steps.claim import ClaimLost, HeldClaim
from stepwell_worker.steps.execution import Executor
from stepwell_worker.steps.plan import Plan, Step, Upcoming
from stepwell_worker.tools import results, workflows
from stepwell_worker.tools.declaration import Tool
from stepwell_worker.tools.registry import Registry

_CALLS = CallTool, CallFunction, Approve
KEPT = 1000
"""Suspended workflows that a process keeps, so that they need not be replayed from the top."""


@dataclass(frozen=True)
class Running:
    declared: Tool
    replay: Replay
    started_at: int


class WorkflowPlan(Plan):
    """The function meets a step's outcome before that commits, since the write event also says what
    follows. If the outcome is then refused, the function is replayed from the top."""

    def __init__(
        self,
        claim: HeldClaim,
        registry: Registry,
        executor: Executor,
        kept: OrderedDict[str, Running],
    ) -> None:
        self._claim = claim
        self._run_id = claim.grant.run_id
        self._registry = registry
        self._executor = executor
        self._kept = kept
        self._running = kept.pop(self._run_id, None)
        self._watch = watch.Watch()
        self._ask: Ask | None = None
        """That of the current step. None if the step is being skipped."""
        self._is_ahead = False
        self._given: Key | None = None
        """The step whose outcome the function met last."""
        self._writer_has_waits = claim.grant.journal is not None
        """Whether the writer's list is the one that this function last gave it."""

    def current(self) -> Upcoming:
        return self._move(self._catch_up, self._claim.cursor.step)

    def succeeded(self, value: Any) -> Outcome:
        ask = self._ask
        if ask and type(value) is WithResponse:
            result = results.to_json(value.result)
            return Outcome(ask.key[0], result, response=value.response, mark=self._mark())
        if ask and isinstance(ask.action, _CALLS):
            return Outcome(ask.key[0], results.to_json(value), mark=self._mark())
        assert isinstance(value, Outcome)
        return replace(value, mark=self._mark())

    def failed(self, error: Failure) -> Outcome | None:
        if self._is_ahead:
            self._drop()
            self._is_ahead = self._writer_has_waits = False
            self.current()
            if not self._ask or self._ask.key != self._given:
                return None
        ask = self._ask
        is_call = ask and isinstance(ask.action, _CALLS)
        if ask is None:
            return None
        return Outcome(ask.key[0] if is_call else None, error=error, mark=self._mark())

    def after(self, outcome: Outcome) -> Upcoming:
        mark, ask, number = outcome.mark, self._ask, self._claim.cursor.step
        assert mark
        entry = JournalEntry(number, mark.name, mark.arguments, 0, mark.at, outcome.ending())
        self._is_ahead, self._given = True, ask.key if ask else None
        upcoming = self._move(partial(self._replay.give, self, ask, entry), number + 1)
        # An error that comes straight out leaves its step open, so there is nothing to reopen.
        return replace(upcoming, reopens=False) if isinstance(upcoming, Fail) else upcoming

    def advance(self, outcome: Outcome) -> None:
        self._is_ahead = False

    def waits(self) -> Waits | None:
        is_whole, self._writer_has_waits = not self._writer_has_waits, True
        asks = self._replay.instance.asks
        return asks.take_changes(is_whole, self._ask.order if self._ask else None)

    def after_wait(self, entry: JournalEntry) -> Upcoming:
        ask = self._replay.instance.asks.find((entry.name or "", entry.arguments), entry.ordinal)
        return self._move(partial(self._replay.give, self, ask, entry), entry.number + 1)

    def close(self) -> None:
        running = self._running
        # The reads of a void claim may have come from both sides of a restore.
        is_unsure = self._is_ahead or self._claim.void.is_set
        if running and not (is_unsure or running.replay.instance.ending):
            self._kept[self._run_id] = running
            self._running = self._kept.popitem(last=False)[1] if len(self._kept) > KEPT else None
        self._drop()

    # For the replay, on a thread.

    def journal(self, first: int, with_request: bool = False) -> Journal:
        return self._claim.ask(ReadJournal(self._run_id, first, with_request), Journal)

    def endings(self, step: int) -> list[JsonObject]:
        endings: list[JsonObject] = []
        after: int | None = 0
        while after is not None:
            page = self._claim.ask(ReadResults(self._run_id, step, after), Results)
            endings, after = endings + page.endings, page.next_after
        return endings

    def in_body(self, turn: Callable[[], None]) -> None:
        if (running := self._running) and (enter_project := running.declared.enter_project):
            enter_project()
        self._watch.in_body(turn)

    def _catch_up(self) -> None:
        page = None
        if self._running:
            last, at = self._replay.last, self._replay.last_at
            page = self.journal(max(last, 1))
            # A restore may have undone what the function has met, even the run's start.
            found = [(each.number, each.at) for each in page.entries[:1]]
            if page.started_at != self._running.started_at or (last and found != [(last, at)]):
                self.in_body(self._replay.instance.close)
                page = None
        page = page or self._start()
        self._replay.catch_up(self, page, self._claim.cursor.step)

    def _start(self) -> Journal:
        grant, self._running = self._claim.grant, None
        page = grant.journal if self._claim.cursor.step == 1 else None
        page = page or self.journal(1, with_request=True)
        name, request = grant.workflow or "", page.request or {}
        declared = (self._registry.target if "target" in request else self._registry.workflow)(name)
        run = RunInfo(
            self._run_id, grant.thread_id, grant.metadata or {}, page.started_at, grant.tenant
        )
        instance = Instance(run, self._registry)
        self._running = Running(declared, Replay(instance), page.started_at)
        body = partial(_body, declared, Workflow(instance), request.get("arguments") or {})
        self.in_body(partial(instance.start, body))
        return page

    # On the fiber.

    @property
    def _replay(self) -> Replay:
        assert self._running
        return self._running.replay

    def _move(self, turn: Callable[[], None], number: int) -> Upcoming:
        """Let the function go on, and say what it wants as the step `number`."""
        self._ask = None
        try:
            self._executor.run_watched(turn, self._watch.may_go_on, self._claim.void)
        except BaseException as error:
            if self._running:
                self._replay.instance.abandon()
            self._watch.stop()
            if not isinstance(error, Interrupted):
                self._drop()
                raise
            self._running = None
            if not error.timed_out:
                raise ClaimLost from None
            return Fail(_blocked(self._watch.place))
        return self._upcoming(number)

    def _upcoming(self, number: int) -> Upcoming:
        assert self._running
        replay, own_queue = self._running.replay, self._running.declared.queue
        here = self._claim.queue
        asks, ending = replay.instance.asks, replay.instance.ending
        if isinstance(ending, Fail):
            return replace(ending, reopens=replay.last_was_failed_wait)
        if ending:
            return ending
        if number > limits.WORKFLOW_STEPS:
            message = f"A run may have {limits.WORKFLOW_STEPS:,} steps. Give parts to children."
            return Fail(Failure(Code.WORKFLOW_TOO_LARGE, message))
        ask = asks.find(replay.in_flight) if replay.in_flight else asks.next_step()
        if ask is None:
            return Step(lambda _: Outcome(), queue=here) if replay.in_flight else Suspend(own_queue)
        if replay.has_history and (divergence := replay.divergence(ask)):
            return Fail(divergence)
        self._ask, step = ask, step_of(ask, number, self._registry, own_queue, here)
        first = replay.has_history and replay.first_number(ask)
        return replace(step, step_id=step_id(self._run_id, first)) if first else step

    def _mark(self) -> Mark:
        ask, replay = self._ask, self._replay
        key = ask.key if ask else replay.in_flight
        assert key
        return Mark(key[0], key[1], max(clock.now(), replay.instance.now), ask is None)

    def _drop(self) -> None:
        running, self._running = self._running, None
        if running is None:
            return
        instance, guard = running.replay.instance, watch.Watch()
        instance.abandon()
        if instance.needs_closing:
            with suppress(Interrupted, watch.Stopped, SystemExit, KeyboardInterrupt):
                self._executor.run_watched(partial(guard.in_body, instance.close), guard.may_go_on)
            instance.abandon()
            guard.stop()


def _body(declared: Tool, wf: Workflow, arguments: JsonObject) -> Coroutine[Any, Any, Any]:
    if declared.is_workflow:
        return workflows.start(declared, wf, arguments)
    return wf._ask(declared.name, arguments, CallTool(arguments))


def _blocked(place: str | None) -> Failure:
    message = (
        f"The workflow went {watch.BODY_SECONDS} s without awaiting a step, in "
        f"{place or 'its body'}. Move that work into a tool or a wf.step, then resume the run."
    )
    return Failure.of(StepwellError(Code.WORKFLOW_FAILED, message))
