"""The capability that an agent is given."""

import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from concurrent.futures import Executor, Future
from datetime import UTC, datetime
from typing import Any

from pydantic_ai import Agent, AgentRunResult, DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.capabilities import WrapRunHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    conversation_id_from_run_id,
)
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT, ToolApproved

from stepwell.pydantic_ai import approvals
from stepwell.pydantic_ai.steps import StepBackend, step_replies
from stepwell_worker.plans.workflow.instance import running_instance
from stepwell_worker.tools.context import current_context


class StepwellDurability(BaseDurabilityCapability[AgentDepsT]):
    """In a workflow, makes each of an agent's model requests and tool calls a step.

    With `stream`, replies are streamed, so that the run's readers get live text. A request that
    fails for a passing cause is tried `retries` more times. With `inbox=False`, calls that need
    approval are left to the agent's own code. `models` are those that a run may choose.
    """

    engine_spec = DurabilityEngineSpec(
        engine_name="Stepwell",
        durable_unit_noun="step",
        durable_container_noun="workflow",
        codec=JSON_CODEC,
        # A workflow's body has no I/O, and may move to another worker between any two steps.
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        thread_wakeable_loop=False,
    )
    _records_wrapper_toolset_leaves = True

    def __init__(
        self,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        stream: bool = False,
        retries: int = 8,
        inbox: bool = True,
    ) -> None:
        if type(retries) is not int or retries < 0:
            raise UserError(f"retries must be a whole number, 0 or more, not {retries!r}.")
        super().__init__(models=models, event_stream_handler=event_stream_handler, name=name)
        self._stream = stream
        self._retries = retries
        self._inbox = inbox
        self._others = list((models or {}).values())
        self._held: set[int] = set()

    @property
    def in_durable_context(self) -> bool:
        return running_instance() is not None

    def get_durable_operation_backend(self) -> StepBackend:
        return StepBackend(self.name, self.default_model_id, self._retries, self._hold_models)

    async def _hold_models(self) -> None:
        """For good. A body enters a model that a capability chooses, and would otherwise close its
        connections on leaving it, though they belong to the steps' loop and to other runs."""
        for model in self.agent and self.agent.model, *self._others:
            if isinstance(model, Model) and id(model) not in self._held:
                await model.__aenter__()
                self._held.add(id(model))

    def get_default_run_id(self) -> str | None:
        if (instance := running_instance()) is None:
            return None
        instance.agent_runs += 1
        return f"{instance.run.run_id}/{instance.agent_runs}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    def get_run_clock(self) -> Callable[[], datetime] | None:
        if (instance := running_instance()) is None:
            return None
        return lambda: datetime.fromtimestamp(instance.seconds(), UTC)

    async def wrap_run(
        self, ctx: RunContext[AgentDepsT], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        if (instance := running_instance()) is None:
            return await handler()
        instance.unwinds_by_cancelling = True
        with Agent.using_thread_executor(_ThreadPerCall()):
            return await super().wrap_run(ctx, handler=handler)

    async def before_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.in_durable_context:
            approvals.check_count(ctx)
        return await super().before_model_request(ctx, request_context)

    async def after_model_request(
        self,
        ctx: RunContext[AgentDepsT],
        *,
        request_context: ModelRequestContext,
        response: ModelResponse,
    ) -> ModelResponse:
        if (replies := step_replies.get(None)) is not None:  # A tool's step runs this agent.
            replies.append(response)
        return response

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        instance = running_instance()
        if not (instance and self._inbox) or (ctx.agent and _defers(ctx.agent.output_type)):
            return None
        results = DeferredToolResults()
        for call in requests.approvals:
            decision = await approvals.ask(instance, self.name, ctx, call)
            results.approvals[call.tool_call_id] = decision
            if isinstance(decision, ToolApproved) and decision.override_args is not None:
                results.metadata[call.tool_call_id] = {approvals.CHANGED: decision.override_args}
        return results

    async def after_tool_execute(
        self, ctx: RunContext[AgentDepsT], *, result: Any, **_: Any
    ) -> Any:
        metadata = ctx.tool_call_metadata
        if isinstance(metadata, dict) and approvals.CHANGED in metadata:
            return approvals.with_changes(result, metadata[approvals.CHANGED])
        return result

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return super().has_wrap_run_event_stream or (self._stream and self.in_durable_context)

    def _model_stream_event_handler(self) -> EventStreamHandler[AgentDepsT]:
        """The library's only hook that sees a stream inside its step and adds no step."""
        own = super()._model_stream_event_handler()

        async def handle(ctx: RunContext[AgentDepsT], events: AsyncIterable[Any]) -> None:
            shown = _with_live_text(events)
            if own:
                await own(ctx, shown)
            async for _ in shown:
                pass

        return handle


async def _with_live_text(
    events: AsyncIterable[AgentStreamEvent],
) -> AsyncIterator[AgentStreamEvent]:
    send = current_context()._live_text
    async for event in events:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ) if text:
                send(text)
        yield event


def _defers(output_type: object) -> bool:
    """Whether the agent's caller takes the requests for approval as its output."""
    members = output_type if isinstance(output_type, list | tuple) else None
    members = members or getattr(output_type, "__args__", ())
    return output_type is DeferredToolRequests or any(map(_defers, members))


class _ThreadPerCall(Executor):
    """For an agent's `def` functions, which the library would give to anyio's threads.

    Those cannot wake a workflow's loop. Given any executor, that loop makes the call itself, so
    only steps use this one. Its threads are daemons, since a stuck tool must not delay an exit.
    """

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(fn(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name="stepwell-agent-tool", daemon=True).start()
        return future
