"""Durable tool steps and versioned file workspaces for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwell import testing
    from stepwell_store.errors import StepwellError
    from stepwell_store.files import File, FileInfo
    from stepwell_worker.context import Context
    from stepwell_worker.staging import Artifacts
    from stepwell_worker.tools import Retry, ToolError, tool

__all__ = [
    "Artifacts",
    "Context",
    "File",
    "FileInfo",
    "Retry",
    "StepwellError",
    "ToolError",
    "testing",
    "tool",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Artifacts": "stepwell_worker.staging",
    "Context": "stepwell_worker.context",
    "File": "stepwell_store.files",
    "FileInfo": "stepwell_store.files",
    "Retry": "stepwell_worker.tools",
    "StepwellError": "stepwell_store.errors",
    "ToolError": "stepwell_worker.tools",
    "tool": "stepwell_worker.tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "testing":
            return import_module("stepwell.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'stepwell' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
