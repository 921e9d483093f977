"""What a tool is told about the step that it runs in."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from stepwell_worker.workspace.artifacts import Artifacts


@dataclass(frozen=True)
class Context:
    """A tool's `ctx`: its workspace, and which attempt at which step this is."""

    artifacts: Artifacts
    run_id: str
    thread_id: str | None
    step_id: str
    """The same on every attempt, so it serves as an idempotency key for outside calls."""
    attempt: int
    metadata: dict[str, Any]
    _is_cancelled: Callable[[], bool] = field(repr=False)
    tenant: str | None = field(default=None, kw_only=True)
    """That of the run, if it has one."""
    _on_start: Callable[[], None] | None = field(default=None, repr=False, kw_only=True)
    """For a step that has a rate to call, on any thread, as what the rate limits happens."""
    _live_text: Callable[[str], None] = field(default=lambda text: None, repr=False)
    """Sends more of a model's reply to the run's readers. It never blocks, on any thread."""

    @property
    def cancelled(self) -> bool:
        """True once nothing that this attempt does can commit. A long tool should then return."""
        return self._is_cancelled()


step_context: ContextVar[Context] = ContextVar("step_context")


def current_context() -> Context:
    """The `Context` of the step that is calling this."""
    if (ctx := step_context.get(None)) is None:
        raise RuntimeError(
            "stepwell.current_context() works only inside a step: a tool, a `wf.step` or a durable "
            "agent's tool. For a thread of your own, pass it the context."
        )
    return ctx
