"""A model's replies, shown as they arrive."""

import io
import json
import re
from collections.abc import Callable
from contextlib import suppress

from stepwell.runtime.logs import printable
from stepwell_store.protocol.codec import Json, JsonObject

_INDENT = " " * 6
"""Keeps a reply from passing for an event's row, or for a note that says what to type."""
_REPLACED = "[That reply was dropped. This one replaces it.]\n"
_JOINED_LATE = "[A reply is under way. It is shown when it is whole.]\n"
_WIDE_OR_FIXED_SPACES = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")


class LiveText:
    """What it shows of a reply is always that reply's start, so that the rest can follow on.

    After a gap in the deltas it therefore waits for `model.response`. A stream gives a step's
    deltas before the event that ends it, and its attempts in order.
    """

    def __init__(self, write: Callable[[str], None], shows_all: bool) -> None:
        """Without `shows_all`, a reply that had no delta is left to its event."""
        self._write, self._shows_all = write, shows_all
        self._step: str | None = None
        self._attempt = 0
        self._shown = io.StringIO()
        self._newlines = io.IncrementalNewlineDecoder(None, translate=False)  # Keeps CRLF whole.
        self._is_in_line = False
        self._last_reply: str | None = None

    def on_delta(self, delta: JsonObject) -> None:
        step, attempt, offset = delta["stepId"], delta["attempt"], delta["offset"]
        if (step, attempt) != (self._step, self._attempt):
            self._begin(step)
            self._attempt = attempt
            if offset:
                self._write(_JOINED_LATE)
        if offset <= (length := self._shown.tell()):
            self._show(delta["text"][length - offset :])

    def on_response(self, step: str, content: str) -> None:
        if step == self._step or self._shows_all:
            shown = self._shown.getvalue() if step == self._step else None
            if shown is not None and content.startswith(shown):
                self._show(content[len(shown) :])
            elif shown is None or content.strip() != shown.strip():
                self._begin(step)
                self._show(content)
            self._last_reply = content

    def has_shown(self, output: Json) -> bool:
        """Whether a run's output is the last reply, as text or as the value that it spells."""
        if self._last_reply is None or output == self._last_reply:
            return self._last_reply is not None
        with suppress(ValueError, RecursionError):
            return bool(json.loads(self._last_reply) == output)
        return False

    def end_line(self) -> None:
        """Before anything else is printed."""
        self._print(self._newlines.decode("", final=True))
        if self._is_in_line:
            self._print("\n")

    def _begin(self, step: str) -> None:
        self.end_line()
        if step == self._step and self._shown.tell():
            self._write(_REPLACED)
        self._step, self._shown = step, io.StringIO()

    def _show(self, text: str) -> None:
        self._shown.write(text)
        self._print(self._newlines.decode(text))

    def _print(self, text: str) -> None:
        if not text:
            return
        text = _WIDE_OR_FIXED_SPACES.sub(" ", text.replace("\r\n", "\n"))
        safe = re.sub(r"[^\t\n]+", lambda run: printable(run[0]), text)
        safe = re.sub(r"\n(?=[^\n])", f"\n{_INDENT}", safe)
        self._write(safe if self._is_in_line or safe.startswith("\n") else _INDENT + safe)
        self._is_in_line = not text.endswith("\n")
