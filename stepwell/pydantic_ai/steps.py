"""An agent's operations as a workflow's steps.

Only results are stored. A step's closure holds its messages, settings and dependencies, which a
replay builds again, so the store grows with the turns and holds no key.
"""

import contextvars
import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import orjson
from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationId,
    EventStreamHandlerId,
    EventStreamHandlerParams,
    JournalCallableOperationBackend,
    ModelRequestId,
    ModelRequestParams,
    ParameterTransport,
    ParameterTransports,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
)
from pydantic_ai.exceptions import ModelConnectionError, ToolFailed
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RunUsage

from stepwell.pydantic_ai import approvals, errors, events
from stepwell_store.files.content import digest
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.plans.workflow.asks import CallFunction, WithResponse, summary
from stepwell_worker.plans.workflow.instance import running_instance
from stepwell_worker.steps import spans
from stepwell_worker.tools.context import current_context

step_replies: contextvars.ContextVar[list[ModelResponse]] = contextvars.ContextVar("step_replies")
"""Those that the present step has had from models."""

_USAGE = "nested_usage"
_ENDINGS = {"finish_reason", "refusal", "block_reason"}
_GIVE_A_REASON = ("openai", "azure", "openrouter", "anthropic", "google")
"""The providers whose streams end by saying why."""


@dataclass(frozen=True)
class _Call:
    """What `execute` needs to know of one operation."""

    ctx: RunContext[Any] | None
    arguments: JsonObject
    asks_model: bool
    model: str | None


class _Unshared(ParameterTransport[Any, Any]):
    def dump(self, params: Any) -> Any:
        return params

    def load(self, payload: Any, *, runtime: object) -> Any:
        return payload


class _Transports(ParameterTransports):
    """Given any but its own transport, the library opens and closes a dynamic toolset within each
    step. Otherwise it would close it in the workflow's body."""

    def dynamic_get_tools(self, toolset: object) -> _Unshared:
        return _Unshared()


class StepBackend(JournalCallableOperationBackend[Any]):
    parameter_transports = _Transports()

    def __init__(
        self,
        agent_name: str,
        default_model_id: str | None,
        retries: int,
        before_request: Callable[[], Awaitable[None]],
    ) -> None:
        config = RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        super().__init__(agent_name=agent_name, default_model_id=default_model_id, config=config)
        self._retries = retries
        self._before_request = before_request

    def execution_attempt(self) -> int:
        return current_context().attempt

    def bind(
        self, operation: DurableOperation[Any, Any, Any]
    ) -> BoundDurableOperation[Any, Any, Any]:
        asks_model = operation.config_role == "model"
        is_call = isinstance(operation.operation_id, ToolsetCallToolId)

        async def ask_model(params: Any) -> Any:
            await self._before_request()
            if isinstance(params, ModelRequestParams):
                # The provider's library would wait for its retries on a worker, unrecorded.
                settings: Any = {"max_retries": 0, **(params.model_settings or {})}
                params = replace(params, model_settings=settings)
            if not isinstance(operation.operation_id, ModelRequestId):
                return await send(params, lambda reply: None)
            with spans.model_request(*_model_of(params)) as describe:
                return await send(params, describe)

        async def send(params: Any, describe: Callable[[ModelResponse], None]) -> Any:
            result = await operation.handler(params)
            if isinstance(reply := getattr(result, "response", result), ModelResponse):
                describe(reply)
                if _broke_off(reply, getattr(operation.operation_id, "streaming", False)):
                    raise ModelConnectionError(reply.model_name or "", "The reply broke off.")
                for call in reply.tool_calls:  # As text, any number can be stored.
                    if isinstance(call.args, dict) and isinstance(events.arguments(call), str):
                        call.args = call.args_as_json_str()
                step_replies.get([]).append(reply)
            return result

        async def call_tool(params: Any) -> Any:
            """A subagent may add to `ctx.usage`, which a replay has to do as well."""
            before, usage = params.ctx.usage, copy.deepcopy(params.ctx.usage)
            result = await operation.handler(replace(params, ctx=replace(params.ctx, usage=usage)))
            return result, None if usage == before else usage - before

        changes: dict[str, Any] = {"cache_identity": _Identity(asks_model)}
        if asks_model:
            changes["handler"] = ask_model
        elif is_call:
            changes |= {"handler": call_tool, "result_codec": _WithUsage(operation.result_codec)}
        return super().bind(replace(operation, **changes))

    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        (call,), instance = cache_key, running_instance()
        assert isinstance(call, _Call)
        if instance is None:  # Inside another step, which records the whole.
            return await body()
        ctx, is_call = call.ctx, isinstance(operation_id, ToolsetCallToolId)
        if ctx and is_call and (reason := approvals.earlier_rejection(ctx)):
            raise ToolFailed(reason)

        async def step() -> object:
            step_replies.set(replies := list[ModelResponse]())
            with errors.recorded(call.asks_model, ctx):
                result = await body()
            return WithResponse(result, events.response(replies)) if replies else result

        retries = self._retries if call.asks_model else 0
        # What a failed attempt has emitted reaches the handler, but is in no record.
        is_event = isinstance(operation_id, EventStreamHandlerId)
        variables = contextvars.copy_context()
        action = CallFunction(step, variables, retries, None, call.arguments, is_event, call.model)
        ending = await instance.ask((name, summary(call.arguments)), action)
        if error := ending.get("error"):
            if is_call and error["code"] == Code.APPROVAL_REJECTED:
                raise ToolFailed(approvals.declined(error["message"]))
            raise errors.rebuilt(StepwellError(error["code"], error["message"]))
        # A copy, since the agent meets the result before that is committed, and may change it.
        result: Json = orjson.loads(orjson.dumps(ending.get("result")))
        if ctx and is_call and _USAGE in result:
            ctx.usage.incr(JSON_CODEC.load(RunUsage, result.pop(_USAGE)))
        return result


