"""Anthropic's Messages API, after `Message` and `RawMessageStreamEvent` in its SDK."""

import json
import re
from itertools import groupby, takewhile

from tests.support.providers_wire.common import SIGNATURE, USAGE, Fault, Format, blocks, fragments

ERRORS = {  # SDK: ErrorType, and RequestTooLargeError
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
MEDIA = {  # SDK: Base64ImageSourceParam, Base64PDFSourceParam
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
    "document": ("application/pdf",),
}


class Anthropic(Format):
    route = r"/v1/messages(\?|$)"

    def reply(self, reply, calls):
        content = []
        if reply.thought:
            content.append({"type": "thinking", "thinking": reply.thought, "signature": SIGNATURE})
            content.append({"type": "redacted_thinking", "data": "opaque"})
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        content += [
            {"type": "tool_use", "id": call_id, "name": name, "input": given}
            for name, given, call_id in calls
        ]
        usual = "tool_use" if calls else "end_turn"
        stop = {"length": "max_tokens", "refusal": "refusal"}.get(reply.ending, usual)
        (sent, made), (read, written) = reply.usage or USAGE, reply.cached
        return reply.extra | {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-5-5",
            "content": content,
            "stop_reason": reply.finish or stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": sent - read - written,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
                "output_tokens": made,
            },
        }

    def events(self, answer, pieces, request):
        usage = answer["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": answer | opening}
        yield {"type": "ping"}
        for index, block in enumerate(answer["content"]):
            empty, deltas = _taken_apart(block, pieces)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": answer["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def is_output(self, event):
        delta = event.get("delta", {})
        return bool(delta.get("text") or delta.get("partial_json"))

    def fault(self, fault):
        kind = ERRORS.get(fault.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": fault.message}}

    def stream_error(self, sent):
        return self.fault(Fault(529, "Overloaded"))

    def too_long(self, tokens, limit):
        """Reported."""
        return Fault(400, f"prompt is too long: {tokens} tokens > {limit} maximum")

    def problems(self, request):
        messages = request["messages"]
        # Since Claude 4.6: agenticloops-ai/agentic-ai-engineering#43.
        if not messages or messages[-1]["role"] == "assistant":
            yield "The conversation must end with a user message."
        if not all(message["content"] for message in messages):  # Reported.
            yield "all messages must have non-empty content"
        for name in self.tools(request):  # Reported, as is the next.
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name):
                yield f"tools: name {name!r} should match pattern"
        if len(set(self.tools(request))) < len(self.tools(request)):
            yield "tools: Tool names must be unique."
        content = [block for message in messages for block in blocks(message)]
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        if len(set(calls)) < len(calls):  # Reported.
            yield "`tool_use` ids must be unique"
        yield from _pairing_problems(messages)
        inner = [each for b in content if b["type"] == "tool_result" for each in blocks(b)]
        for block in content + inner:
            yield from _block_problems(block)
        system = blocks({"content": request.get("system")})
        marked = [*request.get("tools", ()), *system, *content, *inner, request]
        yield from breakpoint_problems(marked)

    def tools(self, request):
        return [tool["name"] for tool in request.get("tools", ())]


def _taken_apart(block, pieces):
    """The fields that a block starts with, and the deltas that fill them."""
    if block["type"] == "text":
        texts = pieces or fragments(block["text"])
        return {"text": ""}, [{"type": "text_delta", "text": each} for each in texts]
    if block["type"] == "thinking":
        texts = fragments(block["thinking"])
        deltas = [{"type": "thinking_delta", "thinking": each} for each in texts]
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {"thinking": "", "signature": ""}, [*deltas, signature]
    if block["type"] == "tool_use":
        texts = ["", *fragments(json.dumps(block["input"]))]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in texts]
    return {}, []


def _pairing_problems(messages):
    """anthropics/claude-code#8210 and #13460. SDK: MessageCreateParams joins turns of one role."""
    waiting = []
    for _, same in groupby(messages, lambda message: message["role"]):
        turn = [block for message in same for block in blocks(message)]
        results = [block["tool_use_id"] for block in turn if block["type"] == "tool_result"]
        if unexpected := set(results) - set(waiting):
            yield f"unexpected `tool_use_id` found in `tool_result` blocks: {sorted(unexpected)}"
        if len(set(results)) < len(results):
            yield "each tool_use must have a single result"
        leading = takewhile(lambda block: block["type"] == "tool_result", turn)
        if set(waiting) - {block["tool_use_id"] for block in leading}:
            break
        waiting = [block["id"] for block in turn if block["type"] == "tool_use"]
    if waiting:
        yield f"`tool_use` ids were found without `tool_result` blocks immediately after: {waiting}"


def _block_problems(block):
    kind = block["type"]
    if kind == "text" and not block["text"].strip():  # home-assistant/core#175637
        yield "text content blocks must contain non-whitespace text"
    if kind == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):  # Reported.
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
    if kind == "tool_use" and not isinstance(block["input"], dict):  # SDK: ToolUseBlockParam
        yield "tool_use.input: Input should be a valid dictionary"
    if kind == "thinking" and block.get("signature") != SIGNATURE:  # SDK: ThinkingBlockParam
        yield "Invalid `signature` in `thinking` block"
    if kind == "redacted_thinking" and block["data"] != "opaque":  # SDK: its Param type
        yield "Invalid `data` in `redacted_thinking` block"
    # SDK: neither of their types has the field.
    if kind in ("thinking", "redacted_thinking") and block.get("cache_control"):
        yield f"{kind}.cache_control: Extra inputs are not permitted"
    source = block.get("source", {})
    if source.get("type") == "base64" and source["media_type"] not in MEDIA[kind]:
        yield f"{kind}.source.base64.media_type: Input should be one of {MEDIA[kind]}"


def breakpoint_problems(marked):
    """Reported, and in OpenRouter's docs. SDK: the request's own `cache_control` adds one."""
    if (count := sum(bool(each.get("cache_control")) for each in marked)) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {count}."
