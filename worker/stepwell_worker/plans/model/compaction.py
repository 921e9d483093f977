"""Choosing what to cut from a window, and what a summary replaces. No model is asked here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.plans.model import attachments, result_text
from stepwell_worker.plans.model.window import BYTES_PER_TOKEN, tokens_in, tokens_of

Block: TypeAlias = list[JsonObject]
"""A user's message, or a reply with its results. It is kept or summarised as one."""

_SHORT_BYTES = 200
_NOTE_BYTES = 200
"""A cut that saves less than its note takes is not made."""
_LEAST_SUMMARY_TOKENS, _MOST_SUMMARY_TOKENS = 50, 3000


@dataclass(frozen=True)
class Shortening:
    kept: list[JsonObject]
    dropped: list[JsonObject]
    """With the earlier summary, they become one of `summary_tokens` at most."""
    summary_tokens: int
    needs_summary: bool
    budget: int

    @property
    def tokens(self) -> int:
        return self.summary_tokens + _tokens([self.kept])


def shorten(summary: str, messages: Sequence[JsonObject], budget: int) -> Shortening:
    """To `budget` tokens, besides the latest user's message, which stays whole."""
    blocks = _blocks(messages)
    asked = max(n for n, block in enumerate(blocks) if block[0]["role"] == "user")
    if asked < len(blocks) - 1:  # The model has yet to read these results.
        blocks[-1] = _shared(blocks[-1], budget * 3 // 5 * BYTES_PER_TOKEN)
    is_heavy = sum(map(attachments.size_of, messages)) > limits.ATTACHED_BYTES
    for n in range(asked):
        if blocks[n][0]["role"] == "user":
            blocks[n] = [_earlier_message(blocks[n][0], budget // 3, is_heavy)]

    cut = list(blocks)
    over = tokens_in(summary) + _tokens(cut) - _tokens([cut[asked]]) - budget
    for n, block in enumerate(blocks[:-1]):
        if over > 0 and n != asked:
            cut[n] = [_cut_old(message) for message in block]
            over -= _tokens([block]) - _tokens([cut[n]])
    if over <= 0:
        return Shortening([*chain(*cut)], [], tokens_in(summary), False, budget)

    size = min(max(budget // 4, _LEAST_SUMMARY_TOKENS), _MOST_SUMMARY_TOKENS)
    first, room = len(blocks), budget - size
    while first and (room := room - (first - 1 != asked) * _tokens([blocks[first - 1]])) >= 0:
        first -= 1
    kept = blocks[first:] if asked >= first else [blocks[asked], *blocks[first:]]
    # The work on the latest message is summarised together with that message.
    dropped = [*chain(*blocks[: asked if first == asked + 1 else first])]
    return Shortening([*chain(*kept)], dropped, size, bool(dropped or summary), budget)


def transcript(summary: str, messages: Iterable[JsonObject], tokens: int) -> str:
    """As text of so many tokens at most. The longest messages give up most."""
    size = tokens * BYTES_PER_TOKEN
    lines = [clip(f"Earlier, in summary: {summary}", size // 3)] if summary else []
    said = list(map(_line, messages))
    size -= sum(map(_bytes, lines))
    most = max(_fair_share([_bytes(line) + 2 for line in said], size) - 2, _SHORT_BYTES // 2)
    return "\n\n".join([*lines, clip("\n\n".join(clip(line, most) for line in said), size)])


def clip(text: str, size: int) -> str:
    """Without its middle, if it has more than `size` bytes."""
    data, gap = text.encode(), " […] "
    if len(data) <= size:
        return text
    half = max(size - _bytes(gap), 2) // 2
    return data[:half].decode(errors="ignore") + gap + data[-half:].decode(errors="ignore")


def _line(message: JsonObject) -> str:
    if message["role"] == "user":
        return f"User: {attachments.without(message)['content']}"
    if message["role"] == "tool":
        return f"Result of {message['toolName']}: {result_text.shown(message)}"
    calls = (
        f"\nAssistant calls {call['toolName']} with {codec.dumps(call['arguments']).decode()}"
        for call in message["toolCalls"]
    )
    return ((message["content"] and f"Assistant: {message['content']}") + "".join(calls)).strip()


def _blocks(messages: Iterable[JsonObject]) -> list[Block]:
    blocks: list[Block] = []
    for message in messages:
        if message["role"] == "tool":
            blocks[-1].append(message)
        else:
            blocks.append([message])
    return blocks


def _shared(block: Block, size: int) -> Block:
    """With its results cut to share what its reply leaves of `size` bytes."""
    reply, *results = block
    size -= tokens_of(reply) * BYTES_PER_TOKEN + _NOTE_BYTES * len(results)
    most = max(_fair_share([_bytes(each["text"]) for each in results], size), _SHORT_BYTES)
    return [reply, *(_cut(each, most) for each in results)]


def _earlier_message(message: JsonObject, tokens: int, is_heavy: bool) -> JsonObject:
    """One that could not fit must not push out all that came before it."""
    if not is_heavy and tokens_of(message) <= tokens:
        return message
    size = max(tokens * BYTES_PER_TOKEN, _SHORT_BYTES)
    return {"role": "user", "content": clip(attachments.without(message)["content"], size)}


def _cut_old(message: JsonObject) -> JsonObject:
    if message["role"] == "tool":
        return _cut(message, _SHORT_BYTES)
    return attachments.without(message) if attachments.of(message) else message


def _cut(result: JsonObject, size: int) -> JsonObject:
    data = result["text"].encode()
    if len(data) <= size + (0 if result_text.is_cut(result) else _NOTE_BYTES):
        return result
    return result | {"text": data[:size].decode(errors="ignore")}


def _fair_share(sizes: list[int], total: int) -> int:
    """The highest cap on `sizes` under which they come to `total` at most."""
    for n, size in enumerate(sorted(sizes)):
        if (share := total // (len(sizes) - n)) < size:
            return share
        total -= size
    return max(sizes, default=0)


def _tokens(blocks: Iterable[Block]) -> int:
    return sum(map(tokens_of, chain(*blocks)))


def _bytes(text: str) -> int:
    return len(text.encode())
