"""Gemini refuses a whole request if one of its tools has a name that begins with a digit or `-`.

Scripts can call such a tool, and a run can leave it out, so it does not stop a worker's start.
"""

import logging
from collections.abc import Iterable

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.model.turn import ModelConfig
from stepwell_worker.tools.declaration import Tool

log = logging.getLogger("stepwell.worker")


def warn_of_refused_names(config: ModelConfig | None, tools: Iterable[Tool]) -> None:
    is_gemini = config and (config.provider == "google" or "gemini" in config.name.lower())
    if is_gemini and (advice := _advice(tools)):
        log.warning("model.tool_name_refused", extra={"fields": {"advice": advice}})


def check_names(config: ModelConfig, tools: Iterable[Tool]) -> None:
    """A gateway that speaks another format may rename the tools, so there it has the last word."""
    if config.provider == "google" and (advice := _advice(tools)):
        raise StepwellError(Code.TOOL_INVALID_DEFINITION, advice)


def _advice(tools: Iterable[Tool]) -> str | None:
    names = [repr(tool.name) for tool in tools if tool.name[0] in "0123456789-"]
    if not names:
        return None
    return (
        f"Gemini cannot be offered {', '.join(names)}: a tool's name must begin with a letter or "
        "_. Change it with @tool(name=…), or give each run a `tools` list without it."
    )
