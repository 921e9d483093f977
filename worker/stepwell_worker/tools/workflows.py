"""Declaring workflows. They are found, named and given arguments as tools are."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar, overload

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import DEFAULT_QUEUE
from stepwell_worker.tools import callables, declaration
from stepwell_worker.tools.declaration import Tool
from stepwell_worker.tools.parameters import Parameters

Body = TypeVar("Body", bound=Callable[..., Awaitable[Any]])


def bad_workflow(name: str, problem: str) -> StepwellError:
    return StepwellError(Code.WORKFLOW_INVALID_DEFINITION, f"The workflow {name!r} {problem}.")


@overload
def workflow(function: Body, /) -> Body: ...
@overload
def workflow(*, name: str | None = None, queue: str = DEFAULT_QUEUE) -> Callable[[Body], Body]: ...
def workflow(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    queue: str = DEFAULT_QUEUE,
) -> Any:
    """Declare an `async def` as a workflow. It takes a `Workflow`, and then its arguments.

    It may run again from the top, with each settled step giving what it gave before. So its
    effects belong in steps. Its local steps run on a worker that serves `queue`.
    """

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            declaration.mark(function, _declared(function, name, queue))
        except StepwellError as error:
            message = error.message.replace("The tool", "The workflow", 1)
            message = message.replace("@tool", "@workflow")
            raise StepwellError(Code.WORKFLOW_INVALID_DEFINITION, message) from None
        return function

    return declare if function is None else declare(function)


def _declared(function: Callable[..., Any], name: str | None, queue: str) -> Tool:
    declaration.check_function(function)
    own_name = callables.name_of(function)
    name = own_name if name is None else name
    declaration.check_options(own_name, name, 0, None, queue)
    if not inspect.isfunction(function) or not any(
        map(inspect.iscoroutinefunction, callables.layers(function))
    ):
        raise bad_workflow(name, "must be an `async def`")
    first = next(iter(inspect.signature(function).parameters.values()), None)
    hint = first and str(getattr(first.annotation, "__name__", first.annotation))
    is_workflow = hint and hint.strip("'\"").rpartition(".")[2] in ("Workflow", "_empty", "Any")
    if first is None or first.kind > first.POSITIONAL_OR_KEYWORD or not is_workflow:
        raise bad_workflow(name, "must take `wf: Workflow` first")
    parameters = Parameters(name, partial(function, None))
    if parameters.takes_context:
        raise bad_workflow(name, "takes a Context. Use files in a tool, or in a wf.step")
    description = callables.description_of(function)
    return Tool(name, description, function, True, 0, None, queue, parameters, is_workflow=True)


def start(declared: Tool, wf: object, arguments: JsonObject) -> Coroutine[Any, Any, Any]:
    """The workflow's coroutine, with `arguments` validated."""
    try:
        call = declared.parameters.bind(partial(declared.function, wf), None, arguments)
    except StepwellError as error:
        raise StepwellError(Code.WORKFLOW_INVALID_ARGUMENTS, error.message) from None
    coroutine: Coroutine[Any, Any, Any] = call()
    return coroutine
