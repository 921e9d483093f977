"""The recorded conversation, as messages that any provider accepts."""

from collections.abc import Sequence
from typing import Literal

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_worker.plans.model import native
from stepwell_worker.plans.model.config import ModelConfig

RESULT_CHARACTERS = 100_000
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
    is_mistral = native.is_mistral(config)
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
            response = native.to_response(message, config)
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