@dataclass(frozen=True)
class _Identity:
    """A step's arguments. They leave out instructions and settings, which a deploy may change."""

    asks_model: bool

    def project(self, params: Any) -> tuple[_Call]:
        ctx = getattr(params, "ctx", None) or getattr(params, "run_context", None)
        arguments: JsonObject = {"prompt": _digest(ctx), "turn": ctx.run_step} if ctx else {}
        if isinstance(params, EventStreamHandlerParams):
            arguments["event"] = params.event.event_kind
        elif ctx and hasattr(params, "tool_args"):
            call = approvals.present_call(ctx)
            arguments |= {"tool": params.name, "arguments": call and events.arguments(call)}
        model = ":".join(_model_of(params)) if self.asks_model else None
        return (_Call(ctx, arguments, self.asks_model, model),)


@dataclass(frozen=True)
class _WithUsage:
    """The codec of a tool's result, beside the usage that the tool has added."""

    codec: Any

    def dump(self, value: tuple[Any, RunUsage | None]) -> object:
        result, usage = value
        payload = self.codec.dump(result)
        return payload if usage is None else payload | {_USAGE: JSON_CODEC.dump(RunUsage, usage)}

    def load(self, payload: object) -> Any:
        return self.codec.load(payload)


def _model_of(params: Any) -> tuple[str, str]:
    """The provider and the name of the model that an operation asks."""
    if chosen := getattr(params, "model_id", None):  # Not the agent's own.
        provider, colon, name = str(chosen).partition(":")
        return (provider, name) if colon else ("unknown", provider)
    model = getattr(getattr(params, "run_context", None), "model", None)
    return getattr(model, "system", "unknown"), getattr(model, "model_name", "unknown")


def _broke_off(reply: ModelResponse, was_streamed: bool) -> bool:
    """The library takes any orderly end of a stream for the end of its reply."""
    details = reply.provider_details or {}
    if was_streamed and reply.state == "complete" and not details.keys() & _ENDINGS:
        return (reply.provider_name or "").startswith(_GIVE_A_REASON)
    return reply.state == "incomplete"


def _digest(ctx: RunContext[Any]) -> str:
    """Of the prompt's text. A file's URL may be signed anew each time."""
    parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
    text = "\n".join(each for each in parts if isinstance(each, str))
    return digest(text.encode(errors="replace")).hex()[:16]
