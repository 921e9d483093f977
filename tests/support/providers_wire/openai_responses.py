"""OpenAI's Responses API, after `Response` and `ResponseStreamEvent` in its SDK."""

import re
from itertools import count

from tests.support.providers_wire.common import (
    SIGNATURE,
    USAGE,
    Fault,
    Format,
    Reply,
    as_json,
    blocks,
    fragments,
    media_type,
)
from tests.support.providers_wire.openai_chat import IMAGES, NAME, OpenAIChat

OUTPUT = ("output_text", "refusal", "function_call_arguments")


class OpenAIResponses(Format):
    route = r"/v1/responses"
    base = "/v1"
    fault = OpenAIChat.fault

    def __init__(self):
        self.numbers = count(1)

    def reply(self, reply, calls):
        # The IDs of a reply's items share a number, and say whether it has reasoning.
        tag = f"{next(self.numbers)}{'r' if reply.thought else ''}"
        status = "incomplete" if reply.ending == "length" else "completed"
        output = []
        if reply.thought:
            item = {"type": "reasoning", "id": f"rs_{tag}", "encrypted_content": SIGNATURE}
            output.append(item | {"summary": [{"type": "summary_text", "text": reply.thought}]})
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
            if reply.ending == "refusal":
                part = {"type": "refusal", "refusal": reply.text}
            item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": status}
            output.append(item | {"content": [part]})
        for number, (name, given, call_id) in enumerate(calls):
            item = {"type": "function_call", "id": f"fc_{tag}_{number}", "status": status}
            output.append(item | {"call_id": call_id, "name": name, "arguments": as_json(given)})
        reason = reply.finish or ("max_output_tokens" if reply.ending == "length" else None)
        (sent, made), (read, written) = reply.usage or USAGE, reply.cached
        return reply.extra | {
            "id": f"resp_{tag}",
            "object": "response",
            "created_at": 1_700_000_000,
            "model": "gpt-5.5",
            "status": "incomplete" if reason else "completed",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": sent,
                "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
                "output_tokens": made,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": sent + made,
            },
        }

    def events(self, answer, pieces, request):
        for number, (name, fields) in enumerate(_events(answer, pieces)):
            yield {"type": f"response.{name}", "sequence_number": number} | fields

    def is_output(self, event):
        return any(event["type"] == f"response.{kind}.delta" for kind in OUTPUT)

    def stream_error(self, sent, code="server_error", message="The server had an error."):
        error = {"code": code, "message": message}
        failed = sent[0]["response"] | {"status": "failed", "error": error}
        return {"type": "response.failed", "sequence_number": len(sent), "response": failed}

    def too_long(self, tokens, limit):
        message = (
            "Your input exceeds the context window of this model. "
            "Please adjust your input and try again."
        )
        return Fault(400, message, code="context_length_exceeded")

    def too_long_events(self, fault):
        """A stream has status 200 by then: dyad-sh/dyad#1672, openai/codex#4675.

        The last two events are as quoted there, and do not fit the SDK's types.
        """
        sent = list(self.events(self.reply(Reply(), []), None, {}))[:2]
        sent.append({"type": "error", "sequence_number": 2} | self.fault(fault))
        return [*sent, self.stream_error(sent, fault.code, fault.message)]

    def problems(self, request):
        items = request["input"]
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        calls = [item for item in items if item.get("type") == "function_call"]
        for name in [*self.tools(request), *(call["name"] for call in calls)]:
            if not NAME.fullmatch(name):
                yield f"Invalid function name {name!r}: string does not match pattern."
        ids = [item["id"] for item in items if item.get("id")]
        if len(set(ids)) < len(ids):  # Reported.
            yield "Duplicate item found. Remove duplicate items from your input and try again."
        for call in calls:
            if not 0 < len(call["call_id"]) <= 64:  # AnswerDotAI/fastllm#45
                yield "Invalid 'call_id': expected a string of 1 to 64 characters."
            if not (call.get("id") or "fc").startswith("fc"):  # Reported.
                yield f"Invalid 'id': '{call['id']}'. Expected an ID that begins with 'fc'."
        yield from _pairing_problems(items)
        yield from _reasoning_problems(items)
        for block in (block for item in items for block in blocks(item)):
            if media_type(block.get("image_url") or "") not in (*IMAGES, None):
                yield "The image data you provided does not represent a valid image."

    def tools(self, request):
        return [tool["name"] for tool in request.get("tools", ())]


def _events(answer, pieces):
    opening = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": answer | opening}
    yield "in_progress", {"response": answer | opening}
    for index, item in enumerate(answer["output"]):
        empty, events = FILLERS[item["type"]](item, pieces)
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for name, fields in events:
            yield name, {"output_index": index, "item_id": item["id"]} | fields
        yield "output_item.done", {"output_index": index, "item": item}
    yield answer["status"], {"response": answer}


def _reasoning(item, pieces):
    [part] = item["summary"]
    events = [
        ("part.added", {"part": part | {"text": ""}}),
        *(("text.delta", {"delta": piece}) for piece in fragments(part["text"])),
        ("text.done", {"text": part["text"]}),
        ("part.done", {"part": part}),
    ]
    events = [(f"reasoning_summary_{name}", each | {"summary_index": 0}) for name, each in events]
    return {"summary": [], "encrypted_content": None}, events


def _message(item, pieces):
    [part] = item["content"]
    kind = part["type"]
    name, more = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": []})
    events = [
        ("content_part.added", {"part": part | {name: ""}}),
        *((f"{kind}.delta", more | {"delta": each}) for each in pieces or fragments(part[name])),
        (f"{kind}.done", more | {name: part[name]}),
        ("content_part.done", {"part": part}),
    ]
    events = [(name, each | {"content_index": 0}) for name, each in events]
    return {"content": [], "status": "in_progress"}, events


def _call(item, pieces):
    texts = fragments(item["arguments"])
    events = [("function_call_arguments.delta", {"delta": each}) for each in texts]
    events.append(("function_call_arguments.done", {"arguments": item["arguments"]}))
    return {"arguments": "", "status": "in_progress"}, events


# Each gives the fields that an item starts with, and the events that fill them.
FILLERS = {"reasoning": _reasoning, "message": _message, "function_call": _call}


def _pairing_problems(items):
    """james-6-23/codex2api#414 and openai/openai-agents-python#673."""
    waiting = set()
    for item in items:
        if item.get("type") == "function_call":
            waiting.add(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in waiting:
                yield f"No tool call found for function call output with call_id {item['call_id']}."
            waiting.discard(item["call_id"])
    for call_id in waiting:
        yield f"No tool output found for function call {call_id}."


def _reasoning_problems(items):
    """The first is reported. Then openai/openai-node#1567, and continuedev/continue#11994."""
    ids = {item.get("id") for item in items}
    for item, following in zip(items, [*items[1:], {}], strict=False):
        name = item.get("id") or ""
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") not in (SIGNATURE, None):
                yield f"The encrypted content for item {name} could not be verified."
            if not following.get("id"):
                yield f"Item '{name}' was provided without its required following item."
        elif (match := re.fullmatch(r"(?:msg|fc)_(\d+r)(_\d+)?", name)) and (
            f"rs_{match[1]}" not in ids
        ):
            yield f"Item '{name}' was provided without its required 'reasoning' item."
