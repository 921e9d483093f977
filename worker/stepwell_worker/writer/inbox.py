"""Taking requests out of an inbox, and answering them."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from stepwell_store.protocol import limits
from stepwell_store.protocol.bus import Bus, InboxName
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Answer, Failure, Reply, Request
from stepwell_worker.bus import wire

log = logging.getLogger("stepwell.writer")

_BATCH_COUNT = 256
_BATCH_BYTES = 8 * limits.MIB


class Inbox:
    def __init__(self, bus: Bus, name: InboxName) -> None:
        self._bus = bus
        self._name = name

    def take(self, timeout: float) -> list[Request]:
        """What is waiting, without what cannot be decoded."""
        requests = []
        for data in self._bus.receive(self._name, _BATCH_COUNT, _BATCH_BYTES, timeout):
            try:
                if data:
                    requests.append(wire.decode_request(data))
            except wire.Undecodable as error:
                self._drop(error)
        return requests

    def nudge(self) -> None:
        """End a `take` that is waiting."""
        self._bus.send(self._name, b"")

    def answer(
        self, answers: Iterable[tuple[Request, Answer | None]], committed: bool = False
    ) -> None:
        replies: defaultdict[str, list[Reply]] = defaultdict(list)
        for request, answer in answers:
            if answer is not None:
                replies[request.reply_to].append(Reply(request.id, answer))
        if replies or committed:
            self._bus.reply({to: wire.encode(some) for to, some in replies.items()}, committed)

    def _drop(self, error: wire.Undecodable) -> None:
        log.error("request.undecodable", extra={"fields": {"inbox": self._name, "reason": error}})
        if error.sender:
            request_id, address = error.sender
            reason = f"The writer cannot read this ({error}). Run one version of Stepwell."
            reply = Reply(request_id, Failure(Code.REQUEST_INVALID, reason))
            self._bus.reply({address: wire.encode([reply])})
