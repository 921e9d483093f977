"""The recorded conversation, as messages that any provider accepts."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.tool_calls import portable_call_id

RESULT_CHARACTERS = 100_000
# Mistral's chat template wants its own form of call ID, and a reply before each user's message.
_MISTRAL = re.compile(r"(mi|mini|magi|code|dev|math)stral|(mi|pi|vo)xtral", re.IGNORECASE)
_NO_REPLY = "[The run ended without a reply.]"
_DECLINED = (
    "This call needs a person's approval, and was declined. The tool did not fail, and no file has "
    "changed. Do not repeat the call as it is, or do the same by other means. Act on the reason, "
    "or say what is left undone."
)
_UNANSWERED = {
    "error": {
        "code": Code.TOOL_INTERRUPTED,
        "message": "The run ended before this call had a result. It changed no file.",
    }
}


def to_provider(messages: Sequence[JsonObject], config: ModelConfig) -> list[ModelMessage]:
    is_mistral = _MISTRAL.search(config.name) is not None
    history: list[ModelMessage] = []
    answers = {each["toolCallId"]: each for each in messages if each["role"] == "tool"}
    for message in messages:
        if message["role"] == "user":
            if is_mistral and history and isinstance(history[-1], ModelRequest):
                history.append(ModelResponse([TextPart(_NO_REPLY)]))
            _add(history, UserPromptPart(message["content"]))
        elif message["role"] == "assistant" and (
            message["toolCalls"] or message["content"].strip()
        ):
            is_own = message["native"]["model"] == config.identity
            response = _own_response(message, config) if is_own else _plain_response(message)
            if is_mistral or not is_own:
                for part in response.tool_calls:
                    part.tool_call_id = portable_call_id(part.tool_call_id)
            history.append(response)
            # Providers refuse a call without a result, such as a cancelled run leaves behind.
            for sent, call in zip(response.tool_calls, message["toolCalls"], strict=True):
                _add(history, _result(sent, answers.get(call["id"], _UNANSWERED)))
    return history


def _add(history: list[ModelMessage], part: UserPromptPart | ToolReturnPart) -> None:
    """Requests and responses alternate, also where a run ended with no reply."""
    if history and isinstance(last := history[-1], ModelRequest):
        last.parts = [*last.parts, part]
    else:
        history.append(ModelRequest([part]))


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


def _result(call: ToolCallPart, answer: JsonObject) -> ToolReturnPart:
    error = answer.get("error")
    if error and error["code"] == Code.APPROVAL_REJECTED:
        text = f"{_DECLINED}\nThe reason: {error['message']}"
        return ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome="denied")
    text = f"{error['code']}: {error['message']}" if error else _result_text(answer["result"])
    if (changed := answer.get("approvedArguments")) is not None:
        text = (
            f"[A person approved this call with other arguments: {_result_text(changed)}]\n{text}"
        )
    outcome: Literal["failed", "success"] = "failed" if error else "success"
    return ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome=outcome)


def _result_text(result: Json) -> str:
    value = _without_bytes(result)
    text = value if isinstance(value, str) and value.strip() else codec.dumps(value).decode()
    if len(text) <= RESULT_CHARACTERS:
        return text
    return (
        f"{text[:RESULT_CHARACTERS]}\n[Cut short: the result has {len(text):,} characters. "
        "Ask for less at a time.]"
    )


def _without_bytes(value: Json) -> Json:
    if codec.is_tagged(value):
        return f"[{len(value['data'].rstrip('=')) * 3 // 4} bytes of binary data, not shown]"
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    return [_without_bytes(item) for item in value] if isinstance(value, list) else value
