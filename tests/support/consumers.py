"""Consumers of events, built on third-party clients and none of the product's code."""

import json
import random
import threading
import time

import httpx
import httpx_sse
import redis


def feed(api, **params):
    """Everything that `/v1/events` has."""
    events, after = [], 0
    while (page := api.get("/v1/events", after=after, **params).json())["events"]:
        events += page["events"]
        after = page["nextAfter"]
    return events


def redis_entries(deployment):
    with redis.Redis.from_url(deployment.broker) as client:
        return client.xrange(f"{deployment.namespace}:events")


def redis_events(deployment):
    return [json.loads(fields[b"event"]) for _, fields in redis_entries(deployment)]


class Follower(threading.Thread):
    """Reconnects as an `EventSource` does, and with a `seed` also hangs up at random."""

    def __init__(self, url, seed=None):
        super().__init__(daemon=True)
        self.url = url
        self.events = []
        self.ids = []
        self.connections = 0
        self.finished = False
        self._random = None if seed is None else random.Random(seed)
        self._stopped = False
        self.start()

    def stop(self):
        self._stopped = True

    def run(self):
        with httpx.Client(trust_env=False, verify=False, timeout=30) as http:
            while not (self._stopped or self.finished):
                try:
                    self._read(http)
                except (httpx.TransportError, httpx_sse.SSEError):
                    time.sleep(0.05)

    def _read(self, http):
        headers = {"Last-Event-ID": self.ids[-1]} if self.ids else {}
        with httpx_sse.connect_sse(http, "GET", self.url, headers=headers) as source:
            self.connections += 1
            self.finished = source.response.status_code == 204
            for frame in () if self.finished else source.iter_sse():
                if frame.data:
                    assert frame.event == "message"
                    self.events.append(frame.json())
                    self.ids.append(frame.id)
                if self._stopped or (self._random and self._random.random() < 0.1):
                    return
