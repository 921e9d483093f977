"""One request to a provider."""

from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import httpx2
from pydantic_ai import direct
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.hosts import is_on_this_host
from stepwell_store.protocol.messages import Outcome
from stepwell_worker.plans.model import history, provider_errors, replies
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.tools.declaration import Tool

TIMEOUT_SECONDS = 600
# Marks the OpenAI models that take tools over Chat Completions only with reasoning off.
_TOOLS_OR_REASONING = "openai_chat_function_tools_require_reasoning_off"


def request(
    config: ModelConfig,
    instructions: str,
    conversation: Sequence[JsonObject],
    tools: Iterable[Tool],
) -> Awaitable[Outcome]:
    """Prepares the request on this thread, which is free again while the answer is awaited."""
    key = config.key()
    with _classified(config):
        messages = history.to_provider(conversation, config)
        parameters = _parameters(instructions, tools)
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=5)
        is_direct = is_on_this_host(config.base_url or "")
        http = httpx2.AsyncClient(timeout=timeout, trust_env=False) if is_direct else None
        model = _model(config, key, http)
    # Only the step retries: it frees the worker meanwhile, and records each attempt.
    settings = ModelSettings(max_retries=0, request_timeout=TIMEOUT_SECONDS)
    if parameters.function_tools and model.profile.get(_TOOLS_OR_REASONING):
        settings["thinking"] = False

    async def send() -> Outcome:
        with _classified(config):
            async with http or nullcontext(), model:
                response = await direct.model_request(
                    model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
        return replies.to_outcome(response, conversation, config)

    return send()


@contextmanager
def _classified(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The original may quote the key, so it is neither logged nor chained.
        raise provider_errors.classify(error, config) from None


def _parameters(instructions: str, tools: Iterable[Tool]) -> ModelRequestParameters:
    return ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.schema,
                strict=False,
            )
            for tool in tools
        ],
        instruction_parts=[InstructionPart(instructions)] if instructions else None,
    )


def _model(config: ModelConfig, key: str, http: httpx2.AsyncClient | None) -> Model[Any]:
    name = config.name
    options: dict[str, Any] = {"api_key": key, "base_url": config.base_url, "http_client": http}
    if config.provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        return AnthropicModel(name, provider=AnthropicProvider(**options))
    if config.provider == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(name, provider=GoogleProvider(**options))
    from pydantic_ai.providers.openai import OpenAIProvider

    from stepwell_worker.plans.model.openai_chat import CompatibleChatModel

    return CompatibleChatModel(name, provider=OpenAIProvider(**options))
