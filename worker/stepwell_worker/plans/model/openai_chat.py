"""Chat Completions, as the servers that imitate it really send them."""

import json
from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel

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


class CompatibleChatModel(OpenAIChatModel):
    """Each method is one of the library's hooks for subclasses."""

    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        """Only what Stepwell reads is validated, so a flaw elsewhere does not void a paid reply."""
        body = response.model_dump(warnings=False)
        choices = (body.get("choices") or [])[:1]
        for holder in (body, *choices):
            if error := holder.get("error"):
                self._raise_error(error, is_alone=not choices)
        return LenientChatCompletion.model_validate(
            {
                "id": "",
                "object": "chat.completion",
                "created": 0,
                "model": body.get("model") or self.model_name,
                "choices": [_choice(each) for each in choices if _says_anything(each)],
                "usage": _usage(body.get("usage") or {}),
            }
        )

    def _raise_error(self, error: Any, is_alone: bool) -> None:
        """OpenRouter sends its 200 before the model starts, so a later error is in the body."""
        fields = error if isinstance(error, dict) else {}
        for label in map(str, (fields.get("code"), fields.get("type"))):
            status = int(label) if label.isdecimal() else _STATUSES.get(label, 0)
            if 400 <= status < 600:
                raise ModelHTTPError(status, self.model_name, error)
        if is_alone:
            raise ModelAPIError(self.model_name, repr(error))
        # The server took the request, and failed part-way through its answer.
        raise ModelHTTPError(502, self.model_name, error)

    def _process_provider_details(self, response: ChatCompletion) -> dict[str, Any] | None:
        details = super()._process_provider_details(response) or {}
        if reasoning := getattr(response.choices[0].message, "reasoning_details", None):
            details["reasoning_details"] = reasoning
        return details

    def _map_model_response(self, message: ModelResponse) -> Any:
        mapped = super()._map_model_response(message)
        if mapped and (reasoning := (message.provider_details or {}).get("reasoning_details")):
            return {**mapped, "reasoning_details": reasoning}
        return mapped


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
