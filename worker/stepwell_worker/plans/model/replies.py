"""A provider's reply, as the outcome of a step. Whatever it holds, the outcome can be stored."""

import json
from collections.abc import Set
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import FinishReason, ModelResponse, TextPart, ThinkingPart, ToolCallPart

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import Usage
from stepwell_store.protocol.messages import Failure, Outcome
from stepwell_worker.plans.model import provider_errors
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.tool_calls import new_call_id, parse_arguments
from stepwell_worker.steps.attempts import Transient

_KEPT = ("part_kind", "content", "id", "signature", "provider_name", "provider_details")
# Of a whole reply: OpenRouter's signed reasoning, and Anthropic's note that it dropped stale
# reasoning, without which it refuses each later request once.
_KEPT_DETAILS = ("reasoning_details", "input_transformations")
# Servers' own finish reasons. The library reads most of them as none, which passes for an answer.
_BROKEN = (
    "error",
    "insufficient_system_resource",
    "network_error",
    "abort",
    "repetition",
    "incomplete",
    "failed",
    "cancelled",
)
_CONTEXT_FULL = ("model_context_window_exceeded", "model_length")
_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys((*_BROKEN, "other", "function_call_filter"), "error"),
    **dict.fromkeys((*_CONTEXT_FULL, "length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "sensitive", "guardrail_intervened"), "content_filter"),
}
_CUT_OFF = (
    "Your reply reached its token limit, so none of its calls was executed. "
    "Send them again, fewer at a time or with shorter arguments."
)


def to_outcome(
    reply: ModelResponse, config: ModelConfig, taken_ids: Set[str], follows_user: bool
) -> Outcome:
    """`taken_ids` are those of the earlier calls that the model was sent."""
    ending = _ending(reply)
    reply = replace(reply, finish_reason=_FINISH_REASONS.get(ending, reply.finish_reason))
    content = storable("".join(part.content for part in reply.parts if isinstance(part, TextPart)))
    calls, problems = _calls(reply, taken_ids)
    fields = {"content": content, "toolCalls": calls}
    response = fields | {
        "usage": usage_of(reply),
        "finishReason": reply.finish_reason,
        "model": config.name,
    }
    if ending in _CONTEXT_FULL:
        return Outcome(
            error=Failure.of(provider_errors.context_exceeded(config, ending)), response=response
        )
    if unusable := _unusable(reply, bool(calls)):
        error = StepwellError(Code.MODEL_FAILED, config.scrub(f"{config.identity} {unusable}"))
        return Outcome(error=Failure.of(error), response=response)
    if ending in _BROKEN or (reply.finish_reason == "error" and not calls):
        raise Transient(
            Code.MODEL_FAILED,
            f"{config.identity} broke off its reply ({ending}). Resume the run, or reword the "
            "message.",
        )
    # Saying nothing after a tool's result is how some models say that they have finished.
    if not calls and not content.strip() and follows_user:
        raise Transient(
            Code.MODEL_FAILED, f"{config.identity} gave an empty reply. Reword the message."
        )
    native = {
        "model": config.identity,
        "providerName": reply.provider_name,
        "parts": [
            {name: storable(value) for name in _KEPT if (value := getattr(part, name, None))}
            for part in reply.parts
            if isinstance(part, TextPart | ThinkingPart | ToolCallPart)
        ],
        "problems": problems,
    }
    details = reply.provider_details or {}
    if kept := {name: details[name] for name in _KEPT_DETAILS if details.get(name)}:
        # As text, since the store takes less than JSON can spell.
        native |= {"host": config.host, "providerDetails": json.dumps(storable(kept))}
    return Outcome(response=response, message={"role": "assistant", **fields, "native": native})


def _ending(reply: ModelResponse) -> str:
    """The server's own finish reason, without the cause in Gemini's "content_filter: SAFETY"."""
    given = (reply.provider_details or {}).get("finish_reason", "")
    # A stream that closed before its last event, or a body with neither a reply nor a reason.
    if reply.state != "complete" or not (reply.parts or reply.finish_reason or given):
        return "incomplete"
    return str(given).partition(":")[0].lower()


def _unusable(reply: ModelResponse, has_calls: bool) -> str | None:
    details = reply.provider_details or {}
    if reply.finish_reason == "content_filter" or details.get("refusal"):
        reason = details.get("refusal") or details.get("block_reason") or "its content filter"
        return f"refused to answer ({reason}). Reword the message."
    if reply.finish_reason == "length" and not has_calls:
        return (
            "was cut off at its token limit; the model.response event has what it wrote. "
            "Ask for a shorter answer or for one written to files, or raise settings.max_tokens."
        )
    return None


def usage_of(reply: ModelResponse) -> Usage:
    usage = reply.usage
    return {
        "inputTokens": usage.input_tokens,
        "outputTokens": usage.output_tokens,
        "cacheReadTokens": usage.cache_read_tokens,
        "cacheWriteTokens": usage.cache_write_tokens,
    }


def _calls(reply: ModelResponse, taken_ids: Set[str]) -> tuple[list[JsonObject], list[str | None]]:
    """The calls, with IDs unique in the conversation, and for each why it must not execute."""
    taken = set[str]()
    calls, problems = [], []
    for part in reply.parts:
        if isinstance(part, ToolCallPart):
            call_id = storable(part.tool_call_id)
            while not call_id or call_id in taken or call_id in taken_ids:
                call_id = new_call_id()
            taken.add(call_id)
            arguments, problem = _arguments(part.args)
            name = storable(part.tool_name or "unnamed")[:200]
            calls.append({"id": call_id, "toolName": name, "arguments": arguments})
            problems.append(_CUT_OFF if reply.finish_reason == "length" else problem)
    return calls, problems


def _arguments(given: Any) -> tuple[JsonObject | str | None, str | None]:
    """An object and None; or else the text as it came, and what the model is told of it."""
    parsed = parse_arguments(given)
    if isinstance(parsed, dict):
        return parsed, None
    text = storable(given) if isinstance(given, str) else None
    return text, f"The arguments cannot be used: {parsed}. Call again with one JSON object."


def storable(value: Any) -> Any:
    """With U+FFFD for each lone surrogate, which JSON can spell but UTF-8 cannot."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {storable(key): storable(item) for key, item in value.items()}
    return [storable(item) for item in value] if isinstance(value, list) else value
