"""Requests that are sent again until the writer answers."""

import os
import time
from collections.abc import Callable
from itertools import count

from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import Bus, BusError, InboxName
from stepwell_store.protocol.messages import Answer, Body, Request
from stepwell_worker.bus import wire

_CHECK_SECONDS = 0.2
_FIRST_RESEND_SECONDS = 0.5
_LAST_RESEND_SECONDS = 3.0
_BYTES_A_SECOND = 4 * limits.MIB


class Caller:
    """Any number of threads may call at once."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._name = os.urandom(8).hex()
        self._numbers = count()
        self.fault: BusError | None = None
        """Why the bus could not be used at the last try, if it could not."""

    def call(
        self, inbox: InboxName, body: Body, give_up: Callable[[], bool], deadline: int | None = None
    ) -> Answer | None:
        """The answer, or None if `give_up` says so first."""
        request_id = f"{self._name}-{next(self._numbers)}"
        data = wire.encode(Request(request_id, request_id, body, deadline))
        mailbox = self._bus.mailbox(request_id)
        patience, due, is_copy = _FIRST_RESEND_SECONDS, 0.0, False
        try:
            while True:
                try:
                    # With no writer to take them, copies would only fill the broker.
                    is_due = time.monotonic() >= due and (not is_copy or self._bus.roster.writer())
                    replies = mailbox.exchange(inbox, data if is_due else None, _CHECK_SECONDS)
                except BusError as error:
                    self.fault, due = error, 0.0
                    time.sleep(_CHECK_SECONDS)
                else:
                    self.fault = None
                    if replies:
                        return wire.decode_replies(replies)[0].answer
                    if is_due:
                        due = time.monotonic() + patience + len(data) / _BYTES_A_SECOND
                        patience, is_copy = min(patience * 2, _LAST_RESEND_SECONDS), True
                if give_up():
                    return None
        finally:
            mailbox.close()
