"""The spans of attempts, and of the requests that they make to models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import Failure, Grant, Outcome, TryAgain
from stepwell_worker.process import tracing
from stepwell_worker.steps.attempts import ModelStep
from stepwell_worker.steps.plan import Step
from stepwell_worker.tools.context import Context

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer
    from pydantic_ai.messages import ModelResponse

Ending: TypeAlias = Outcome | Failure | TryAgain

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "xai": "x_ai",
}
"""Where the GenAI conventions have another name."""


def attempt(
    tracer: "Tracer", grant: Grant, step: Step, ctx: Context, execute: Callable[[], Ending]
) -> Ending:
    tool = None if isinstance(step, ModelStep) else step.tool_name
    family = tracing.Family(grant.root_id or grant.run_id, grant.traceparent)
    attributes = {
        "gen_ai.operation.name": tool and "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.conversation.id": grant.thread_id,
        "stepwell.run.id": grant.run_id,
        "stepwell.step.id": ctx.step_id,
        "stepwell.step.attempt": ctx.attempt,
        "stepwell.tenant": grant.tenant,
    }
    with tracer.start_as_current_span(
        f"execute_tool {tool}" if tool else "step",
        tracing.under(tracing.of_run(grant.run_id, family)),
        attributes=tracing.present(attributes),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            ending = execute()
        except BaseException:  # The claim is lost.
            tracing.mark_failed(span, Code.STEP_INTERRUPTED)
            raise
        error = ending if isinstance(ending, Failure) else ending.error
        if error and error.code != Code.TOOL_RETRY:
            tracing.mark_failed(span, error.code)
        return ending


@contextmanager
def model_request(provider: str, model: str) -> Iterator[Callable[["ModelResponse"], None]]:
    """Gives a function to call with the reply."""
    if (tracer := tracing.tracer()) is None:
        yield lambda reply: None
        return
    from opentelemetry.trace import SpanKind

    def describe(reply: "ModelResponse") -> None:
        attributes = {
            "gen_ai.response.id": reply.provider_response_id,
            "gen_ai.response.model": reply.model_name,
            "gen_ai.response.finish_reasons": reply.finish_reason and [reply.finish_reason],
            "gen_ai.usage.input_tokens": reply.usage.input_tokens,
            "gen_ai.usage.output_tokens": reply.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write_tokens,
        }
        span.set_attributes(tracing.present(attributes))

    with tracer.start_as_current_span(
        f"chat {model}",
        kind=SpanKind.CLIENT,
        attributes={
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield describe
        except BaseException as error:
            code = error.code if isinstance(error, StepwellError) else type(error).__name__
            tracing.mark_failed(span, code)
            raise
