"""The step that the calling code runs in, for log lines that do not name it themselves."""

from collections.abc import Mapping
from contextvars import ContextVar

step_fields: ContextVar[Mapping[str, object] | None] = ContextVar("stepwell_step", default=None)
