"""What a run does next. For every kind of run, that follows from what is recorded alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    DEFAULT_QUEUE,
    Begin,
    Complete,
    Fail,
    Failure,
    Outcome,
)
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.event_loop import LoopName
from stepwell_worker.tools import results
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.registry import Registry


@dataclass(frozen=True)
class Step:
    call: Callable[[Context], Any]
    """May give an awaitable."""
    tool_name: str | None = None
    arguments: Json = None
    queue: str = DEFAULT_QUEUE
    retries: int = 0
    timeout: float | None = None
    loop: LoopName = "tools"

    def begin(self) -> Begin:
        return Begin(self.tool_name, self.arguments)


class Plan(Protocol):
    def current(self) -> Step | Complete | Fail:
        """The first step that is not settled."""

    def succeeded(self, value: Any) -> Outcome:
        """The step's outcome, less its files, given what it returned. Called on a thread."""

    def failed(self, error: Failure) -> Outcome | None: ...

    def after(self, outcome: Outcome) -> Step | Complete | Fail:
        """What would follow if the current step ended so. Changes nothing."""

    def advance(self, outcome: Outcome) -> None:
        """The current step is settled. The claim's cursor moves on after this."""


class Toolkit(Protocol):
    """What a worker can execute."""

    def tools_on(self, queue: str) -> list[str]: ...

    def plan(self, claim: HeldClaim) -> Plan: ...


def tool_step(registry: Registry, name: str, arguments: Json) -> Step:
    try:
        tool = registry.get(name)
    except StepwellError as error:
        return refused_step(name, arguments, error)
    return Step(
        lambda ctx: tool.bind(ctx, arguments)(),
        tool_name=name,
        arguments=arguments,
        queue=tool.queue,
        retries=tool.retries,
        timeout=tool.timeout,
    )


def refused_step(name: str, arguments: Json, error: StepwellError) -> Step:
    def refuse(_: Context) -> None:
        raise error

    return Step(refuse, name, arguments)


def tool_outcome(name: str | None, value: Any) -> Outcome:
    return Outcome(name, results.to_json(value))
