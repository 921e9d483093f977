"""Tools and workflows in unit tests, with no server and nothing on disk."""

from importlib import import_module
from typing import TYPE_CHECKING

from stepwell.testing.tools import as_current, context

if TYPE_CHECKING:
    from stepwell.testing.workflows import WorkflowRun, start

__all__ = ["WorkflowRun", "as_current", "context", "start"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """A test of a tool alone need not import the engine."""
        if name not in __all__:
            raise AttributeError(f"module 'stepwell.testing' has no attribute {name!r}")
        return getattr(import_module("stepwell.testing.workflows"), name)
