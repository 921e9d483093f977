"""Calling tools in unit tests, with no server and no database."""

from collections.abc import Mapping
from typing import Any

from stepwell_store.protocol import limits
from stepwell_store.protocol.messages import Files, step_id
from stepwell_worker.tools.context import Context
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View


def context(
    files: Mapping[str, str | bytes] | None = None,
    *,
    run_id: str = "run_test",
    thread_id: str | None = None,
    attempt: int = 1,
    metadata: Mapping[str, Any] | None = None,
    cancelled: bool = False,
    max_write_bytes: int = limits.WRITE_BYTES,
) -> Context:
    """A `Context` whose workspace holds `files`, under the same rules as in a real run."""
    # A view that starts whole and empty has nothing to ask: every file is among the staged ones.
    staging = Staging(View(run_id, 0, [], lambda _: Files([])), max_write_bytes)
    artifacts = Artifacts(staging)
    for path, content in (files or {}).items():
        artifacts.write(path, content)
        staging.reset_limits()
    return Context(
        artifacts,
        run_id,
        thread_id,
        step_id(run_id, 1),
        attempt,
        dict(metadata or {}),
        lambda: cancelled,
    )
