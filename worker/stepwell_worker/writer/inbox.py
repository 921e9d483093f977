"""Taking requests out of an inbox, and answering them."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable

from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import Bus, InboxName, News
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Answer, Failure, Reply, Request
from stepwell_worker.bus import wire

log = logging.getLogger("stepwell.writer")

_BATCH_COUNT = 256
_BATCH_BYTES = 8 * limits.MIB
_CROSSING_SECONDS = 0.1
"""A copy that is taken this soon after an answer was sent before that answer arrived."""


class Inbox:
    def __init__(self, bus: Bus, name: InboxName, batch_bytes: int = _BATCH_BYTES) -> None:
        self._bus = bus
        self._name = name
        self._batch_bytes = batch_bytes
        self._decode = wire.decode_piece if name == "uploads" else wire.decode_request
        self._waiting: deque[bytes] = deque()
        self._answered: deque[tuple[float, set[str]]] = deque()

    def take(self, timeout: float) -> list[Request]:
        """What is waiting, without copies and what cannot be decoded."""
        if not self._waiting:
            for frame in self._bus.receive(self._name, _BATCH_COUNT, self._batch_bytes, timeout):
                self._waiting += [frame] if frame and self._name == "uploads" else wire.split(frame)
        requests: list[Request] = []
        size, known = 0, self._just_answered()
        while self._waiting and len(requests) < _BATCH_COUNT and size < self._batch_bytes:
            data = self._waiting.popleft()
            if (request_id := wire.request_id(data)) in known:
                continue
            try:
                requests.append(self._decode(data))
            except wire.Undecodable as error:
                self._drop(error)
            size += len(data)
            if request_id:
                known.add(request_id)
        return requests

    def nudge(self) -> None:
        """End a `take` that is waiting."""
        self._bus.send(self._name, b"")

    def answer(
        self, answers: Iterable[tuple[Request, Answer | None]], news: News | None = None
    ) -> None:
        replies: defaultdict[str, list[Reply]] = defaultdict(list)
        for request, answer in answers:
            if answer is not None:
                replies[request.reply_to].append(Reply(request.id, answer))
        ids = {reply.id for some in replies.values() for reply in some}
        self._answered.append((time.monotonic(), ids))
        if replies or news:
            self._bus.reply({to: wire.encode(some) for to, some in replies.items()}, news)

    def _just_answered(self) -> set[str]:
        since = time.monotonic() - _CROSSING_SECONDS
        while self._answered and self._answered[0][0] < since:
            self._answered.popleft()
        return set().union(*[ids for _, ids in self._answered.copy()])

    def _drop(self, error: wire.Undecodable) -> None:
        log.error("request.undecodable", extra={"fields": {"inbox": self._name, "reason": error}})
        if error.sender:
            request_id, address = error.sender
            reason = f"The writer cannot read this ({error}). Run one version of Stepwell."
            reply = Reply(request_id, Failure(Code.REQUEST_INVALID, reason))
            self._bus.reply({address: wire.encode([reply])})
