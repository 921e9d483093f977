"""The built-in tools as plain functions, for an agent whose loop runs elsewhere.

Names, hints and descriptions come from the tools themselves, so that they never differ.
"""

import inspect
from collections.abc import Callable
from typing import Any, get_args

from stepwell.client import submissions
from stepwell.client.drivers import Asyncio, Blocking
from stepwell.client.operations import Operation
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.tools.builtin.file_tools import BUILT_IN
from stepwell_worker.tools.declaration import Tool

_FOR_THE_MODEL = (
    Code.REQUEST_INVALID,
    Code.REQUEST_TOO_LARGE,
    Code.APPROVAL_PENDING,
    Code.THREAD_BUSY,
)


def file_tools(
    driver: Blocking | Asyncio, thread_id: str, read_only: bool
) -> list[Callable[..., Any]]:
    tools = BUILT_IN["read-only" if read_only else "read-write"]
    return [_function(driver, thread_id, tool) for tool in tools]


def _function(driver: Blocking | Asyncio, thread_id: str, tool: Tool) -> Callable[..., Any]:
    signature = _signature(tool)

    def operation(args: tuple[Any, ...], named: JsonObject) -> Operation[Json]:
        # The step checks the arguments, and words its refusal for a model.
        step = submissions.tool_call(
            tool.name, {**signature.bind_partial(*args).arguments, **named}
        )
        try:
            run = yield from submissions.one_step_for_model(driver.server, thread_id, step)
        except StepwellError as error:
            if error.code not in _FOR_THE_MODEL:
                raise
            return {"error": {"code": error.code, "message": error.message}}
        if run.error:
            return {"error": {"code": run.error.code, "message": run.error.message}}
        return run.result()

    def blocking(*args: Any, **named: Any) -> Any:
        return driver.run(operation(args, named))

    async def awaited(*args: Any, **named: Any) -> Any:
        return await driver.run(operation(args, named))

    function: Any = awaited if isinstance(driver, Asyncio) else blocking
    function.__name__ = function.__qualname__ = tool.name
    function.__doc__ = tool.description
    function.__signature__ = signature
    hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    function.__annotations__ = hints | {"return": signature.return_annotation}
    return function  # type: ignore[no-any-return]


def _signature(tool: Tool) -> inspect.Signature:
    """The tool's own, without `ctx`, and with the names by which a model knows the arguments."""
    own = inspect.signature(tool.function)
    parameters = [each for each in own.parameters.values() if each.name != "ctx"]
    return own.replace(parameters=[each.replace(name=_public_name(each)) for each in parameters])


def _public_name(parameter: inspect.Parameter) -> str:
    aliases = (getattr(note, "alias", None) for note in get_args(parameter.annotation))
    return next(filter(None, aliases), parameter.name)
