"""A stream of Chat Completions chunks, gathered into the completion that it stands for.

So a streamed reply and a whole one are read by the same lenient code, and no chunk pays for the
SDK's and the library's objects, which would cost more than the rest of a turn.
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stepwell_store.protocol.codec import JsonObject

# The kinds of OpenRouter's reasoning that come in pieces, and the field that grows.
_GROWING = {"reasoning.text": "text", "reasoning.summary": "summary"}


class AnswerText:
    """Passes text on, without the reasoning that some models put between tags."""

    def __init__(self, on_text: Callable[[str], None], tags: tuple[str, str]) -> None:
        self._on_text = on_text
        self._tags = tags
        self._is_inside = False
        self._held = ""

    def add(self, text: str) -> None:
        text = self._held + text
        while (tag := self._tags[self._is_inside]) in text:
            before, _, text = text.partition(tag)
            self._pass_on(before)
            self._is_inside = not self._is_inside
        start = text.rfind(tag[0])
        cut = start if start >= 0 and tag.startswith(text[start:]) else len(text)
        self._pass_on(text[:cut])
        self._held = text[cut:]

    def end(self) -> None:
        self._pass_on(self._held)

    def _pass_on(self, text: str) -> None:
        if text and not self._is_inside:
            self._on_text(text)


@dataclass
class _Call:
    id: Any = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra_content: Any = None

    def is_followed_by(self, call_id: Any, name: str | None, arguments: str) -> bool:
        """Some servers give every call the same index, or none; others repeat the name."""
        if not (name and self.name):
            return False
        if not self.arguments:
            return name != self.name or bool(call_id and self.id and call_id != self.id)
        if not self.arguments[-1].rstrip().endswith("}") or not (arguments or call_id != self.id):
            return False
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return bool(arguments or call_id)

    def whole(self) -> JsonObject:
        function = {"name": self.name, "arguments": "".join(self.arguments)}
        return {"id": self.id, "function": function, "extra_content": self.extra_content}


class ChatStream:
    """`is_done` once it has had `[DONE]` or an error."""

    def __init__(self, answer: AnswerText) -> None:
        self.is_done = False
        self.finish_reason: str | None = None
        self.error: Any = None
        self._answer = answer
        self._fields: JsonObject = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[tuple[JsonObject, list[str]]] = []
        self._calls: list[_Call] = []
        self._by_index: dict[Any, _Call] = {}
        self._has_choice = False

    def add(self, data: bytes, is_error: bool = False) -> bool:
        """Takes one event's data, and tells whether the reply grew."""
        if data.startswith(b"[DONE]"):
            self.is_done = True
            return False
        chunk = json.loads(data.decode())
        if not isinstance(chunk, dict):
            return False
        choice = next(iter(chunk.get("choices") or ()), None) or {}
        error = chunk.get("error") or choice.get("error")
        if error or is_error or chunk.get("object") == "error":
            self.error, self.is_done = error or chunk, True
            return False
        for name in ("id", "model", "usage"):  # Usage that is repeated is a running total.
            if value := chunk.get(name) or choice.get(name):
                self._fields[name] = value
        if choice.get("index"):
            return False
        self._has_choice |= bool(choice)
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta")
        if delta is None and not (self._texts or self._calls):
            delta = choice.get("message")
        return self._add_delta(delta or {})

    def whole(self) -> JsonObject:
        self._answer.end()
        message: JsonObject = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message["tool_calls"] = [call.whole() for call in self._calls]
        if self._details:
            message["reasoning_details"] = [
                detail | ({_GROWING[detail["type"]]: "".join(pieces)} if pieces else {})
                for detail, pieces in self._details
            ]
        choice = {"message": message, "finish_reason": self.finish_reason}
        choices = [choice] if self._has_choice or self.error else []
        return self._fields | {"choices": choices, "error": self.error}

    def _add_delta(self, delta: JsonObject) -> bool:
        has_grown = False
        for name, value in delta.items():
            if not value or name == "role":
                continue
            has_grown = True
            if name == "content":
                text = value if isinstance(value, str) else "".join(map(_text_of, value))
                self._texts[name].append(text)
                self._answer.add(text)
            elif name == "tool_calls":
                for call in value:
                    self._add_call(call)
            elif name == "function_call" and not delta.get("tool_calls"):
                self._add_call({"function": value})
            elif name == "reasoning_details":
                for detail in value:
                    self._add_detail(detail)
            elif isinstance(value, str):  # Reasoning under any of its names, or a refusal.
                self._texts[name].append(value)
        return has_grown

    def _add_call(self, piece: JsonObject) -> None:
        function = piece.get("function") or {}
        name, given = function.get("name"), function.get("arguments")
        arguments = given if isinstance(given, str) else "" if given is None else json.dumps(given)
        call = self._by_index.get(piece.get("index"))
        if call is None or call.is_followed_by(piece.get("id"), name, arguments):
            call = self._by_index[piece.get("index")] = _Call()
            self._calls.append(call)
        call.id = call.id or piece.get("id")
        call.name = call.name or name or ""
        call.extra_content = piece.get("extra_content") or call.extra_content
        if arguments:
            call.arguments.append(arguments)

    def _add_detail(self, piece: JsonObject) -> None:
        growing = _GROWING.get(piece.get("type", ""))
        detail, pieces = self._details[-1] if self._details else ({}, [])
        is_same = all(piece.get(name) == detail.get(name) for name in ("type", "index"))
        if growing and is_same and not (detail.get("signature") and piece.get(growing)):
            detail.update({name: value for name, value in piece.items() if value})
        else:
            self._details.append((dict(piece), pieces := []))
        if growing and piece.get(growing):
            pieces.append(piece[growing])


def _text_of(part: Any) -> str:
    if isinstance(part, dict):
        return (part.get("text") or "") if part.get("type") == "text" else ""
    return str(part)
