"""Requests that are sent again until the writer answers."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue

from stepwell_store import limits
from stepwell_store.bus import Bus, BusError, Lane
from stepwell_store.messages import Answer, Body, Request
from stepwell_worker.bus import wire

_CHECK_SECONDS = 0.2
_FIRST_RESEND_SECONDS = 0.5
_LAST_RESEND_SECONDS = 3.0
_BYTES_A_SECOND = 4 * limits.MIB


class Caller:
    """One for each process. Any number of threads may call at once."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._address = os.urandom(8).hex()
        self._numbers = count()
        self._waiting: dict[str, SimpleQueue[Answer]] = {}
        self.close = bus.listen(self._address, self._deliver)
        self.fault: BusError | None = None
        """Why the last attempt to send failed, if it did."""

    def call(
        self, lane: Lane, body: Body, give_up: Callable[[], bool], deadline: int | None = None
    ) -> Answer | None:
        """The answer, or None if `give_up` says so first."""
        request_id = f"{self._address}-{next(self._numbers)}"
        data = wire.encode(Request(request_id, self._address, body, deadline))
        answers = self._waiting[request_id] = SimpleQueue()
        patience, due, is_copy = _FIRST_RESEND_SECONDS, 0.0, False
        try:
            while True:
                if time.monotonic() >= due and self._send(lane, data, is_copy):
                    due = time.monotonic() + patience + len(data) / _BYTES_A_SECOND
                    patience, is_copy = min(patience * 2, _LAST_RESEND_SECONDS), True
                with suppress(Empty):
                    return answers.get(timeout=_CHECK_SECONDS)
                if give_up():
                    return None
        finally:
            del self._waiting[request_id]

    def _send(self, lane: Lane, data: bytes, is_copy: bool) -> bool:
        try:
            # With no writer to take them, copies would only fill the broker.
            if is_copy and self._bus.writer() is None:
                return False
            self._bus.send(lane, data)
        except BusError as error:
            self.fault = error
            return False
        self.fault = None
        return True

    def _deliver(self, data: bytes) -> None:
        for reply in wire.decode_replies(data):
            if answers := self._waiting.get(reply.id):
                answers.put(reply.answer)
