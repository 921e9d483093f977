"""Gathering the live text of a process's steps, so that it leaves in few frames."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from stepwell_store.protocol import deltas
from stepwell_store.protocol.deltas import DELTA_CHARACTERS, Attempt, Delta

_GATHER_SECONDS = 0.02
# What may wait to be sent. A piece counts for more than its length, as it takes more memory.
_ATTEMPT_CHARACTERS = 1 << 20
_PROCESS_CHARACTERS = 1 << 21
_PIECE_OVERHEAD = 8
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(slots=True, eq=False)
class LiveText:
    """One attempt's text. Its outbox changes it."""

    run_id: str
    attempt: Attempt
    length: int = 0


@dataclass(slots=True)
class _Unsent:
    offset: int
    pieces: list[str] = field(default_factory=list)
    room: int = _ATTEMPT_CHARACTERS


class DeltaOutbox:
    """Any thread adds to it, and one takes a frame when that is `due`. `wake` tells that one.

    Text that finds no room is dropped, and later offsets show the gap.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self.due = math.inf
        self._wake = wake
        self._lock = threading.Lock()
        self._unsent: dict[LiveText, _Unsent] = {}
        self._room = _PROCESS_CHARACTERS

    def add(self, source: LiveText, text: str) -> None:
        if not (size := str.__len__(text)):  # Anything else fails here, and not in the sender.
            return
        with self._lock:
            offset, source.length = source.length, source.length + size
            if self._room <= 0:
                return
            if (unsent := self._unsent.get(source)) is None:
                unsent = self._unsent[source] = _Unsent(offset)
            if (room := min(unsent.room, self._room)) <= 0:
                return
            unsent.pieces.append(text[:room])
            used = min(size, room) + _PIECE_OVERHEAD
            unsent.room -= used
            self._room -= used
            if self.due == math.inf:
                self.due = time.monotonic() + _GATHER_SECONDS
                self._wake()

    def finish(self, source: LiveText) -> None:
        """Have the rest of its text leave before any request that is made after this."""
        with self._lock:
            if source in self._unsent:
                self.due = 0

    def take(self) -> bytes:
        with self._lock:
            unsent, self._unsent = self._unsent, {}
            self.due, self._room = math.inf, _PROCESS_CHARACTERS
        return deltas.encode(_as_deltas(unsent))


def _as_deltas(waiting: dict[LiveText, _Unsent]) -> Iterator[Delta]:
    for source, unsent in waiting.items():
        text = "".join(unsent.pieces)
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)  # One for one, so offsets hold.
        for start in range(0, len(text), DELTA_CHARACTERS):
            part = text[start : start + DELTA_CHARACTERS]
            yield Delta(source.run_id, source.attempt, unsent.offset + start, part)
