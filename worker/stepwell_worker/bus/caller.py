"""A process's requests to the writer: sent together, and again until they are answered."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from queue import Empty, SimpleQueue

from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import BusError, CallersBus, InboxName
from stepwell_store.protocol.messages import Answer, Body, Request
from stepwell_worker.bus import wire
from stepwell_worker.bus.live_text import DeltaOutbox
from stepwell_worker.process import fibers
from stepwell_worker.process.loops import Loop

_FIRST_RESEND_SECONDS = 0.5
_LAST_RESEND_SECONDS = 3.0
_OUTAGE_SECONDS = 0.2
_LISTEN_SECONDS = 5
_BYTES_A_SECOND = 4 * limits.MIB
_FRAME_REQUESTS = 64
_FRAME_BYTES = limits.MIB


@dataclass(slots=True)
class _Call:
    inbox: InboxName
    data: bytes
    on_answer: Callable[[Answer], object]
    patience: float
    due: float = math.inf
    sent_at: float | None = None
    """When it first went, or the last time that it went after an outage."""


class Caller:
    """One thread sends and one receives, for any number of threads and fibers that call.

    A copy goes only once an answer is overdue, which is later when answers are slow or many bytes
    are on their way. So a writer that is behind is not given still more to do.

    Live text leaves on the same thread, so that a step's is on its way before the step commits.
    """

    def __init__(self, bus: CallersBus, on_outage: Callable[[BusError], None] | None = None):
        self._bus = bus
        self._on_outage = on_outage
        self._address = os.urandom(8).hex()
        self._mailbox = bus.mailbox(self._address)
        self._numbers = count()
        self._calls: dict[str, _Call] = {}
        self._unsent: SimpleQueue[_Call | None] = SimpleQueue()
        self.deltas = DeltaOutbox(lambda: self._unsent.put(None))
        self._next_due = math.inf
        self._usual_seconds = 0.0
        self._loops = Loop("requests", self._send).start(), Loop("replies", self._receive).start()

    def call(self, inbox: InboxName, body: Body, *give_up: fibers.Flag) -> Answer | None:
        """The answer, or None if one of the flags is set first."""
        answers = fibers.new_queue()
        request_id = self.start(inbox, body, answers.put)
        try:
            answer: Answer = fibers.wait(answers, *give_up)
        except fibers.Interrupted:
            self.cancel(request_id)
            return None
        return answer

    def start(
        self,
        inbox: InboxName,
        body: Body,
        on_answer: Callable[[Answer], object],
        deadline: int | None = None,
        *,
        resend: bool = True,
    ) -> str:
        """Gives the request's ID. `on_answer` is called on another thread, and must not block."""
        request_id = f"{self._address}-{next(self._numbers)}"
        data = wire.encode(Request(request_id, self._address, body, deadline))
        patience = _FIRST_RESEND_SECONDS if resend else math.inf
        call = self._calls[request_id] = _Call(inbox, data, on_answer, patience)
        self._unsent.put(call)
        return request_id

    def cancel(self, request_id: str) -> None:
        if call := self._calls.pop(request_id, None):
            call.data = b""

    def close(self) -> None:
        for loop in self._loops:
            loop.stop()
        self._unsent.put(None)
        self._mailbox.close()

    def _send(self) -> None:
        calls = []
        with suppress(Empty):
            wait = max(min(self._next_due, self.deltas.due) - time.monotonic(), 0)
            calls.append(self._unsent.get(timeout=None if wait == math.inf else wait))
            while True:
                calls.append(self._unsent.get_nowait())
        if self.deltas.due <= time.monotonic():
            with suppress(BusError):  # It is not worth a second try.
                self._bus.publish(self.deltas.take())
        now = time.monotonic()
        new = [call for call in calls if call]
        overdue = self._overdue(now) if now >= self._next_due else []
        try:
            # With no writer to take them, copies would only fill the broker.
            if overdue and not self._bus.roster.writer():
                self._postpone(overdue)
                overdue = []
            self._transmit(overdue + new, now)
        except BusError as error:
            self._postpone([call for call in overdue + new if call.patience < math.inf])
            self._report(error)
            raise

    def _overdue(self, now: float) -> list[_Call]:
        calls = list(self._calls.values())
        soonest = min((call.due for call in calls if call.due > now), default=math.inf)
        self._next_due = max(soonest, now + _OUTAGE_SECONDS)  # Looking costs as much as there are.
        return [call for call in calls if call.due <= now]

    def _postpone(self, calls: list[_Call]) -> None:
        due = time.monotonic() + _OUTAGE_SECONDS
        for call in calls:
            call.due, call.sent_at = due, None
        self._next_due = min(self._next_due, due)

    def _transmit(self, calls: list[_Call], now: float) -> None:
        by_inbox: defaultdict[InboxName, list[bytes]] = defaultdict(list)
        allowance = 2 * self._usual_seconds + sum(len(c.data) for c in calls) / _BYTES_A_SECOND
        for call in calls:
            if data := call.data:
                by_inbox[call.inbox].append(data)
                call.due, call.sent_at = now + call.patience + allowance, call.sent_at or now
                self._next_due = min(self._next_due, call.due)
                if call.patience < math.inf:
                    call.patience = min(call.patience * 2, _LAST_RESEND_SECONDS)
        for inbox, requests in by_inbox.items():
            for frame in requests if inbox == "uploads" else _frames(requests):
                self._bus.send(inbox, frame)

    def _receive(self) -> None:
        try:
            data = self._mailbox.receive(_LISTEN_SECONDS)
        except BusError as error:
            self._report(error)
            raise
        now = time.monotonic()
        for reply in wire.decode_replies(data) if data else ():
            if call := self._calls.pop(reply.id, None):
                call.data = b""
                if call.inbox == "writes" and call.sent_at:
                    took = min(now - call.sent_at, _LAST_RESEND_SECONDS / 2)
                    self._usual_seconds += (took - self._usual_seconds) / 16
                call.on_answer(reply.answer)

    def _report(self, error: BusError) -> None:
        if self._on_outage:
            self._on_outage(error)


def _frames(requests: list[bytes]) -> Iterator[bytes]:
    frame: list[bytes] = []
    size = 0
    for request in requests:
        if frame and (len(frame) == _FRAME_REQUESTS or size + len(request) > _FRAME_BYTES):
            yield wire.join(frame)
            frame, size = [], 0
        frame.append(request)
        size += len(request)
    yield wire.join(frame)
