"""The roster on Redis: keys that expire unless they are renewed."""

from dataclasses import replace

from stepwell_store.protocol import codec
from stepwell_store.protocol.bus import Presence, Worker, whole_workers
from stepwell_worker.bus.redis_connections import Connections

_PRESENCE_MILLISECONDS = 3000
_HEARTBEAT_SECONDS = 5

_REGISTER = """
local store = redis.call('GET', KEYS[1]) or ARGV[1]
if store ~= ARGV[1] then return {store, '', '0'} end
local epoch = redis.call('GET', KEYS[3]) or '0'
local lead = tonumber(ARGV[6]) - tonumber(epoch)
if lead < 0 then return {store, '', epoch} end
local instance = redis.call('HGET', KEYS[2], 'instance') or ARGV[2]
if instance ~= ARGV[2] and (lead == 0 or ARGV[7] == '0') then return {store, instance, epoch} end
redis.call('SET', KEYS[1], store)
if lead > 0 then redis.call('SET', KEYS[3], ARGV[6]) end
redis.call('HSET', KEYS[2], 'store', store, 'instance', ARGV[2], 'problem', ARGV[3],
    'stall', ARGV[4], 'epoch', ARGV[6])
redis.call('PEXPIRE', KEYS[2], ARGV[5])
return {store, ARGV[2], ARGV[6]}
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


def epoch_key(prefix: str, store_id: str) -> str:
    """It never expires. A database that was never restored has none."""
    return f"{prefix}epoch:{store_id}"


class RedisRoster:
    def __init__(self, connections: Connections, prefix: str) -> None:
        self._redis = connections
        self._prefix = prefix
        self.own = Presence("", "")
        """What this process last registered."""

    def register(self, presence: Presence, has_served: bool = False) -> Presence:
        store, instance, epoch = self._redis.ask(
            *("EVAL", _REGISTER, 3, f"{self._prefix}store", f"{self._prefix}writer"),
            epoch_key(self._prefix, presence.store_id),
            *(presence.store_id, presence.instance, presence.problem or "", presence.stall or ""),
            *(_PRESENCE_MILLISECONDS, presence.epoch, int(has_served)),
        )
        holder = Presence(store.decode(), instance.decode(), epoch=int(epoch))
        if holder != replace(presence, problem=None, stall=None):
            return holder
        self.own = presence
        return presence

    def withdraw(self, presence: Presence) -> None:
        self._redis.ask("EVAL", _WITHDRAW, 1, f"{self._prefix}writer", presence.instance)

    def writer(self) -> Presence | None:
        fields = ("store", "instance", "problem", "stall", "epoch")
        found = self._redis.ask("HMGET", f"{self._prefix}writer", *fields)
        if not found[0]:
            # A full Redis is also why a writer cannot register. It refuses even this write of
            # nothing, so the cause is named and not the writer.
            self._redis.ask("SET", f"{self._prefix}absent", b"", "XX")
            return None
        store, instance, problem, stall, epoch = (each.decode() if each else "" for each in found)
        return Presence(store, instance, problem or None, stall or None, int(epoch or 0))

    def epoch(self, store_id: str) -> int:
        return int(self._redis.ask("GET", epoch_key(self._prefix, store_id)) or 0)

    def store_id(self) -> str | None:
        found = self._redis.ask("GET", f"{self._prefix}store")
        return found.decode() if found else None

    def heartbeat(self, worker: Worker, is_present: bool) -> None:
        key, name = f"{self._prefix}heartbeats", f"{worker.host}:{worker.pid}:{worker.process}"
        if is_present:
            self._redis.ask(
                "EVAL", _HEARTBEAT, 1, key, name, codec.dumps(worker), _HEARTBEAT_SECONDS
            )
        else:
            self._redis.ask("HDEL", key, name)

    def workers(self) -> list[Worker]:
        key = f"{self._prefix}heartbeats"
        found = self._redis.ask("EVAL", _LIVE_WORKERS, 1, key, _HEARTBEAT_SECONDS)
        return whole_workers(Worker.from_json(codec.loads(each)) for each in found)

    def report(self, metrics: bytes) -> None:
        self._redis.ask("SET", f"{self._prefix}metrics", metrics, "PX", _PRESENCE_MILLISECONDS)

    def reported(self) -> bytes | None:
        found: bytes | None = self._redis.ask("GET", f"{self._prefix}metrics")
        return found
