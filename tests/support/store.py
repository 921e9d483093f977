"""A real store driven directly, with the messages that the API and the workers would send."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import dataclass

from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import (
    Begin,
    Claim,
    Complete,
    CreateThread,
    Grant,
    Outcome,
    Request,
    Submission,
    Submit,
    Write,
    WriteEvent,
)
from stepwell_store.read import events, runs

CALL = {"type": "tool.call", "toolName": "any"}
BEGIN = Begin("any", {})


def tokens(read=0, written=0, cache_read=0, cache_write=0):
    cached = {"cacheReadTokens": cache_read, "cacheWriteTokens": cache_write}
    return {"inputTokens": read, "outputTokens": written, **cached}


def turn(model, *spent):
    return Outcome(response={"model": model, "usage": tokens(*spent)})


@dataclass
class Held:
    """A claim, and where its run stands."""

    token: str
    grant: Grant
    step: int
    attempt: int

    def event(self, outcome=None, then=BEGIN):
        step_id = f"{self.grant.run_id}:{self.step}"
        return WriteEvent(step_id, self.attempt, self.token, outcome, then)

    def writing(self, files, then=BEGIN):
        writes = [
            Write(path, content, "text/plain" if isinstance(content, str) else "image/png")
            for path, content in (files.items() if isinstance(files, dict) else files)
        ]
        return self.event(Outcome("any", "done", writes=writes), then)

    def advance(self):
        self.step, self.attempt = self.step + 1, 1


class Store(ExitStack):
    def __init__(self, path, **policy):
        super().__init__()
        self.policy = Policy(**{"lease_seconds": 10, "max_write_bytes": 2**20} | policy)
        self.path = path
        self.numbers = itertools.count()
        self.open()

    def open(self):
        self.db = self.enter_context(database.open_writer(self.path))
        self.applier = Applier(self.db, self.policy)

    def restart(self):
        self.close()
        self.open()

    def request(self, body):
        return Request(f"r{next(self.numbers)}", "test", body, clock.now() + 60 * clock.SECOND)

    def send(self, body):
        request = body if isinstance(body, Request) else self.request(body)
        return self.applier.apply([request]).answers[0]

    def thread(self):
        return self.send(CreateThread(f"thread-{next(self.numbers)}")).value["id"]

    def submit(self, thread=None, script=(CALL,) * 3, **more):
        run_id = f"run-{next(self.numbers)}"
        request = {"script": list(script), "threadId": thread, **more}
        assert self.send(Submit([Submission(run_id, request)])).kind == "receipt"
        return run_id

    def ask(self, thread=None, **more):
        run_id = f"run-{next(self.numbers)}"
        request = {"message": "Go.", "threadId": thread, **more}
        assert self.send(Submit([Submission(run_id, request)])).kind == "receipt"
        return run_id

    def claim(self, queue="default", begin=True):
        token = f"token-{next(self.numbers)}"
        grant = self.send(Claim(token, queue))
        if not isinstance(grant, Grant):
            return None
        held = Held(token, grant, grant.step, grant.attempt)
        if begin:
            assert self.send(held.event()).kind == "receipt"
        return held

    def lapse(self, held):
        self.applier.apply([], [held.token])

    def write(self, thread, files):
        """A whole run of one step."""
        run_id = self.submit(thread, [CALL])
        answer = self.send(self.claim().writing(files, Complete(None)))
        assert answer.kind == "receipt", answer
        return run_id

    def run(self, run_id):
        return runs.get(self.db, run_id)

    def events(self, run_id):
        found = events.of_run(self.db, run_id, 0, 2**62, content=True, size=2**40)
        return [json.loads(event.json) for event in found]

    def count(self, table):
        return database.scalar(self.db, f"SELECT count(*) FROM {table}")

    def dump(self):
        tables = database.rows(self.db, "SELECT name FROM sqlite_schema WHERE type = 'table'")
        return {
            name: database.rows(self.db, f"SELECT * FROM {name}")
            for (name,) in tables
            if name != "commands"
        }
