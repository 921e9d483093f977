"""A recorded reply, in the form that a model takes back."""

import json
import re
from collections.abc import Iterator

from pydantic_ai.messages import (
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.tool_calls import portable_call_id

_MISTRAL = re.compile(r"(mi|mini|magi|code|dev|math)stral|(mi|pi|vo)xtral", re.IGNORECASE)


def is_mistral(config: ModelConfig) -> bool:
    """Its chat template wants its own form of call ID, and a reply before each user's message."""
    return _MISTRAL.search(config.name) is not None


def to_response(message: JsonObject, config: ModelConfig) -> ModelResponse:
    is_own = message["native"]["model"] == config.identity
    response = _own_response(message, config) if is_own else _plain_response(message)
    if is_mistral(config) or not is_own:
        for part in response.tool_calls:
            part.tool_call_id = portable_call_id(part.tool_call_id)
    return response


def _plain_response(message: JsonObject) -> ModelResponse:
    text = [TextPart(message["content"])] if message["content"].strip() else []
    return ModelResponse([*text, *(_call(call, {}) for call in message["toolCalls"])])


def _own_response(message: JsonObject, config: ModelConfig) -> ModelResponse:
    native = message["native"]
    # Another host may serve a model of the same name, and refuse fields that it does not know.
    details = native.get("providerDetails") if native.get("host") == config.host else None
    return ModelResponse(
        list(_own_parts(message)),
        provider_name=native["providerName"],
        provider_details=json.loads(details) if details else None,
    )


def _own_parts(message: JsonObject) -> Iterator[ModelResponsePart]:
    calls = iter(message["toolCalls"])
    for fields in message["native"]["parts"]:
        if fields["part_kind"] == "tool-call":
            yield _call(next(calls), fields)
        else:
            kind = ThinkingPart if fields["part_kind"] == "thinking" else TextPart
            yield kind(**{"content": ""} | fields)


def _call(call: JsonObject, fields: JsonObject) -> ToolCallPart:
    """Providers check old calls too, so a bad name or bad arguments must not go back as such."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call["toolName"])[:64]
    arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
    return ToolCallPart(name, arguments, call["id"], **fields)
