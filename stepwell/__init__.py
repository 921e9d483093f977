"""Durable tool steps and versioned file workspaces for AI agents."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell import pydantic_ai as pydantic_ai
    from stepwell import testing
    from stepwell.client.clients import AsyncClient, Client
    from stepwell.embedded import local
    from stepwell_store.protocol.errors import StepwellError
    from stepwell_store.protocol.logs import AttemptLog
    from stepwell_store.protocol.resources import (
        Access,
        Approval,
        Change,
        Deletion,
        Edit,
        Event,
        File,
        FileEntry,
        FileInfo,
        Match,
        Message,
        ModelUsage,
        Pruned,
        Run,
        RunError,
        Tenant,
        Thread,
        TokenUsage,
        Upload,
        Version,
    )
    from stepwell_store.protocol.schedules import Schedule
    from stepwell_worker.plans.workflow.api import Child, Decision, Workflow
    from stepwell_worker.tools.context import Context, current_context
    from stepwell_worker.tools.declaration import Retry, ToolError, tool
    from stepwell_worker.tools.workflows import workflow
    from stepwell_worker.workspace.artifacts import Artifacts

__all__ = [
    "Access",
    "Approval",
    "Artifacts",
    "AsyncClient",
    "AttemptLog",
    "Change",
    "Child",
    "Client",
    "Context",
    "Decision",
    "Deletion",
    "Edit",
    "Event",
    "File",
    "FileEntry",
    "FileInfo",
    "Match",
    "Message",
    "ModelUsage",
    "Pruned",
    "Retry",
    "Run",
    "RunError",
    "Schedule",
    "StepwellError",
    "Tenant",
    "Thread",
    "TokenUsage",
    "ToolError",
    "Upload",
    "Version",
    "Workflow",
    "current_context",
    "local",
    "testing",
    "tool",
    "workflow",
]

# Imported on first use, so that the command line starts quickly. The rest are resources.
_HOMES = {
    "Artifacts": "stepwell_worker.workspace.artifacts",
    "AsyncClient": "stepwell.client.clients",
    "AttemptLog": "stepwell_store.protocol.logs",
    "Child": "stepwell_worker.plans.workflow.api",
    "Client": "stepwell.client.clients",
    "Context": "stepwell_worker.tools.context",
    "Decision": "stepwell_worker.plans.workflow.api",
    "Retry": "stepwell_worker.tools.declaration",
    "Schedule": "stepwell_store.protocol.schedules",
    "StepwellError": "stepwell_store.protocol.errors",
    "ToolError": "stepwell_worker.tools.declaration",
    "Workflow": "stepwell_worker.plans.workflow.api",
    "current_context": "stepwell_worker.tools.context",
    "local": "stepwell.embedded",
    "tool": "stepwell_worker.tools.declaration",
    "workflow": "stepwell_worker.tools.workflows",
}

_NEEDS_UNIX = (
    "Stepwell runs on Linux and macOS. On Windows use WSL or Docker, or reach a server with "
    "stepwell.Client."
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("testing", "pydantic_ai"):  # The second needs an extra, so `*` leaves it out.
            return import_module(f"stepwell.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
        if name == "local" and sys.platform == "win32":
            raise ImportError(_NEEDS_UNIX)
        return getattr(import_module(_HOMES.get(name, "stepwell_store.protocol.resources")), name)

    def __dir__() -> list[str]:
        return __all__
