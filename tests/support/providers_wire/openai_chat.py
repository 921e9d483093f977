"""OpenAI's Chat Completions, after `ChatCompletion` and `ChatCompletionChunk` in its SDK."""

import json
import re
from itertools import pairwise

from tests.support.providers_wire.common import (
    USAGE,
    Fault,
    Format,
    as_json,
    blocks,
    fragments,
    media_type,
)

# Reported: its refusal lists them.
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")  # SDK: FunctionDefinition.name


class OpenAIChat(Format):
    route = r"(?<!/api)/v1/chat/completions"
    base = "/v1"
    longest_id = 40  # vercel/ai#5171

    def reply(self, reply, calls):
        message = {"role": "assistant", "content": reply.text or None, "refusal": None}
        if reply.ending == "refusal":
            message |= {"content": None, "refusal": reply.text}
        if reply.thought:
            message |= self.reasoning(reply.thought)
        if calls:
            message["tool_calls"] = [
                {"type": "function", "function": {"name": name, "arguments": as_json(given)}}
                | ({} if call_id is None else {"id": call_id})
                for name, given, call_id in calls
            ]
        finish = "length" if reply.ending == "length" else "tool_calls" if calls else "stop"
        choice = {"message": message | reply.extra, "finish_reason": reply.finish or finish}
        (sent, made), (read, written) = reply.usage or USAGE, reply.cached
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1_700_000_000,
            "model": "gpt-5.5",
            "choices": [{"index": 0, **choice}],
            "usage": {
                "prompt_tokens": sent,
                "completion_tokens": made,
                "total_tokens": sent + made,
                "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            },
        }

    def reasoning(self, thought):
        """OpenAI sends none. This is the field of DeepSeek, vLLM and llama.cpp."""
        return {"reasoning_content": thought}

    def events(self, answer, pieces, request):
        [choice] = answer["choices"]
        head = {name: answer[name] for name in answer if name not in ("choices", "usage")}
        head["object"] = "chat.completion.chunk"
        for delta in self.deltas(dict(choice["message"]), pieces):
            yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        ending = {name: choice[name] for name in choice if name != "message"}
        yield head | {"choices": [ending | {"delta": {}}]}
        if self.reports_usage(request):
            yield head | {"choices": [], "usage": answer["usage"]}
        yield "[DONE]"

    def deltas(self, message, pieces):
        yield {"role": message.pop("role"), "content": ""}
        calls = message.pop("tool_calls", ())
        texts = {name: message.pop(name) for name in ("content", "refusal")}
        yield from self.reasoning_deltas(message)
        for name, text in texts.items():
            if text:
                yield from ({name: piece} for piece in pieces or fragments(text))
        for index, call in enumerate(calls):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            yield {"tool_calls": [opening]}
            for piece in fragments(call["function"]["arguments"]):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    def reasoning_deltas(self, fields):
        for piece in fragments(fields.pop("reasoning_content", "")):
            yield {"reasoning_content": piece}
        if fields:
            yield fields

    def reports_usage(self, request):
        """SDK: ChatCompletionStreamOptionsParam.include_usage."""
        return request.get("stream_options", {}).get("include_usage")

    def frame(self, event):
        return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    def is_output(self, event):
        if isinstance(event, str) or not event["choices"]:
            return False
        delta = event["choices"][0]["delta"]
        arguments = (call["function"]["arguments"] for call in delta.get("tool_calls", ()))
        return bool(delta.get("content") or delta.get("refusal") or any(arguments))

    def fault(self, fault):
        kind = "invalid_request_error" if fault.status < 500 else "server_error"
        error = {"message": fault.message, "type": kind, "param": None, "code": fault.code}
        return {"error": error}

    def stream_error(self, sent):
        # The SDK's `Stream` raises for any event that has an `error`.
        return self.fault(Fault(500, "The server had an error while processing your request."))

    def too_long(self, tokens, limit):
        """archi-physics/archi#497."""
        message = (
            f"Input tokens exceed the configured limit of {limit} tokens. Your messages "
            f"resulted in {tokens} tokens. Please reduce the length of the messages."
        )
        return Fault(400, message, code="context_length_exceeded")

    def problems(self, request):
        messages = request["messages"]
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        for name in [*self.tools(request), *(call["function"]["name"] for call in calls)]:
            if not NAME.fullmatch(name):
                yield f"Invalid function name {name!r}: string does not match pattern."
        if self.longest_id and any(len(call["id"]) > self.longest_id for call in calls):
            yield "Invalid 'tool_calls.id': string too long."
        # Reported of DeepSeek and other servers of this format.
        if len({call["id"] for call in calls}) < len(calls):
            yield "Duplicate value for 'tool_call_id'."
        yield from _pairing_problems(messages)
        for message in messages:
            # SDK: ChatCompletionAssistantMessageParam.content. The words are as reported.
            if message.get("content") is None and not message.get("tool_calls"):
                yield "Invalid value for 'content': expected a string, got null."
            for block in blocks(message):
                yield from _attachment_problems(message["role"], block)
        if "stral" in request["model"]:
            yield from _mistral_problems(messages, calls)

    def tools(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", ())]


def _pairing_problems(messages):
    """microsoft/promptflow#3130 quotes both."""
    waiting = []
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] in waiting:
                waiting.remove(message["tool_call_id"])
                continue
            yield "Messages with role 'tool' must be a response to a message with 'tool_calls'."
        if waiting:
            yield (
                "An assistant message with 'tool_calls' must be followed by tool messages "
                f"responding to each 'tool_call_id'. These did not have one: {', '.join(waiting)}"
            )
        waiting = [call["id"] for call in message.get("tool_calls", ())]


def _attachment_problems(role, block):
    """SDK: only ChatCompletionUserMessageParam has such parts. That a file is a PDF is assumed."""
    if block["type"] in ("image_url", "file") and role != "user":
        yield "Images and files are only allowed for messages with role 'user'."
    elif block["type"] == "image_url":
        if media_type(block["image_url"]["url"]) not in (*IMAGES, None):
            yield "You uploaded an unsupported image."
    elif block["type"] == "file":
        kind = media_type(block["file"].get("file_data", ""))
        if kind not in ("application/pdf", None):
            yield "Invalid file data: unsupported MIME type."


def _mistral_problems(messages, calls):
    if not all(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]) for call in calls):
        yield "A call's ID must be nine letters or digits."
    for before, after in pairwise(message["role"] for message in messages):
        if after == "user" and before in ("user", "tool"):
            yield f"The role 'user' cannot follow '{before}'."
