"""The bus on Redis: lists for inboxes and reply addresses, channels for commits and deltas."""

import threading
from collections.abc import Callable
from contextlib import suppress

import redis

from stepwell_store.protocol.bus import BusError, InboxName, News, Stop
from stepwell_worker.bus.redis_connections import Command, Connections, as_bus_error
from stepwell_worker.bus.redis_listener import RedisListener
from stepwell_worker.bus.redis_roster import RedisRoster, epoch_key
from stepwell_worker.process.loops import Loop

_REPLY_SECONDS = 60

_TAKE = """
local taken, size = {}, 0
while #taken < tonumber(ARGV[1]) and size < tonumber(ARGV[2]) do
    local request = redis.call('LPOP', KEYS[1])
    if not request then break end
    taken[#taken + 1] = request
    size = size + #request
end
return taken
"""

_WAKE = """
redis.call('RPUSH', KEYS[1], '')
redis.call('EXPIRE', KEYS[1], 1)
"""

# A writer that was frozen through a restore may commit again before it learns of that.
_REPLY = """
if tonumber(redis.call('GET', KEYS[1]) or 0) > tonumber(ARGV[1]) then return end
for i = 2, #KEYS do
    redis.call('RPUSH', KEYS[i], ARGV[i])
    redis.call('EXPIRE', KEYS[i], ARGV[#ARGV])
end
"""


class _Mailbox:
    def __init__(self, connections: Connections, prefix: str, address: str) -> None:
        self._redis = connections
        self._key = f"{prefix}reply:{address}"

    def receive(self, timeout: float) -> bytes | None:
        found = self._redis.ask("BLPOP", self._key, timeout)
        return found[1] if found else None

    def close(self) -> None:
        """On a thread of its own, since Redis may not answer. A reply that comes later expires."""

        def wake() -> None:
            with suppress(BusError):
                self._redis.ask("EVAL", _WAKE, 1, self._key)

        threading.Thread(target=wake, name="stepwell-mailbox", daemon=True).start()


class RedisBus:
    def __init__(self, client: redis.Redis, namespace: str) -> None:
        self._client = client
        self._redis = Connections(client)
        self._prefix = f"{namespace}:"
        self.roster = RedisRoster(self._redis, self._prefix)

    def send(self, inbox: InboxName, frame: bytes) -> None:
        self._redis.ask("RPUSH", self._prefix + inbox, frame)

    def mailbox(self, address: str) -> _Mailbox:
        return _Mailbox(self._redis, self._prefix, address)

    def receive(self, inbox: InboxName, count: int, size: int, timeout: float) -> list[bytes]:
        key = self._prefix + inbox
        if timeout < 0.01:  # To BLPOP, no time at all means for ever.
            return list(self._redis.ask("EVAL", _TAKE, 1, key, count, size))
        if inbox == "uploads":  # A script would copy and hash each large frame.
            if not (first := self._redis.ask("BLPOP", key, timeout)):
                return []
            if (size := size - len(first[1])) <= 0:
                return [first[1]]
            return [first[1], *self._redis.ask("EVAL", _TAKE, 1, key, count - 1, size)]
        first, rest = self._redis.run(
            ("BLPOP", key, timeout), ("EVAL", _TAKE, 1, key, count - 1, size)
        )
        return [first[1], *rest] if first else list(rest)

    def reply(self, replies: dict[str, bytes], news: News | None = None) -> None:
        own = self.roster.own
        keys = [epoch_key(self._prefix, own.store_id)]
        keys += [f"{self._prefix}reply:{address}" for address in replies]
        commands: list[Command] = [
            ("EVAL", _REPLY, len(keys), *keys, own.epoch, *replies.values(), _REPLY_SECONDS)
        ]
        if news:
            commands.append(("PUBLISH", f"{self._prefix}commits", news))
        self._redis.run(*commands)

    def watch(self, wake: Callable[[News], None]) -> Stop:
        channel = self._client.pubsub()

        def turn() -> None:
            message = None
            try:
                with as_bus_error():
                    if not channel.subscribed:
                        channel.subscribe(f"{self._prefix}commits")
                    message = channel.get_message(timeout=1)
            finally:
                # Also after a silence: a writer can die between its commit and its announcement.
                wake("events" if message and message["data"] == b"events" else "ends")

        return Loop("commits", turn).start().stop

    def publish(self, frame: bytes) -> None:
        self._redis.ask("PUBLISH", f"{self._prefix}deltas", frame)

    def listen(self, receive: Callable[[bytes], None]) -> RedisListener:
        return RedisListener(self._client, f"{self._prefix}deltas", self.publish, receive)

    def close(self) -> None:
        self._redis.close()
        self._client.close()
