"""The recorded conversation, as messages that any provider accepts."""

import hashlib
import re
from collections.abc import Iterator, Sequence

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

from stepwell_store import codec
from stepwell_store.codec import Json, JsonObject

RESULT_CHARACTERS = 100_000
_UNANSWERED = {
    "error": {
        "code": "tool.interrupted",
        "message": "The run ended before this call had a result. It changed no file.",
    }
}


def to_provider(messages: Sequence[JsonObject], identity: str) -> list[ModelMessage]:
    history: list[ModelMessage] = []
    answers = {each["toolCallId"]: each for each in messages if each["role"] == "tool"}
    for message in messages:
        if message["role"] == "user":
            _add(history, UserPromptPart(message["content"]))
        elif message["role"] == "assistant" and (
            message["toolCalls"] or message["content"].strip()
        ):
            response = _response(message, message["native"]["model"] == identity)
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


def _response(message: JsonObject, is_own: bool) -> ModelResponse:
    if is_own:
        return ModelResponse(
            list(_own_parts(message)), provider_name=message["native"]["providerName"]
        )
    text = [TextPart(message["content"])] if message["content"].strip() else []
    # Each provider has its own rules for an ID; these letters meet them all.
    calls = [
        _call(call, f"call_{hashlib.sha256(call['id'].encode()).hexdigest()[:24]}", {})
        for call in message["toolCalls"]
    ]
    return ModelResponse([*text, *calls])


def _own_parts(message: JsonObject) -> Iterator[ModelResponsePart]:
    calls = iter(message["toolCalls"])
    for fields in message["native"]["parts"]:
        if fields["part_kind"] == "tool-call":
            call = next(calls)
            yield _call(call, call["id"], fields)
        else:
            kind = ThinkingPart if fields["part_kind"] == "thinking" else TextPart
            yield kind(**{"content": ""} | fields)


def _call(call: JsonObject, call_id: str, fields: JsonObject) -> ToolCallPart:
    """Providers check old calls too, so a bad name or bad arguments must not go back as such."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call["toolName"])[:64]
    arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
    return ToolCallPart(name, arguments, call_id, **fields)


def _result(call: ToolCallPart, answer: JsonObject) -> ToolReturnPart:
    if error := answer.get("error"):
        text = f"{error['code']}: {error['message']}"
        return ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome="failed")
    return ToolReturnPart(call.tool_name, _shown(answer["result"]), call.tool_call_id)


def _shown(result: Json) -> str:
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
