"""What a tool is told about the step that it runs in."""

from collections.abc import Callable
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

    @property
    def cancelled(self) -> bool:
        """True once nothing that this attempt does can commit. A long tool should then return."""
        return self._is_cancelled()
