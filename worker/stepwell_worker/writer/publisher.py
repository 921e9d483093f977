"""Copying committed events to the Redis Stream, off the commit path."""

import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from stepwell_store.db import database, gaps
from stepwell_store.db.database import Connection
from stepwell_store.protocol.bus import BusError, Identity
from stepwell_store.read import events

if TYPE_CHECKING:  # An embedded writer has no use for Redis's client.
    from stepwell_worker.bus.redis_connections import Connections

_GATHER_SECONDS = 0.01
"""Under load, one page for several commits costs far less than one for each."""

# Appends only where the stream ends as expected, so there is neither a hole nor a repeat, whatever
# crashed or was emptied in between. Gives the position that it ended at before, or nothing
# to a writer whose epoch has been passed. It stores the epoch too, so that no Redis has a restored
# copy's events without that.
_APPEND = """
local lead = tonumber(ARGV[4]) - tonumber(KEYS[2] and redis.call('GET', KEYS[2]) or 0)
if lead < 0 then return false end
local last = '0'
if redis.call('EXISTS', KEYS[1]) == 1 then
    local info = redis.call('XINFO', 'STREAM', KEYS[1])
    for i = 1, #info, 2 do
        if info[i] == 'last-generated-id' then last = string.match(info[i + 1], '^%d+') end
    end
end
if last == ARGV[1] and #ARGV > 4 then
    if lead > 0 then redis.call('SET', KEYS[2], ARGV[4]) end
    local previous = ARGV[2]
    for i = 5, #ARGV, 2 do
        redis.call('XADD', KEYS[1], ARGV[i] .. '-0', 'event', ARGV[i + 1], 'previous', previous)
        previous = ARGV[i]
    end
    redis.call('XTRIM', KEYS[1], 'MINID', ARGV[3])
end
return last
"""


class ResultStream:
    def __init__(self, connections: "Connections", namespace: str, budget: int) -> None:
        self._redis = connections
        self._key = f"{namespace}:events"
        self._prefix = f"{namespace}:"
        self._epoch_key, self._epoch = "", 0
        self.budget = budget

    def write_as(self, identity: Identity) -> None:
        from stepwell_worker.bus.redis_roster import epoch_key

        self._epoch_key, self._epoch = epoch_key(self._prefix, identity.store_id), identity.epoch

    def end(self) -> int:
        return self.append(-1, 0, 0, [])

    def empty(self) -> None:
        """Consumer groups stay, and so does the ID that later entries must exceed."""
        self._redis.ask("XTRIM", self._key, "MAXLEN", 0)

    def append(
        self, end: int, previous: int, keep_from: int, page: list[events.EncodedEvent]
    ) -> int:
        entries = [part for event in page for part in (event.position, event.json)]
        keys = [self._key, self._epoch_key] if self._epoch_key else [self._key]
        values = end, previous, keep_from, self._epoch
        if (found := self._redis.ask("EVAL", _APPEND, len(keys), *keys, *values, *entries)) is None:
            raise BusError("The stream belongs to a restored copy of this database")
        return int(found)


class Publisher:
    def __init__(self, db: Connection, stream: ResultStream) -> None:
        self._db = db
        self._stream = stream
        self._woken = threading.Event()
        self.wake = self._woken.set
        self._end = -1
        self._previous = 0
        self._kept: deque[tuple[int, int]] = deque()
        self._kept_bytes = 0
        self.wake()

    def turn(self) -> None:
        """Also once a second with no commit, to notice that Redis has been emptied."""
        self._woken.wait(1)
        self._woken.clear()
        if self.publish():
            time.sleep(_GATHER_SECONDS)
        else:
            self.wake()

    def publish(self) -> bool:
        """Send one page. Gives whether the stream is now up to date."""
        end, self._end = self._end, -1  # Unknown, if anything below fails.
        if end < 0:
            end = self._find_place()
        size = min(self._stream.budget // 4, events.PAGE_BYTES)
        with database.transaction(self._db):
            page = events.feed(self._db, self._previous, 1000, events.Filter(), size)
        if self._stream.append(end, self._previous, self._keep(page.events), page.events) != end:
            return False
        if page.events:
            end = self._previous = page.events[-1].position
        self._end = end
        return page.is_last

    def _find_place(self) -> int:
        """Go on from the stream's end. An empty one is filled with as much as the budget keeps."""
        end = self._previous = self._stream.end()
        self._kept.clear()
        self._kept_bytes = 0
        if (last := gaps.last_before_loss(self._db, end)) is not None:
            self._stream.empty()  # It ends with events that the store no longer has.
            self._previous = last
            return end
        with database.transaction(self._db):
            through = end or database.last_position(self._db)
            for position, size in events.sizes_backwards(self._db, through):
                if self._kept and self._kept_bytes + size > self._stream.budget:
                    self._previous = end or position
                    break
                self._kept.appendleft((position, size))
                self._kept_bytes += size
        if not end:
            self._kept.clear()
            self._kept_bytes = 0
        return end

    def _keep(self, page: list[events.EncodedEvent]) -> int:
        """The first position to keep once `page` is added. A page stays at least until the next."""
        for event in page:
            self._kept.append((event.position, len(event.json)))
            self._kept_bytes += len(event.json)
        while self._kept_bytes > self._stream.budget and len(self._kept) > max(len(page), 1):
            self._kept_bytes -= self._kept.popleft()[1]
        return self._kept[0][0] if self._kept else 0
