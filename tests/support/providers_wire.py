"""The three providers' wire formats, and the rules by which they refuse a conversation."""

import base64
import json
import re
from itertools import pairwise

SIGNATURE = base64.b64encode(b"signed by the provider!!").decode()


def _unpaired(calls, results):
    if calls != results:
        return f"The calls {calls} have the results {results}."
    return "Call IDs must be unique." if len(set(calls)) < len(calls) else None


def _mistral_problem(messages, calls):
    if not all(re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]) for call in calls):
        return "A call's ID must be nine letters or digits."
    for before, after in pairwise(message["role"] for message in messages):
        if after == "user" and before in ("user", "tool"):
            return f"The role 'user' cannot follow '{before}'."
    return None


class OpenAI:
    route = "/v1/chat/completions"

    def reply(self, reply, calls):
        message = {"role": "assistant", "content": reply.text or None, "refusal": None}
        if reply.ending == "refusal":
            message |= {"content": None, "refusal": reply.text}
        if reply.thought:
            message["reasoning_content"] = reply.thought
        if calls:
            message["tool_calls"] = [
                {
                    "type": "function",
                    "function": {
                        "name": name,
                        "arguments": given if isinstance(given, str) else json.dumps(given),
                    },
                }
                | ({} if call_id is None else {"id": call_id})
                for name, given, call_id in calls
            ]
        finish = "length" if reply.ending == "length" else "tool_calls" if calls else "stop"
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1_700_000_000,
            "model": "gpt-5.5",
            "choices": [
                {
                    "index": 0,
                    "message": message | reply.extra,
                    "finish_reason": reply.finish or finish,
                }
            ],
            "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
        }

    def fault(self, fault):
        kind = "invalid_request_error" if fault.status < 500 else "server_error"
        return {"error": {"message": fault.message, "type": kind, "code": fault.code}}

    def problem(self, request):
        messages = request["messages"]
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        if not all(re.fullmatch(r"[\w-]+", call["function"]["name"]) for call in calls):
            return "A function's name does not match the pattern."
        if "stral" in request["model"] and (problem := _mistral_problem(messages, calls)):
            return problem
        results = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        return _unpaired([call["id"] for call in calls], results)

    def tools(self, request):
        return [tool["function"]["name"] for tool in request.get("tools", ())]


class Anthropic:
    route = "/v1/messages"

    def reply(self, reply, calls):
        blocks = []
        if reply.thought:
            blocks.append({"type": "thinking", "thinking": reply.thought, "signature": SIGNATURE})
            blocks.append({"type": "redacted_thinking", "data": "opaque"})
        if reply.text:
            blocks.append({"type": "text", "text": reply.text})
        blocks += [
            {"type": "tool_use", "id": call_id, "name": name, "input": given}
            for name, given, call_id in calls
        ]
        usual = "tool_use" if calls else "end_turn"
        stop = {"length": "max_tokens", "refusal": "refusal"}.get(reply.ending, usual)
        return reply.extra | {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "claude-sonnet-5-5",
            "content": blocks,
            "stop_reason": reply.finish or stop,
            "stop_sequence": None,
            "usage": {"input_tokens": 11, "output_tokens": 7},
        }

    def fault(self, fault):
        kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
        kind = kinds.get(fault.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": fault.message}}

    def problem(self, request):
        if not all(message["content"] for message in request["messages"]):
            return "All messages must have non-empty content."
        blocks = [block for message in request["messages"] for block in message["content"]]
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if not all(re.fullmatch(r"[\w-]+", call) for call in calls):
            return "A tool_use ID does not match the pattern."
        return _unpaired(calls, [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"])

    def tools(self, request):
        return [tool["name"] for tool in request.get("tools", ())]


def anthropic_stream(message):
    """Anthropic's SDK streams any request that may take long."""
    events = [("message_start", {"message": message | {"content": [], "stop_reason": None}})]
    for index, block in enumerate(message["content"]):
        deltas = []
        for name in ("text", "thinking", "signature"):
            if name in block:
                deltas.append({"type": f"{name}_delta", name: block[name]})
                block = block | {name: ""}
        if "input" in block:
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            block = block | {"input": {}}
        events.append(("content_block_start", {"index": index, "content_block": block}))
        events += [("content_block_delta", {"index": index, "delta": each}) for each in deltas]
        events.append(("content_block_stop", {"index": index}))
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events += [("message_delta", {"delta": ending, "usage": message["usage"]})]
    events += [("message_stop", {})]
    return "".join(
        f"event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n" for name, data in events
    )


class Google:
    route = ":generateContent"

    def reply(self, reply, calls):
        if reply.ending == "blocked":
            feedback = {"blockReason": "PROHIBITED_CONTENT"}
            return {"promptFeedback": feedback, "usageMetadata": {"promptTokenCount": 11}}
        parts = [{"text": reply.thought, "thought": True}] if reply.thought else []
        parts += [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": name, "args": given}} for name, given, _ in calls]
        if reply.thought:
            parts[-len(calls) or -1]["thoughtSignature"] = SIGNATURE
        finish = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.ending, "STOP")
        finish = reply.finish or finish
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7},
            "modelVersion": "gemini-3-pro-preview",
            "responseId": "response-1",
        }

    def fault(self, fault):
        names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
        status = names.get(fault.status, "UNAVAILABLE")
        return {"error": {"code": fault.status, "message": fault.message, "status": status}}

    def problem(self, request):
        if not all(content["parts"] for content in request["contents"]):
            return "contents.parts must not be empty."
        parts = [part for content in request["contents"] for part in content["parts"]]
        calls, results = (
            [(part[kind].get("id"), part[kind]["name"]) for part in parts if kind in part]
            for kind in ("functionCall", "functionResponse")
        )
        return _unpaired(calls, results)

    def tools(self, request):
        groups = request.get("tools", ())
        return [each["name"] for group in groups for each in group["functionDeclarations"]]


FORMATS = {"openai": OpenAI(), "anthropic": Anthropic(), "google": Google()}
