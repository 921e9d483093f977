"""Carrying a claim's streamed files, by way of the object store if the project has one."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeVar

from stepwell_store.objects import transfers
from stepwell_store.objects.bucket import Bucket, Unavailable
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.messages import Files, Piece, ReadPart

Result = TypeVar("Result")
Outages: TypeAlias = dict[object, Unavailable | None]
"""Each transfer that has not got through, with its last error."""


class Courier:
    def __init__(
        self,
        bucket: Bucket | None,
        ask: Callable[[ReadPart], Files],
        send: Callable[[Piece], Json],
        outages: Outages,
    ) -> None:
        self._bucket = bucket
        self._ask = ask
        self._send = send
        self._outages = outages

    def part(self, path: str, content_hash: str, start: int, size: int) -> bytes:
        """At least `size` bytes, if there are that many."""
        found = self._ask(ReadPart(content_hash, start, size))
        if not found.objects:
            part = found.contents[content_hash]
            return part.encode() if isinstance(part, str) else part
        return self._insist(partial(transfers.fetch, self._bucket, path, found.objects, start))

    def send(self, piece: Piece) -> None:
        if (bucket := self._bucket) is None or not transfers.belongs_in_a_bucket(piece):
            self._send(piece)
            return
        offered = transfers.offer(bucket, piece)
        while places := self._send(offered):
            offered = self._insist(partial(transfers.store, bucket, piece, offered, places))

    def _insist(self, call: Callable[[], Result]) -> Result:
        key = object()

        def attempt() -> Result:
            self._outages.setdefault(key, None)
            last = None
            try:
                return call()
            except Unavailable as error:
                last = self._outages[key] = error.again()
                raise
            finally:
                if last is None:
                    del self._outages[key]

        # Waiting on an event loop would hold up every other async tool.
        may_wait = not _is_on_an_event_loop()
        return self._bucket.patiently(attempt) if self._bucket and may_wait else attempt()


def _is_on_an_event_loop() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
