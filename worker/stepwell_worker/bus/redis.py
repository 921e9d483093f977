"""The bus on Redis: a list for each lane and each reply address, and a channel for commits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from stepwell_store import codec
from stepwell_store.bus import BusError, Lane, Presence, Stop, Worker
from stepwell_worker.threads import Loop

_REPLY_SECONDS = 60
_PRESENCE_MILLISECONDS = 3000
_ATTENDANCE_SECONDS = 5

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

_REGISTER = """
local store = redis.call('GET', KEYS[1]) or ARGV[1]
if store ~= ARGV[1] then return {store, ''} end
local instance = redis.call('HGET', KEYS[2], 'instance') or ARGV[2]
if instance == ARGV[2] then
    redis.call('SET', KEYS[1], store)
    redis.call('HSET', KEYS[2], 'store', store, 'instance', instance, 'problem', ARGV[3])
    redis.call('PEXPIRE', KEYS[2], ARGV[4])
end
return {store, instance}
"""

_ATTEND = """
local now = tonumber(redis.call('TIME')[1])
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, now - 1)
redis.call('EXPIRE', KEYS[1], ARGV[2])
"""

_WITHDRAW = """
if redis.call('HGET', KEYS[1], 'instance') == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""


def connect(url: str) -> redis.Redis:
    """A client that never retries by itself: the senders do, and the writer must see an outage."""
    return redis.Redis.from_url(
        url,
        protocol=2,
        retry=Retry(NoBackoff(), 0),
        socket_connect_timeout=2,
        socket_timeout=10,
        socket_keepalive=True,
        max_connections=2**16,
    )


@contextmanager
def as_bus_error() -> Iterator[None]:
    try:
        yield
    except redis.OutOfMemoryError:
        raise BusError("Redis is at its maxmemory limit. Raise it, or free memory") from None
    except (redis.RedisError, OSError) as error:
        raise BusError(f"Redis cannot be used: {error}") from None


class RedisBus:
    def __init__(self, client: redis.Redis, namespace: str) -> None:
        self._redis: Any = client
        self._prefix = f"{namespace}:"

    def send(self, lane: Lane, request: bytes) -> None:
        with as_bus_error():
            self._redis.rpush(self._prefix + lane, request)

    def receive(self, lane: Lane, count: int, size: int, timeout: float) -> list[bytes]:
        key = self._prefix + lane
        with as_bus_error():
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.blpop([key], max(timeout, 0.01))  # To Redis, no time at all means forever.
            first, rest = pipeline.eval(_TAKE, 1, key, count - 1, size).execute()
        return [first[1], *rest] if first else list(rest)

    def reply(self, replies: dict[str, bytes], committed: bool = False) -> None:
        with as_bus_error():
            pipeline = self._redis.pipeline(transaction=False)
            for address, data in replies.items():
                key = f"{self._prefix}reply:{address}"
                pipeline.rpush(key, data).expire(key, _REPLY_SECONDS)
            if committed:
                pipeline.publish(f"{self._prefix}commits", b"")
            pipeline.execute()

    def listen(self, address: str, deliver: Callable[[bytes], None]) -> Stop:
        def turn() -> None:
            with as_bus_error():
                found = self._redis.blpop([f"{self._prefix}reply:{address}"], 2)
            if found:
                deliver(found[1])

        return Loop("replies", turn).start().stop

    def watch(self, wake: Callable[[], None]) -> Stop:
        channel = self._redis.pubsub()

        def turn() -> None:
            try:
                with as_bus_error():
                    if not channel.subscribed:
                        channel.subscribe(f"{self._prefix}commits")
                    channel.get_message(timeout=1)
            finally:
                # Also after a silence: a writer can die between its commit and its announcement.
                wake()

        return Loop("commits", turn).start().stop

    def register(self, presence: Presence) -> Presence:
        with as_bus_error():
            store, instance = self._redis.eval(
                *(_REGISTER, 2, f"{self._prefix}store", f"{self._prefix}writer"),
                *(presence.store_id, presence.instance, presence.problem or ""),
                _PRESENCE_MILLISECONDS,
            )
        holder = Presence(store.decode(), instance.decode(), presence.problem)
        return holder if holder == presence else Presence(holder.store_id, holder.instance)

    def withdraw(self, presence: Presence) -> None:
        with as_bus_error():
            self._redis.eval(_WITHDRAW, 1, f"{self._prefix}writer", presence.instance)

    def writer(self) -> Presence | None:
        with as_bus_error():
            found = self._redis.hmget(f"{self._prefix}writer", ["store", "instance", "problem"])
            if not found[0]:
                # A full Redis is also why a writer cannot register. It refuses even this write of
                # nothing, so the cause is named and not the writer.
                self._redis.set(f"{self._prefix}absent", b"", xx=True)
        store, instance, problem = (value.decode() if value else "" for value in found)
        return Presence(store, instance, problem or None) if store else None

    def store_id(self) -> str | None:
        with as_bus_error():
            found = self._redis.get(f"{self._prefix}store")
        return found.decode() if found else None

    def attend(self, worker: Worker, is_present: bool) -> None:
        key, member = f"{self._prefix}workers", codec.dumps(worker)
        with as_bus_error():
            if is_present:
                self._redis.eval(_ATTEND, 1, key, member, _ATTENDANCE_SECONDS)
            else:
                self._redis.zrem(key, member)

    def workers(self) -> list[Worker]:
        with as_bus_error():
            now = self._redis.time()[0]
            found = self._redis.zrangebyscore(f"{self._prefix}workers", now, "+inf")
        return [
            Worker(**each | {"queues": tuple(each["queues"])}) for each in map(codec.loads, found)
        ]

    def report(self, tallies: bytes) -> None:
        with as_bus_error():
            self._redis.set(f"{self._prefix}tallies", tallies, px=_PRESENCE_MILLISECONDS)

    def reported(self) -> bytes | None:
        with as_bus_error():
            found: bytes | None = self._redis.get(f"{self._prefix}tallies")
        return found

    def close(self) -> None:
        self._redis.close()
