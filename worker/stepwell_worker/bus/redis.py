"""The bus on Redis: a list for each lane and each reply address, and a channel for commits."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import redis

from stepwell_store.protocol import codec
from stepwell_store.protocol.bus import Lane, Presence, Stop, Worker
from stepwell_worker.bus.redis_connections import Command, Connections, as_bus_error
from stepwell_worker.process.loops import Loop

_REPLY_SECONDS = 60
_PRESENCE_MILLISECONDS = 3000
_HEARTBEAT_SECONDS = 5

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

_REPLY = """
for i, key in ipairs(KEYS) do
    redis.call('RPUSH', key, ARGV[i])
    redis.call('EXPIRE', key, ARGV[#ARGV])
end
"""

_REGISTER = """
local store = redis.call('GET', KEYS[1]) or ARGV[1]
if store ~= ARGV[1] then return {store, ''} end
local instance = redis.call('HGET', KEYS[2], 'instance') or ARGV[2]
if instance == ARGV[2] then
    redis.call('SET', KEYS[1], store)
    redis.call('HSET', KEYS[2], 'store', store, 'instance', instance, 'problem', ARGV[3],
        'stall', ARGV[4])
    redis.call('PEXPIRE', KEYS[2], ARGV[5])
end
return {store, instance}
"""

_HEARTBEAT = """
redis.call('HSET', KEYS[1], ARGV[1], redis.call('TIME')[1] .. ' ' .. ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[3])
"""
# The difference is taken either way, since the clock may have been set back.
_LIVE_WORKERS = """
local now, all, present = tonumber(redis.call('TIME')[1]), redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
    local heard, worker = string.match(all[i + 1], '^(%d+) (.*)')
    if math.abs(now - heard) <= tonumber(ARGV[1]) then present[#present + 1] = worker
    else redis.call('HDEL', KEYS[1], all[i]) end
end
return present
"""
_WITHDRAW = """
if redis.call('HGET', KEYS[1], 'instance') == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""


class _Mailbox:
    def __init__(self, lines: Connections, prefix: str, address: str) -> None:
        self._redis = lines
        self._prefix = prefix
        self._key = f"{prefix}reply:{address}"

    def exchange(self, lane: Lane, request: bytes | None, timeout: float) -> bytes | None:
        sending = [] if request is None else [("RPUSH", self._prefix + lane, request)]
        found = self._redis.run(*sending, ("BLPOP", self._key, timeout))[-1]
        return found[1] if found else None

    def close(self) -> None:
        """A reply that comes later expires."""


class RedisBus:
    def __init__(self, client: redis.Redis, namespace: str) -> None:
        self._client = client
        self._redis = Connections(client)
        self._prefix = f"{namespace}:"

    def send(self, lane: Lane, request: bytes) -> None:
        self._redis.ask("RPUSH", self._prefix + lane, request)

    def mailbox(self, address: str) -> _Mailbox:
        return _Mailbox(self._redis, self._prefix, address)

    def receive(self, lane: Lane, count: int, size: int, timeout: float) -> list[bytes]:
        key = self._prefix + lane
        if timeout < 0.01:  # To BLPOP, no time at all means for ever.
            return list(self._redis.ask("EVAL", _TAKE, 1, key, count, size))
        first, rest = self._redis.run(
            ("BLPOP", key, timeout), ("EVAL", _TAKE, 1, key, count - 1, size)
        )
        return [first[1], *rest] if first else list(rest)

    def reply(self, replies: dict[str, bytes], committed: bool = False) -> None:
        keys = [f"{self._prefix}reply:{address}" for address in replies]
        commands: list[Command] = [
            ("EVAL", _REPLY, len(keys), *keys, *replies.values(), _REPLY_SECONDS)
        ]
        if committed:
            commands.append(("PUBLISH", f"{self._prefix}commits", b""))
        self._redis.run(*commands)

    def watch(self, wake: Callable[[], None]) -> Stop:
        channel = self._client.pubsub()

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
        store, instance = self._redis.ask(
            *("EVAL", _REGISTER, 2, f"{self._prefix}store", f"{self._prefix}writer"),
            *(presence.store_id, presence.instance, presence.problem or "", presence.stall or ""),
            _PRESENCE_MILLISECONDS,
        )
        holder = Presence(store.decode(), instance.decode(), presence.problem, presence.stall)
        return holder if holder == presence else Presence(holder.store_id, holder.instance)

    def withdraw(self, presence: Presence) -> None:
        self._redis.ask("EVAL", _WITHDRAW, 1, f"{self._prefix}writer", presence.instance)

    def writer(self) -> Presence | None:
        fields = ("store", "instance", "problem", "stall")
        found = self._redis.ask("HMGET", f"{self._prefix}writer", *fields)
        if not found[0]:
            # A full Redis is also why a writer cannot register. It refuses even this write of
            # nothing, so the cause is named and not the writer.
            self._redis.ask("SET", f"{self._prefix}absent", b"", "XX")
        store, instance, problem, stall = (value.decode() if value else "" for value in found)
        return Presence(store, instance, problem or None, stall or None) if store else None

    def store_id(self) -> str | None:
        found = self._redis.ask("GET", f"{self._prefix}store")
        return found.decode() if found else None

    def heartbeat(self, worker: Worker, is_present: bool) -> None:
        key, name = f"{self._prefix}heartbeats", f"{worker.host}:{worker.pid}:{os.getpid()}"
        if is_present:
            self._redis.ask(
                "EVAL", _HEARTBEAT, 1, key, name, codec.dumps(worker), _HEARTBEAT_SECONDS
            )
        else:
            self._redis.ask("HDEL", key, name)

    def workers(self) -> list[Worker]:
        key = f"{self._prefix}heartbeats"
        found = self._redis.ask("EVAL", _LIVE_WORKERS, 1, key, _HEARTBEAT_SECONDS)
        free: Counter[Worker] = Counter()  # Each of a worker's processes speaks for itself.
        for each in map(codec.loads, found):
            free[Worker(**each | {"queues": tuple(each["queues"])})] += each["free_slots"]
        return [replace(worker, free_slots=count) for worker, count in free.items()]

    def report(self, tallies: bytes) -> None:
        self._redis.ask("SET", f"{self._prefix}tallies", tallies, "PX", _PRESENCE_MILLISECONDS)

    def reported(self) -> bytes | None:
        found: bytes | None = self._redis.ask("GET", f"{self._prefix}tallies")
        return found

    def close(self) -> None:
        self._redis.close()
        self._client.close()
