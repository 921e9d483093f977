"""Chat Completions as the servers that imitate it really send them, put into the proper form."""

import json
from typing import Any

from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.plans.model.tool_calls import new_call_id

# The status that an error's code or type has when it is not sent inside an HTTP 200.
_STATUSES = {
    "invalid_api_key": 401,
    "insufficient_quota": 402,
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "server_error": 500,
    "internal_error": 500,
    "overloaded_error": 529,
}


def normalise(body: JsonObject) -> tuple[int, JsonObject]:
    """The status and the body that an HTTP 200 stands for.

    Only what Stepwell reads is kept, so a flaw elsewhere does not void a paid reply.
    """
    choices = (body.get("choices") or [])[:1]
    for holder in (body, *choices):
        # OpenRouter sends its 200 before the model starts, so a later error is in the body.
        if error := holder.get("error"):
            return _status(error, has_begun=bool(choices)), {"error": error}
    return 200, {
        "id": str(body.get("id") or ""),
        "object": "chat.completion",
        "created": 0,
        "model": str(body.get("model") or ""),
        "provider": "",  # OpenRouter's, which the library requires.
        "choices": [_choice(each) for each in choices if _says_anything(each)],
        "usage": _usage(body.get("usage") or {}),
    }


def _status(error: Any, has_begun: bool) -> int:
    fields = error if isinstance(error, dict) else {}
    for label in map(str, (fields.get("code"), fields.get("type"))):
        status = int(label) if label.isdecimal() else _STATUSES.get(label, 0)
        if 400 <= status < 600:
            return status
    return 502 if has_begun else 400


def _says_anything(choice: JsonObject) -> bool:
    """Without a message, a choice can tell why it has none, but cannot be an answer."""
    return bool(choice.get("message")) or (choice.get("finish_reason") or "stop") != "stop"


def _choice(choice: JsonObject) -> JsonObject:
    message = choice.get("message") or {}
    calls = message.get("tool_calls") or []
    if not calls and (older_form := message.get("function_call")):
        calls = [{"function": older_form}]
    unread = dict.fromkeys(("annotations", "audio", "function_call"))
    return {
        "index": 0,
        "finish_reason": choice.get("finish_reason") or "stop",
        "message": message | unread | {"role": "assistant", "tool_calls": list(map(_call, calls))},
    }


def _call(call: JsonObject) -> JsonObject:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    return {
        "id": str(call.get("id") or new_call_id()),
        "type": "function",
        "function": {
            "name": function.get("name") or "",
            "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
        },
        "extra_content": call.get("extra_content"),  # Gemini's signature.
    }


def _usage(usage: JsonObject) -> JsonObject:
    counts = {name: usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")}
    return usage | counts | {"total_tokens": usage.get("total_tokens") or sum(counts.values())}
