"""A model's reply, as a run's events show it."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart

from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.plans.model.tool_calls import parse_arguments


def response(replies: Sequence[ModelResponse]) -> JsonObject:
    """The `model.response` of a step: its last reply, with the usage of them all."""
    last, used = replies[-1], [each.usage for each in replies]
    return {
        "model": last.model_name or "unnamed",
        "content": "".join(part.content for part in last.parts if isinstance(part, TextPart)),
        "toolCalls": [
            {"id": call.tool_call_id, "toolName": call.tool_name, "arguments": arguments(call)}
            for call in last.tool_calls
        ],
        "usage": {
            "inputTokens": sum(each.input_tokens for each in used),
            "outputTokens": sum(each.output_tokens for each in used),
            "cacheReadTokens": sum(each.cache_read_tokens for each in used),
            "cacheWriteTokens": sum(each.cache_write_tokens for each in used),
        },
        "finishReason": last.finish_reason,
    }


def arguments(call: ToolCallPart) -> JsonObject | str:
    """An object if it can be stored, and else the text as it came."""
    parsed = parse_arguments(call.args)
    return parsed if isinstance(parsed, dict) else call.args_as_json_str()
