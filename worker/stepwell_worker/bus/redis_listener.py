"""Hearing live text on a Redis channel."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

import redis

from stepwell_store.protocol.bus import BusError
from stepwell_worker.bus.redis_connections import as_bus_error
from stepwell_worker.process.loops import Loop

_MARK = b"mark:"
_PATIENCE_SECONDS = 5


class RedisListener:
    """To catch up, it publishes a mark and waits to hear that, since a channel keeps its order."""

    def __init__(
        self,
        client: redis.Redis,
        channel: str,
        publish: Callable[[bytes], None],
        receive: Callable[[bytes], None],
    ) -> None:
        self._subscription = client.pubsub()
        self._channel = channel
        self._publish = publish
        self._receive = receive
        self._subscribed = threading.Event()
        self._marks: dict[bytes, threading.Event] = {}
        self._is_broken = False
        self._loop = Loop("deltas", self._turn).start()

    def catch_up(self) -> None:
        if not self._subscribed.wait(_PATIENCE_SECONDS):
            return
        mark = _MARK + os.urandom(8)
        heard = self._marks[mark] = threading.Event()
        with suppress(BusError):  # The loop reports an outage.
            self._publish(mark)
            if not heard.wait(_PATIENCE_SECONDS):  # The connection has died in silence.
                self._is_broken = True
        del self._marks[mark]

    def close(self) -> None:
        self._loop.stop()
        self._subscribed.set()
        for heard in self._marks.copy().values():
            heard.set()

    def _turn(self) -> None:
        if self._is_broken:
            self._is_broken = False
            self._subscribed.clear()
            self._subscription.reset()
        try:
            with as_bus_error():
                if not self._subscription.subscribed:
                    self._subscription.subscribe(self._channel)
                message = self._subscription.get_message(timeout=1)
        except BusError:
            self._is_broken = True
            raise
        if message is None:
            return
        if message["type"] == "subscribe":
            self._subscribed.set()
        elif not message["data"].startswith(_MARK):
            self._receive(message["data"])
        elif heard := self._marks.get(message["data"]):
            heard.set()
