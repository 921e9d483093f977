"""One request to a provider, and what is known of a model before one."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from pydantic import ValidationError
from pydantic_ai import direct
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.profiles import DEFAULT_THINKING_TAGS
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.limits import MIB
from stepwell_worker.plans.model import provider_errors, replies, transport
from stepwell_worker.plans.model.chat_stream import AnswerText, ChatStream
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.endpoints import Endpoint, Streaming, endpoint
from stepwell_worker.plans.model.request_settings import TIMEOUT_SECONDS
from stepwell_worker.steps import spans
from stepwell_worker.steps.attempts import Transient
from stepwell_worker.tools.context import step_context

# Marks the OpenAI models that take tools over Chat Completions only with reasoning off.
_TOOLS_OR_REASONING = "openai_chat_function_tools_require_reasoning_off"
_STREAM_FIELDS: dict[Streaming, dict[str, Any]] = {
    Streaming.ON: {"stream": True, "stream_options": {"include_usage": True}},
    Streaming.WITHOUT_OPTIONS: {"stream": True},
    Streaming.OFF: {},
}
_NAMES_STREAMING = re.compile(r"(?<![a-z])stream|include_usage", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"support|cannot use|not (implemented|allowed)", re.IGNORECASE)


def context_tokens(config: ModelConfig) -> int | None:
    """As declared, or else as the library knows it."""
    if config.context_tokens:
        return config.context_tokens
    target = endpoint(config)
    # The library's figure ignores a beta that enlarges the context.
    if target.is_elsewhere or "context-1m" in str(config.settings):
        return None
    return target.model.profile.get("context_window")


def reply_tokens(config: ModelConfig) -> int | None:
    """The `max_tokens` of its settings."""
    return config.settings.get("max_tokens")


def takes(config: ModelConfig, mime_type: str) -> bool:
    """False if the model is known not to take such an attachment."""
    target = endpoint(config)
    profile = cast(dict[str, Any], target.model.profile)
    kind = "image" if mime_type.startswith("image/") else "document"
    if target.is_chat and not profile.get(f"openai_chat_supports_{kind}_input", True):
        return False
    listed = profile.get(f"supported_{kind}_media_types")
    return profile.get(f"supports_{kind}_input", True) and (listed is None or mime_type in listed)


def request(
    config: ModelConfig,
    messages: list[ModelMessage],
    instructions: str,
    tools: list[ToolDefinition],
    on_text: Callable[[str], None],
) -> Awaitable[ModelResponse]:
    """Prepares the request on this thread, which is free again while the answer is awaited.

    It changes none of its arguments.
    """
    target = endpoint(config)
    parameters = ModelRequestParameters(
        function_tools=tools,
        instruction_parts=[InstructionPart(instructions)] if instructions else None,
    )
    settings = dict(target.settings)
    must_choose = tools and target.is_chat and target.model.profile.get(_TOOLS_OR_REASONING)
    if must_choose and "openai_reasoning_effort" not in settings:
        settings.setdefault("thinking", False)
    return _Request(config, target, messages, parameters, settings, on_text).send()


@dataclass
class _Request:
    config: ModelConfig
    target: Endpoint
    messages: list[ModelMessage]
    parameters: ModelRequestParameters
    settings: dict[str, Any]
    on_text: Callable[[str], None]

    async def send(self) -> ModelResponse:
        with spans.model_request(self.config.provider, self.config.name) as describe:
            describe(response := await self._send())
        return response

    async def _send(self) -> ModelResponse:
        """A server that refuses to stream is asked for less, and what it takes is remembered."""
        streaming, ctx = self.target.streaming, step_context.get(None)
        while True:
            silence = _Silence(self.config.settings)
            exchange = transport.Exchange(silence.restart, on_sent=ctx._on_start if ctx else None)
            token = transport.current.set(exchange)
            try:
                async with silence.timeout:
                    response = await self._ask(exchange, streaming)
            except Exception as error:
                if streaming and _refuses_streaming(error, exchange.status):
                    streaming = Streaming(streaming - 1 if self.target.is_chat else 0)
                    continue
                # The original may quote the key, so it is neither logged nor chained.
                raise self._explain(error, exchange, silence) from None
            finally:
                transport.current.reset(token)
            self.target.streaming = min(streaming, self.target.streaming)
            if not exchange.is_streamed and response.text:
                self._pass_on(response.text)
            return response

    async def _ask(self, exchange: transport.Exchange, streaming: Streaming) -> ModelResponse:
        settings, profile = self.settings, self.target.model.profile
        if self.target.is_chat:
            tags = profile.get("thinking_tags", DEFAULT_THINKING_TAGS)
            exchange.chat = ChatStream(AnswerText(self._pass_on, tags))
            exchange.needs_finish_reason = self.config.provider == "openrouter" or bool(
                profile.get("openai_chat_streaming_requires_finish_reason")
            )
            fields = _STREAM_FIELDS[streaming] | settings.get("extra_body", {})
            settings = settings | {"extra_body": fields}
        elif streaming:
            exchange.expects_events = True
            try:
                return await self._stream(exchange)
            except Exception:
                if exchange.whole_reply is None:
                    raise
        if most := profile.get("anthropic_max_output_tokens"):
            settings = {"max_tokens": most} | settings  # With none, the library streams anyway.
        return await direct.model_request(
            self.target.model,
            self.messages,
            model_settings=cast(ModelSettings, settings),
            model_request_parameters=self.parameters,
            instrument=False,
        )

    async def _stream(self, exchange: transport.Exchange) -> ModelResponse:
        async with direct.model_request_stream(
            self.target.model,
            self.messages,
            model_settings=cast(ModelSettings, self.settings),
            model_request_parameters=self.parameters,
            instrument=False,
        ) as stream:
            exchange.is_streamed = True
            async for event in stream:
                if not exchange.status:  # Its SDK has a client of its own.
                    exchange.on_progress()
                if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    self._pass_on(event.delta.content_delta)
                elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    self._pass_on(event.part.content)
        response = stream.get()
        # For several providers, the library takes any end of the stream for the end of the reply.
        has_ended = response.finish_reason or (response.provider_details or {}).get("finish_reason")
        if has_ended or self.config.provider == "anthropic":
            return response
        return replace(response, state="incomplete")

    def _pass_on(self, text: str) -> None:
        if text:
            self.on_text(text if text.isascii() else replies.storable(text))

    def _explain(
        self, error: Exception, exchange: transport.Exchange, silence: "_Silence"
    ) -> StepwellError:
        name, table = self.config.identity, self.config.table
        if silence.timeout.expired():
            return Transient(
                Code.MODEL_FAILED,
                f"{name} sent nothing of its reply for {silence.seconds:g} seconds. If it needs "
                f"longer, raise {table}.settings.{silence.setting} in stepwell.toml.",
            )
        if exchange.is_too_long:
            return StepwellError(
                Code.MODEL_FAILED,
                f"{name} had not ended its reply after {transport.REPLY_BYTES // MIB} MiB. Set "
                f"{table}.settings.max_tokens in stepwell.toml.",
            )
        causes = provider_errors.chain(error)
        if exchange.is_streamed and any(isinstance(each, ValidationError) for each in causes):
            # Some SDKs know no error event, and take one for a chunk of the wrong shape. The
            # error shows a part of that chunk, which could be a part of the key.
            error = ModelConnectionError(self.config.name, "The stream had an unknown event.")
        return provider_errors.classify(error, self.config)


class _Silence:
    """The time limit of a request, which starts anew whenever the reply grows."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self.setting = "first_event_timeout" if "first_event_timeout" in settings else "timeout"
        self.timeout = asyncio.timeout(self.seconds)

    @property
    def seconds(self) -> float:
        return float(self._settings.get(self.setting, TIMEOUT_SECONDS))

    def restart(self) -> None:
        if not self.timeout.expired():
            self.setting = "timeout"
            self.timeout.reschedule(asyncio.get_running_loop().time() + self.seconds)


def _refuses_streaming(error: Exception, status: int) -> bool:
    """`status` is the response's own, which is 200 for an error inside a stream."""
    if not isinstance(error, ModelHTTPError) or error.in_stream or status == 200:
        return False
    words = str(error.body)
    is_refusal = error.status_code in (400, 422) or _UNSUPPORTED.search(words)
    return bool(is_refusal and _NAMES_STREAMING.search(words))
