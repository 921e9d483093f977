"""A declared model as one of pydantic-ai's, with its provider and client, kept for the process."""

import inspect
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider_class

from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.plans.model import request_settings, shortcuts
from stepwell_worker.plans.model.config import ModelConfig, load_libraries
from stepwell_worker.plans.model.transport import Transport

_OWN_HOSTS = {
    "openai": "api.openai.com",
    "anthropic": "api.anthropic.com",
    "google": "generativelanguage.googleapis.com",
}
# On these, whoever runs the server chooses the names.
_SELF_HOSTED = ("azure", "litellm", "ollama", "vllm")
# Their SDKs take no httpx2 client.
_OWN_CLIENT = ("bedrock", "cohere", "github", "groq", "huggingface", "xai")
# The library warns if these are given a timeout or a number of retries with a request.
_FIXED_CLIENT = ("BedrockConverseModel", "XaiModel")


class Streaming(IntEnum):
    """What a request asks for. Each is tried if the server refuses the one above."""

    OFF = 0
    WITHOUT_OPTIONS = 1
    ON = 2


@dataclass
class Endpoint:
    model: Model[Any]
    settings: dict[str, Any]
    is_chat: bool
    """It speaks Chat Completions through OpenAI's SDK."""
    is_elsewhere: bool
    """Its server may only imitate the provider's, so a model's name proves nothing."""
    streaming: Streaming = Streaming.ON


_lock = threading.Lock()
_endpoints: dict[tuple[int, ModelConfig, str | None], Endpoint] = {}


def endpoint(config: ModelConfig) -> Endpoint:
    load_libraries(config)
    key = config.key()
    known_as = os.getpid(), config, key
    if found := _endpoints.get(known_as):
        return found
    with _lock:
        if known_as not in _endpoints:
            try:
                _endpoints[known_as] = _build(config, key)
            except StepwellError:
                raise
            except Exception as error:
                raise config.refusal(f"{error}".partition(" To try Pydantic AI")[0]) from None
        return _endpoints[known_as]


def _build(config: ModelConfig, key: str | None) -> Endpoint:
    provider = _provider(config, key)
    model: Model[Any]
    if config.provider in ("openai", "openai-chat"):
        from stepwell_worker.plans.model.openai_chat import CompatibleChatModel

        model = CompatibleChatModel(config.name, provider=provider)
    else:
        model = infer_model(f"{config.provider}:{config.name}", lambda _: provider)
    _ = model.profile  # The library may refuse a name only now.
    if config.family in _OWN_HOSTS and config.provider != "google-cloud":
        is_elsewhere = urlsplit(provider.base_url).hostname != _OWN_HOSTS[config.family]
    else:
        is_elsewhere = bool(config.base_url) or config.family in _SELF_HOSTED
    settings = request_settings.resolve(config, model, is_elsewhere)
    # Only the step retries: it frees the worker meanwhile, and records each attempt.
    settings |= {"max_retries": 0, "timeout": _timeout(config)}
    client: Any = getattr(model, "client", None)
    if type(model).__name__ in _FIXED_CLIENT:
        del settings["max_retries"], settings["timeout"]
    elif hasattr(client, "max_retries"):
        client.max_retries = settings.pop("max_retries")  # Or each request would copy the client.
    bases = {base.__name__ for base in type(model).__mro__}
    is_chat = "OpenAIChatModel" in bases
    shortcuts.remember_schemas(model)
    if is_chat:
        shortcuts.skip_transform(client.chat.completions, "messages")
    elif "OpenAIResponsesModel" in bases:
        shortcuts.skip_transform(client.responses, "input")
    return Endpoint(model, settings, is_chat, is_elsewhere)


def _provider(config: ModelConfig, key: str | None) -> Provider[Any]:
    make: Callable[..., Provider[Any]]
    name = config.provider.removeprefix("gateway/")
    if config.family == "gateway":
        from pydantic_ai.providers.gateway import gateway_provider

        make = partial(gateway_provider, name)
        taken = inspect.signature(make).parameters
    else:
        make = kind = infer_provider_class(name)
        taken = inspect.signature(kind.__init__).parameters  # A deprecated class hides its own.
    options: dict[str, Any] = {}
    for setting, value, spellings in (
        ("base_url", config.base_url, ("base_url", "api_base", "azure_endpoint")),
        ("api_key_env", key, ("api_key", "token")),
    ):
        if value is not None:
            spelling = next((each for each in spellings if each in taken), None)
            if spelling is None:
                raise config.refusal(f"{config.provider} takes no {setting}")
            options[spelling] = value
    if "aws_read_timeout" in taken:
        options["aws_read_timeout"] = _timeout(config)
    if "http_client" in taken and name not in _OWN_CLIENT:
        options["http_client"] = httpx2.AsyncClient(
            transport=Transport(), timeout=request_settings.TIMEOUT_SECONDS
        )
    return make(**options)


def _timeout(config: ModelConfig) -> float:
    """For SDKs with clients of their own, which must not give up before Stepwell does."""
    limit = config.settings.get("timeout", request_settings.TIMEOUT_SECONDS)
    return float(max(limit, config.settings.get("first_event_timeout", 0)))
