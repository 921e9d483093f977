"""The steps that a workflow's asks become."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from stepwell_store.protocol import clock, codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import DEFAULT_QUEUE, Children, Limit, Outcome, Submission
from stepwell_worker.plans.workflow.asks import (
    Approve,
    Ask,
    CallFunction,
    CallTool,
    CancelChildren,
    StartChildren,
)
from stepwell_worker.process.log_context import step_fields
from stepwell_worker.steps.attempts import ModelStep
from stepwell_worker.steps.plan import Step, tool_step
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.registry import Registry

_VALUE_TYPES = frozenset(["bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple"])


def step_of(ask: Ask, number: int, registry: Registry, own_queue: str, here: str) -> Step:
    """Those that run none of users' code give an `Outcome`, and can execute on the queue `here`."""
    match action := ask.action:
        case CallTool(tells_changes=True):
            step = tool_step(registry, ask.key[0], action.arguments)
            return replace(step, with_arguments=step.with_arguments and partial(_changed, step))
        case CallTool():
            return tool_step(registry, ask.key[0], action.arguments)
        case CallFunction():
            return (ModelStep if action.model else Step)(
                lambda ctx: call_function(action, ctx),
                tool_name=ask.key[0],
                arguments=action.arguments,
                queue=own_queue,
                retries=action.retries,
                timeout=action.timeout,
                limit=Limit(action.model) if action.model else None,
            )
        case Approve():
            return _approval(ask.key[0], own_queue, action.arguments)
        case StartChildren():
            return Step(lambda _: _start(action, number, registry), queue=here)
    assert isinstance(action, CancelChildren)
    return Step(lambda _: Outcome(cancels=action.step), queue=here)


def _approval(name: str, queue: str, arguments: Json) -> Step:
    again = partial(_approval, name, queue)
    return Step(lambda _: arguments, name, arguments, queue, approval="call", with_arguments=again)


def _changed(asked: Step, arguments: Json) -> Step:
    assert asked.with_arguments
    step = asked.with_arguments(arguments)

    def told(result: Any) -> JsonObject:
        return {"approvedArguments": arguments, "result": result}

    async def awaited(work: Awaitable[Any]) -> JsonObject:
        return told(await work)

    def call(ctx: Context) -> Any:
        value = step.call(ctx)
        return awaited(value) if inspect.isawaitable(value) else told(value)

    return step if arguments == asked.arguments else replace(step, call=call)


def call_function(action: CallFunction, ctx: Context) -> Any:
    """With the context variables that the workflow had when it asked."""

    def inherit() -> None:
        for variable, value in action.variables.items():
            if variable is not step_fields:
                variable.set(value)

    async def awaited(work: Awaitable[Any]) -> Any:
        inherit()
        return await work

    inherit()
    function = action.function
    value = function(ctx) if _takes_context(function) else function()
    return awaited(value) if inspect.isawaitable(value) else value


def _takes_context(function: Callable[..., Any]) -> bool:
    """`lambda item=item: …` takes none."""
    try:
        first = next(iter(inspect.signature(function).parameters.values()), None)
    except ValueError:  # A built-in, such as `time.time`.
        return False
    if first is None or first.kind > first.POSITIONAL_OR_KEYWORD:
        return False
    if first.name == "ctx" or first.default is not first.empty:
        return first.name == "ctx"
    hint = first.annotation
    name = hint if isinstance(hint, str) else getattr(hint, "__name__", "")
    if name.partition("[")[0] not in _VALUE_TYPES:  # A Context may go by an alias or a protocol.
        return True
    raise StepwellError(
        Code.WORKFLOW_INVALID_ARGUMENTS,
        f"The step's function needs {first.name!r}, but wf.step passes only a Context. Bind its "
        "arguments, as in wf.step(name, lambda: function(…)).",
    )


def _start(action: StartChildren, number: int, registry: Registry) -> Outcome:
    requests: list[JsonObject] = action.arguments
    queue = DEFAULT_QUEUE
    if action.target is not None:
        target = registry.target(action.target)
        call = {"type": "tool.call", "toolName": target.name}
        queue = target.queue
        requests = [
            {"workflow": target.name, "arguments": each}
            if target.is_workflow
            else {"script": [call | {"arguments": each}]}
            for each in requests
        ]
    if len(codec.dumps(requests)) > limits.REQUEST_BYTES:
        raise StepwellError(
            Code.WORKFLOW_TOO_LARGE,
            "A map's arguments may be 16 MiB in all. Put the data in files, and pass paths.",
        )
    runs = [Submission(clock.new_id("run"), request) for request in requests]
    started = {"step": number, "runId": runs[0].run_id}
    return Outcome(result=started, children=Children(runs, queue, action.limit))
