"""Work that the libraries would repeat for every request, though its result is known."""

from collections import deque
from dataclasses import replace
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

_TOOL_LISTS = 16


def remember_schemas(model: Model[Any]) -> None:
    """The library rewrites each tool's schema into the provider's dialect."""
    customize = model.customize_request_parameters
    recent: deque[tuple[list[ToolDefinition], list[ToolDefinition]]] = deque(maxlen=_TOOL_LISTS)

    def remembered(parameters: ModelRequestParameters) -> ModelRequestParameters:
        given = parameters.function_tools
        tools = next((after for before, after in recent if before == given), None)
        if tools is None:
            tools = customize(parameters).function_tools
            recent.appendleft((list(given), tools))
        return replace(parameters, function_tools=list(tools))

    model.customize_request_parameters = remembered  # type: ignore[method-assign, assignment]


def skip_transform(resource: Any, conversation: str) -> None:
    """OpenAI's SDK walks its arguments by their types, and changes nothing in these two.

    That is a third of a request's cost. It sends what is in `extra_body` as it is.
    """
    create = resource.create

    def quicker(**arguments: Any) -> Any:
        moved = {n: arguments[n] for n in (conversation, "tools") if type(arguments.get(n)) is list}
        arguments["extra_body"] = moved | dict(arguments.get("extra_body") or {})
        return create(**arguments | dict.fromkeys(moved, ()))

    resource.create = quicker
