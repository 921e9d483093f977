"""One request to a provider."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import httpx2
from pydantic_ai import direct
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.hosts import is_on_this_host
from stepwell_store.protocol.messages import Outcome
from stepwell_worker.plans.model import history, provider_errors, replies
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.steps.execution import Abandoned
from stepwell_worker.tools.declaration import Tool

TIMEOUT_SECONDS = 600
_CHECK_SECONDS = 0.1
# Marks the OpenAI models that take tools over Chat Completions only with reasoning off.
_TOOLS_OR_REASONING = "openai_chat_function_tools_require_reasoning_off"


def request(
    config: ModelConfig,
    instructions: str,
    conversation: Sequence[JsonObject],
    tools: Iterable[Tool],
    is_cancelled: Callable[[], bool],
) -> Outcome:
    """Blocks, on an event loop of its own, so it neither delays async tools nor waits on one."""
    key = config.key()
    try:
        messages = history.to_provider(conversation, config)
        parameters = _parameters(instructions, tools)
        response = asyncio.run(_send(config, key, messages, parameters, is_cancelled))
    except Exception as error:
        # The original may quote the key, so it is neither logged nor chained.
        raise provider_errors.classify(error, config) from None
    if response is None:
        raise Abandoned(timed_out=False)
    return replies.to_outcome(response, conversation, config)


async def _send(
    config: ModelConfig,
    key: str,
    messages: list[ModelMessage],
    parameters: ModelRequestParameters,
    is_cancelled: Callable[[], bool],
) -> ModelResponse | None:
    is_direct = is_on_this_host(config.base_url or "")
    timeout = httpx2.Timeout(TIMEOUT_SECONDS, connect=5)
    http = httpx2.AsyncClient(timeout=timeout, trust_env=False) if is_direct else None
    model = _model(config, key, http)
    # Only the step retries: it frees the worker meanwhile, and records each attempt.
    settings = ModelSettings(max_retries=0, request_timeout=TIMEOUT_SECONDS)
    if parameters.function_tools and model.profile.get(_TOOLS_OR_REASONING):
        settings["thinking"] = False
    async with http or nullcontext(), model:
        task = asyncio.create_task(
            direct.model_request(
                model,
                messages,
                model_settings=settings,
                model_request_parameters=parameters,
                instrument=False,
            )
        )
        while not is_cancelled():
            if (await asyncio.wait([task], timeout=_CHECK_SECONDS))[0]:
                return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        return None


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
