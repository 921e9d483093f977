"""A provider's reply, as the outcome of a step. Whatever it holds, the outcome can be stored."""

import json
import os
from collections.abc import Sequence
from typing import Any, NoReturn

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

from stepwell_store.codec import Json, JsonObject
from stepwell_store.errors import StepwellError
from stepwell_store.messages import Failure, Outcome
from stepwell_worker import results
from stepwell_worker.model.turn import ModelConfig
from stepwell_worker.steps.attempts import Transient

_KEPT = ("part_kind", "content", "id", "signature", "provider_name", "provider_details")
_CUT_OFF = (
    "Your reply reached its token limit, so none of its calls was executed. "
    "Send them again, fewer at a time or with shorter arguments."
)


def to_outcome(reply: ModelResponse, earlier: Sequence[JsonObject], config: ModelConfig) -> Outcome:
    content = _mended("".join(part.content for part in reply.parts if isinstance(part, TextPart)))
    calls, problems = _calls(reply, earlier)
    said = {"content": content, "toolCalls": calls}
    response = said | {"usage": _usage(reply), "finishReason": reply.finish_reason}
    if unusable := _unusable(reply, bool(calls)):
        error = StepwellError("model.failed", config.scrub(f"{config.identity} {unusable}"))
        return Outcome(error=Failure.of(error), response=response)
    # Saying nothing after a tool's result is how some models say that they have finished.
    is_blank = not calls and not content.strip() and earlier[-1]["role"] == "user"
    if is_blank or (reply.finish_reason == "error" and not calls):
        raise Transient(
            "model.failed", f"{config.identity} gave an empty or broken reply. Reword the message."
        )
    native = {
        "model": config.identity,
        "providerName": reply.provider_name,
        "parts": [
            {name: _mended(value) for name in _KEPT if (value := getattr(part, name, None))}
            for part in reply.parts
            if isinstance(part, TextPart | ThinkingPart | ToolCallPart)
        ],
        "problems": problems,
    }
    return Outcome(response=response, message={"role": "assistant", **said, "native": native})


def _unusable(reply: ModelResponse, has_calls: bool) -> str | None:
    details = reply.provider_details or {}
    if reply.finish_reason == "content_filter" or details.get("refusal"):
        reason = details.get("refusal") or details.get("block_reason") or "its content filter"
        return f"refused to answer ({reason}). Reword the message."
    if reply.finish_reason == "length" and not has_calls:
        return (
            "was cut off at its token limit; the model.response event has what it wrote. "
            "Ask for a shorter answer, or for one written to files."
        )
    return None


def _usage(reply: ModelResponse) -> JsonObject:
    usage = reply.usage
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cache_read_tokens,
        "cacheWriteTokens": usage.cache_write_tokens,
    }


def _calls(
    reply: ModelResponse, earlier: Sequence[JsonObject]
) -> tuple[list[JsonObject], list[str | None]]:
    """The calls, with IDs unique in the conversation, and for each why it must not execute."""
    taken = {call["id"] for message in earlier for call in message.get("toolCalls", ())}
    calls, problems = [], []
    for part in reply.parts:
        if isinstance(part, ToolCallPart):
            call_id = _mended(part.tool_call_id)
            if not call_id or call_id in taken:
                call_id = f"call_{os.urandom(12).hex()}"
            taken.add(call_id)
            arguments, problem = parse_arguments(part.args)
            name = _mended(part.tool_name or "unnamed")[:200]
            calls.append({"id": call_id, "toolName": name, "arguments": arguments})
            problems.append(_CUT_OFF if reply.finish_reason == "length" else problem)
    return calls, problems


def parse_arguments(given: Any) -> tuple[Json, str | None]:
    """An object and None; or else the text as it came, and what the model is told of it."""
    try:
        value = given
        if isinstance(given, str):
            value = json.loads(given.strip() or "{}", parse_constant=_no_constant)
        if value is None or isinstance(value, dict):
            return results.to_json(value or {}), None
        problem = "they are not an object"
    except ValueError as error:
        problem = f"they are not valid JSON ({error})"
    except (StepwellError, RecursionError):
        problem = (
            "they hold a lone surrogate or an integer of over 64 bits, or are too deep or too large"
        )
    text = _mended(given) if isinstance(given, str) else None
    return text, f"The arguments cannot be used: {problem}. Call again with one JSON object."


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def _mended(value: Any) -> Any:
    """With U+FFFD for each lone surrogate, which JSON can spell but UTF-8 cannot."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {_mended(key): _mended(item) for key, item in value.items()}
    return [_mended(item) for item in value] if isinstance(value, list) else value
