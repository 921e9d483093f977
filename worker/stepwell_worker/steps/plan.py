"""What a run does next. For every kind of run, that follows from what is recorded alone."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    DEFAULT_QUEUE,
    Complete,
    Fail,
    Failure,
    JournalEntry,
    Limit,
    Outcome,
    Suspend,
    Waits,
)
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.event_loop import LoopName
from stepwell_worker.steps.execution import Executor
from stepwell_worker.tools import results
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import ApprovalKind
from stepwell_worker.tools.registry import Registry


@dataclass(slots=True)
class Step:
    call: Callable[[Context], Any]
    """May give an awaitable."""
    tool_name: str | None = None
    arguments: Json = None
    queue: str = DEFAULT_QUEUE
    retries: int = 0
    timeout: float | None = None
    loop: LoopName = "tools"
    approval: ApprovalKind | None = None
    with_arguments: Callable[[Json], "Step"] | None = None
    """The same call, as a person has changed it."""
    check: Callable[[Context], object] | None = None
    """Raises if the arguments do not fit, so that nobody is asked about such a call."""
    step_id: str | None = None
    """For `ctx`, if that is not the ID of its place in the run."""
    limit: Limit | None = None


Upcoming: TypeAlias = Step | Suspend | Complete | Fail


class Plan(Protocol):
    def current(self) -> Upcoming:
        """The first step that is not settled."""

    def succeeded(self, value: Any) -> Outcome:
        """The step's outcome, less its files, given what it returned. Called on a thread."""

    def failed(self, error: Failure) -> Outcome | None:
        """Also called after `after`, if the writer refuses that outcome."""

    def after(self, outcome: Outcome) -> Upcoming:
        """What would follow if the current step ended so. The outcome lacks its files."""

    def advance(self, outcome: Outcome) -> None:
        """The current step is settled. The claim's cursor moves on after this."""

    def waits(self) -> Waits | None:
        """What the writer should look at before the upcoming step."""
        return None

    def after_wait(self, entry: JournalEntry) -> Upcoming:
        """What follows one of `waits`, which the writer has settled."""
        return self.current()

    def close(self) -> None:
        """The claim is over."""
        return


class Toolkit(Protocol):
    """What a worker can execute."""

    def tools_on(self, queue: str) -> list[str]:
        """Those whose steps a grant may begin: the ones with no limit."""

    def limits(self, queues: Collection[str]) -> list[Limit]:
        """One for each tool and model that executes on these queues, even if it limits nothing."""

    def is_guarded(self, path: str) -> bool:
        """Whether a tool's change to this file needs a person's approval."""

    def plan(self, claim: HeldClaim, executor: Executor) -> Plan: ...


def tool_step(registry: Registry, name: str, arguments: Json) -> Step:
    try:
        tool = registry.get(name)
    except StepwellError as error:
        return refused_step(name, arguments, error)
    return Step(
        lambda ctx: _call(tool.bind(ctx, arguments), tool.is_async, ctx),
        limit=tool.limit,
        tool_name=name,
        arguments=arguments,
        queue=tool.queue,
        retries=tool.retries,
        timeout=tool.timeout,
        approval=tool.approval,
        with_arguments=partial(tool_step, registry, name),
        check=partial(tool.bind, arguments=arguments) if tool.approval else None,
    )


def _call(bound: Callable[[], Any], is_async: bool, ctx: Context) -> Any:
    if (on_start := ctx._on_start) is None:
        return bound()

    async def on_the_loop() -> Any:
        on_start()
        return await bound()

    if is_async:
        return on_the_loop()
    on_start()
    return bound()


def refused_step(name: str, arguments: Json, error: StepwellError) -> Step:
    def refuse(_: Context) -> None:
        raise error

    return Step(refuse, name, arguments)


def tool_outcome(name: str | None, value: Any) -> Outcome:
    return Outcome(name, results.to_json(value))
