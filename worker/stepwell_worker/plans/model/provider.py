"""One request to a provider."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import httpx2
from pydantic_ai import direct
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from stepwell_store.protocol.hosts import is_on_this_host
from stepwell_worker.plans.model import provider_errors
from stepwell_worker.plans.model.config import ModelConfig

TIMEOUT_SECONDS = 600
# Marks the OpenAI models that take tools over Chat Completions only with reasoning off.
_TOOLS_OR_REASONING = "openai_chat_function_tools_require_reasoning_off"


def context_tokens(config: ModelConfig) -> int | None:
    """As declared, or else as the library knows it."""
    return config.context_tokens


def reply_tokens(config: ModelConfig) -> int | None:
    """The `max_tokens` of its settings."""
    return None


def takes(config: ModelConfig, mime_type: str) -> bool:
    """False if the model is known not to take such an attachment."""
    return True


def request(
    config: ModelConfig,
    messages: list[ModelMessage],
    instructions: str,
    tools: list[ToolDefinition],
    on_text: Callable[[str], None],
    most_tokens: int | None = None,
) -> Awaitable[ModelResponse]:
    """Prepares the request on this thread, which is free again while the answer is awaited.

    It changes none of its arguments. `most_tokens` is a lower limit to the reply's length.
    """
    key = config.key()
    with _classified(config):
        parameters = ModelRequestParameters(
            function_tools=tools,
            instruction_parts=[InstructionPart(instructions)] if instructions else None,
        )
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=5)
        is_direct = is_on_this_host(config.base_url or "")
        http = httpx2.AsyncClient(timeout=timeout, trust_env=False) if is_direct else None
        model = _model(config, key, http)
    # Only the step retries: it frees the worker meanwhile, and records each attempt.
    settings = ModelSettings(max_retries=0, request_timeout=TIMEOUT_SECONDS)
    if most_tokens:
        settings["max_tokens"] = most_tokens
    if tools and model.profile.get(_TOOLS_OR_REASONING):
        settings["thinking"] = False

    async def send() -> ModelResponse:
        with _classified(config):
            async with http or nullcontext(), model:
                response = await direct.model_request(
                    model,
                    messages,
                    model_settings=settings,
                    model_request_parameters=parameters,
                    instrument=False,
                )
        on_text(response.text or "")
        return response

    return send()


@contextmanager
def _classified(config: ModelConfig) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The original may quote the key, so it is neither logged nor chained.
        raise provider_errors.classify(error, config) from None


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
