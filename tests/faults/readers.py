"""Readers and consumers that look on while faults strike, and keep what they saw."""

import contextlib
import json
import random
from itertools import takewhile

import httpx
import redis

from tests.faults.shelf import is_deletable
from tests.faults.workload import Actors
from tests.support.api import body
from tests.support.consumers import Follower


class Readers(Actors):
    def __init__(self, cluster, workload):
        super().__init__()
        self._api = cluster.api
        self._workload = workload
        self._follower = Follower(f"{cluster.url}/v1/events/stream")
        self.feed = []
        self.consumers = {"feed": self.feed, "SSE": self._follower.events}
        self.workspaces = []
        self.event_lists = []
        self.repeat(self._page, pause=0.2)
        self.repeat(self._glance, pause=0.05)
        if cluster.redis:
            self._redis = redis.Redis.from_url(cluster.broker, retry=None, protocol=2)
            self._key = f"{cluster.namespace}:events"
            self._streamed = self.consumers["Redis Stream"] = []
            self.repeat(self._read_stream, pause=0.1)

    def stop(self):
        super().stop()
        self._follower.stop()

    def _get(self, route, **params):
        with contextlib.suppress(httpx.TransportError):
            response = self._api.get(route, **params)
            return None if response.status_code == 503 else body(response)
        return None

    def _page(self):
        if page := self._get("/v1/events", after=_last(self.feed)):
            self.feed += page["events"]

    def _glance(self):
        if not (runs := list(self._workload.in_flight)):
            return
        route = f"/v1/runs/{random.choice(runs)}"
        if seen := self._get(f"{route}/workspace", content="false"):
            self.workspaces.append((seen["workspaceId"], seen["files"]))
        if seen := self._get(f"{route}/events"):
            self.event_lists.append(seen)

    def _read_stream(self):
        with contextlib.suppress(redis.ConnectionError, redis.TimeoutError):
            for _, entries in self._redis.xread({self._key: f"{_last(self._streamed)}-0"}):
                for _, fields in entries:
                    previous, last = int(fields[b"previous"]), _last(self._streamed)
                    # A stream that is filled again lacks what has been deleted since.
                    skipped = takewhile(
                        lambda e, p=previous: e["position"] > p, reversed(self._streamed)
                    )
                    is_joined = previous <= last and all(map(is_deletable, skipped))
                    assert is_joined, f"The stream goes on from {previous}, not {last}"
                    self._streamed.append(json.loads(fields[b"event"]))


def _last(events):
    return events[-1]["position"] if events else 0
