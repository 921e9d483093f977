"""Consumers that live through a restore, and do about it what the manual says."""

import json
import re
from contextlib import suppress

import httpx
import httpx_sse
import redis

from stepwell import Client, StepwellError
from tests.faults.workload import Actors

_AWAY = "client.unreachable", "store.unavailable"


class Consumer:
    """`ids` are those of the events that it holds to be true."""

    number = "position"

    def __init__(self):
        self.events = []
        self.cursor = self.undone = 0

    @property
    def ids(self):
        return [event["id"] for event in self.events]

    def take(self, event):
        if not isinstance(event, dict):
            event = {"id": event.id, "position": event.position, "sequence": event.sequence}
        self.events.append(event)
        self.cursor = event[self.number]

    def go_back(self, message):
        self.cursor = int(re.search(r"after=(\d+)", message)[1])
        kept = [event for event in self.events if event[self.number] <= self.cursor]
        self.undone += len(self.events) - len(kept)
        self.events = kept

    def turn(self):
        try:
            self.read()
        except StepwellError as error:
            if error.code == "events.cursor_ahead":
                self.go_back(error.message)
            elif error.code not in _AWAY:
                raise


class OfFeed(Consumer):
    def __init__(self, client):
        super().__init__()
        self._client = client

    def read(self):
        for event in self._client.events.follow(after=self.cursor, content=False):
            self.take(event)


class OfRun(Consumer):
    number = "sequence"

    def __init__(self, client, run_id):
        super().__init__()
        self._client, self._run_id = client, run_id

    def read(self):
        position = self.events[-1]["position"] if self.events else None
        for event in self._client.runs.events(self._run_id, after=self.cursor, position=position):
            self.take(event)


class EventSource(Consumer):
    """Of one run. It knows only the last frame's `id`, as a browser does."""

    number = "sequence"

    def __init__(self, http, run_id):
        super().__init__()
        self._http, self._route = http, f"/v1/runs/{run_id}/events/stream"

    def read(self):
        headers = {"Last-Event-ID": str(self.cursor)}
        with (
            suppress(httpx.TransportError),
            httpx_sse.connect_sse(self._http, "GET", self._route, headers=headers) as source,
        ):
            if source.response.is_error:
                raise StepwellError(**json.loads(source.response.read())["error"])
            for frame in source.iter_sse() if source.response.status_code == 200 else ():
                if frame.data:
                    self.take(frame.json())
                    self.cursor = frame.id


class OfRedis(Consumer):
    def __init__(self, client, broker, key):
        super().__init__()
        self._client, self._broker, self._key = client, broker, key
        self._entry = 0

    def read(self):
        for _, entries in self._broker.xread({self._key: self._entry}, count=1000, block=200):
            for entry, fields in entries:
                event = json.loads(fields[b"event"])
                if int(fields[b"previous"]) != self.cursor:
                    for missed in self._client.events.list(after=self.cursor, content=False):
                        if missed.position >= event["position"]:
                            break
                        self.take(missed)
                self.take(event)
                self._entry = entry


class Consumers(Actors):
    def __init__(self, deployment, run_id):
        super().__init__()
        client = self._client = Client(deployment.url)
        broker = self._broker = redis.Redis.from_url(deployment.broker, protocol=2)
        self.of_all = {
            "the feed": OfFeed(client),
            "the Redis Stream": OfRedis(client, broker, f"{deployment.namespace}:events"),
        }
        self.of_run = {
            "a run, by the client": OfRun(client, run_id),
            "a run, as an EventSource": EventSource(deployment.api.http, run_id),
        }
        for consumer in (self.of_all | self.of_run).values():
            self.repeat(consumer.turn, 0.05)

    def close(self):
        self.stop()
        self._client.close()
        self._broker.close()
