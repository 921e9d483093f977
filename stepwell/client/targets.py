"""Tools and workflows that a client is given as functions, and their values.

The worker's modules are imported on first use, so that the command line starts quickly.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

Target: TypeAlias = Callable[..., Any] | str


def name_of(target: Target) -> str:
    if not callable(target):
        return _name(target)
    from stepwell_worker.tools.declaration import tool_of

    return tool_of(target).name


def request(target: Target, arguments: Mapping[str, Any] | None) -> JsonObject:
    """The part of a run's request that runs `target`. Only a worker knows what a name is."""
    if not callable(target):
        return {"target": _name(target), "arguments": arguments}
    from stepwell_worker.tools.declaration import tool_of

    if (declared := tool_of(target)).is_workflow:
        return {"workflow": declared.name, "arguments": arguments}
    call = {"type": "tool.call", "toolName": declared.name, "arguments": plain(arguments)}
    return {"script": [call]}


def _name(target: object) -> str:
    if isinstance(target, str):
        return target
    raise StepwellError(
        Code.REQUEST_INVALID,
        f"A tool or a workflow is given as its function or its name, not as "
        f"{type(target).__name__}. Do not call it: give its arguments beside it, as a dict.",
    )


def plain(value: object, name: str = "arguments") -> Json:
    """With models, dataclasses, dates and the like as a tool's result would have them."""
    if value is None:
        return None
    from stepwell_worker.tools import results

    subject = results.Subject("The request", name, Code.REQUEST_INVALID, limits.REQUEST_BYTES)
    return results.to_json(value, subject)


def typed(target: Target, output: Any) -> Any:
    if not callable(target):
        return output
    from stepwell_worker.tools.return_types import as_returned

    return as_returned(target, output)
