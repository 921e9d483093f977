"""What a model is shown of a conversation: the last compaction's record, and all since."""

import copy
from typing import Any

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.messages import Seen
from stepwell_worker.plans.model import attachments, result_text
from stepwell_worker.plans.model.progress import Progress

BYTES_PER_TOKEN = 4
_FRAMING_TOKENS = 8


def tokens_in(value: Json) -> int:
    """An estimate that needs no tokenizer. The provider's own counts correct it."""
    data = value.encode() if isinstance(value, str) else codec.dumps(value)
    return len(data) // BYTES_PER_TOKEN


def tokens_of(message: JsonObject) -> int:
    if message["role"] == "tool":
        size = tokens_in(result_text.shown(message))
    elif message["role"] == "user":
        size = tokens_in(message["content"]) + attachments.tokens_of(message)
    else:
        said = message["content"], message["toolCalls"], message["native"].get("misfit")
        size = tokens_in(said)
    return size + _FRAMING_TOKENS


class Window:
    """Between compactions it only grows, so a provider's cache of it stays valid."""

    def __init__(self) -> None:
        self.progress = Progress()
        self.seen: Seen | None = None
        self.is_just_compacted = False
        self._start({"summary": "", "messages": [], "excess": 0})

    def _start(self, record: JsonObject) -> None:
        self.summary: str = record["summary"]
        self.messages: list[JsonObject] = []
        """As they are stored, but with results as text."""
        self.tokens = tokens_in(self.summary)
        self.excess: int = record["excess"]
        """How many more tokens the provider last counted than the estimate had."""
        self.page_size: int = record.get("pageSize", result_text.PAGE_CHARACTERS)
        self.attached_bytes = 0
        self._native_bytes = 0
        self.has_cuts = bool(record.get("hasCuts"))
        self.call_ids: set[str] = set()
        self.converted: dict[object, Any] = {}
        """The `History` for the model that was last asked. Snapshots share it."""
        for message in record["messages"]:
            self._append(message)
        self.counted = self.tokens
        """The part of `tokens` that `excess` corrects."""

    def add(self, message: JsonObject) -> None:
        self.progress = self.progress.after(message)
        self.is_just_compacted = message["role"] == "compaction"
        match message["role"]:
            case "compaction":
                self._start(message)
            case "tool":
                self._append(result_text.as_text(message))
            case "user":
                self._drop_unanswered_attachments()
                self._append({"role": "user", "content": message["content"]} | _attached(message))
            case _:
                self.excess, self.counted = message["native"].get("excess", 0), self.tokens
                self._append({k: message[k] for k in ("role", "content", "toolCalls", "native")})

    def snapshot(self) -> "Window":
        """For another thread to read."""
        frozen = copy.copy(self)
        frozen.messages = self.messages.copy()
        return frozen

    @property
    def asked(self) -> JsonObject:
        """The message of the latest run."""
        return next(each for each in reversed(self.messages) if each["role"] == "user")

    @property
    def memory(self) -> int:
        """Roughly, in bytes, with its converted form."""
        texts = 2 * BYTES_PER_TOKEN * self.tokens + self._native_bytes
        return texts + 2000 * len(self.messages) + self.attached_bytes

    def _append(self, message: JsonObject) -> None:
        self.messages.append(message)
        self.tokens += tokens_of(message)
        self.attached_bytes += attachments.size_of(message)
        if "native" in message:  # Reasoning can be far longer than the reply.
            self._native_bytes += len(codec.dumps(message["native"]))
        self.has_cuts |= message["role"] == "tool" and result_text.is_cut(message)
        self.call_ids.update(call["id"] for call in message.get("toolCalls", ()))

    def _drop_unanswered_attachments(self) -> None:
        """They may be why their run failed, and must not fail the thread's next."""
        if self.messages and attachments.of(last := self.messages[-1]):
            self.messages = self.messages[:-1]
            self.tokens -= tokens_of(last)
            self.attached_bytes -= attachments.size_of(last)
            self.converted = {}
            self._append(attachments.without(last))


def _attached(message: JsonObject) -> JsonObject:
    return {"attachments": files} if (files := attachments.of(message)) else {}
