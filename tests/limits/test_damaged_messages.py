"""Damaged messages on the bus of a real writer: it goes on, and the store stays sound."""

import hashlib
import json
import random
from contextlib import closing

import pytest
import redis

from stepwell_store.db import blobs, database
from stepwell_store.protocol import clock
from tests.support import consumers, mutations
from tests.support.deployment import Deployment
from tests.support.steps import call, tagged, write
from tests.support.waiting import PATIENCE, wait_for


class Sender:
    """Speaks to the writer as a worker would."""

    def __init__(self, deployment, client):
        self.client, self.prefix, self.count = client, f"{deployment.namespace}:", 0

    def message(self, body, reply_to="nobody"):
        self.count += 1
        deadline = clock.now() + 60 * clock.SECOND
        return {"id": str(self.count), "reply_to": reply_to, "body": body, "deadline": deadline}

    def send(self, inbox, data):
        self.client.rpush(self.prefix + inbox, data)

    def ask(self, inbox, **body):
        self.send(inbox, json.dumps(self.message(body, "test")))
        reply = self.client.blpop(f"{self.prefix}reply:test", PATIENCE)
        assert reply, f"The writer no longer answers on {inbox}"
        return json.loads(reply[1])[0]["answer"]

    def damage(self, rng, inbox, body):
        message = self.message(body)
        if rng.random() < 0.2:
            self.send(inbox, mutations.raw(rng, json.dumps(message).encode()))
        else:
            self.send(inbox, json.dumps(mutations.document(rng, message)))


@pytest.fixture(scope="module")
def server(tmp_path_factory, redis_server):
    folder, settings = tmp_path_factory.mktemp("bus"), "[runs]\nlease_seconds = 2"
    flags = ["--pool", "threads"]
    with Deployment(folder, redis_server.url, settings=settings, worker_flags=flags) as server:
        yield server.start("writer", "api")


@pytest.fixture(scope="module")
def sender(server):
    with redis.Redis.from_url(server.broker, socket_timeout=2 * PATIENCE) as client:
        yield Sender(server, client)


def write_event(run_id, token, result=None):
    writes = [
        {"path": "d/a.txt", "content": "text", "mime_type": "text/plain"},
        {"path": "b.png", "content": tagged(b"\xff"), "mime_type": "image/png"},
    ]
    return {
        "kind": "write_event",
        "step_id": f"{run_id}:1",
        "attempt": 1,
        "token": token,
        "outcome": {"tool_name": "echo", "result": result, "writes": writes},
        "then": {"kind": "complete", "output": result},
    }


def assert_sound(server):
    assert server.query("PRAGMA integrity_check") == [("ok",)]
    assert server.query("PRAGMA foreign_key_check") == []
    with closing(database.open_reader(server.db)) as db, database.transaction(db):
        for row in database.rows(db, f"SELECT {blobs.COLUMNS} FROM blobs b"):
            assert hashlib.sha256(blobs.content(db, row)).digest() == row.hash
    events, sequences = consumers.feed(server.api), {}
    for event in events:
        sequences.setdefault(event["runId"], []).append(event["sequence"])
    assert all(seen == list(range(1, len(seen) + 1)) for seen in sequences.values())
    assert sum(map(len, server.api.pages("/v1/runs", "runs"))) == len(sequences)
    wait_for(lambda: consumers.redis_events(server)[: len(events)] == events, "the Redis Stream")


def test_a_damaged_write_event_commits_whole_or_not_at_all(server, sender):
    rng = random.Random(5)
    server.api.submit_batch([{"script": [call("echo")]}] * 200)
    for number in range(200):
        run_id = sender.ask("writes", kind="claim", token=f"t{number}", queue="default")["run_id"]
        sender.damage(rng, "writes", write_event(run_id, f"t{number}", {"a": 1}))
        sender.ask("writes", kind="cancel", run_id=run_id)

    statuses = dict(server.query("SELECT status, count(*) FROM runs GROUP BY status"))
    assert statuses.keys() == {"completed", "cancelled"}
    halves = """SELECT name FROM runs JOIN versions ON run_name = name
        WHERE runs.id NOT IN (SELECT run FROM steps)"""
    assert server.query(halves) == []
    assert_sound(server)


@pytest.mark.parametrize("depth", (250, 252, 253, 256, 900))
def test_a_result_too_deep_to_read_back_is_not_stored(server, sender, depth):
    run = server.api.submit(call("echo"))
    sender.ask("writes", kind="claim", token=f"deep{depth}", queue="default")
    answer = sender.ask(
        "writes", **write_event(run["runId"], f"deep{depth}", mutations.nested(depth))
    )
    server.api.cancel(run)
    assert server.api.event_types(run)[-1] in ("run.completed", "run.cancelled")
    assert server.api.get("/v1/runs", limit=1).status_code == 200
    assert answer["kind"] == "failure"


def test_damaged_queries_and_renewals_leave_the_writer_answering(server, sender):
    rng, run = random.Random(6), server.api.submit(call("echo"))
    server.api.cancel(run)
    of_run = {"run_id": run["runId"]}
    queries = [
        of_run | {"kind": "read_script", "step": 1},
        of_run | {"kind": "look_up", "paths": ["d/a.txt"], "with_content": False},
        of_run | {"kind": "list_files", "glob": "**/*.md", "offset": 0, "limit": 5},
        of_run | {"kind": "read_conversation", "after": 0},
        {"kind": "read_content", "content_hash": "ab" * 32, "is_text": True},
    ]
    for _ in range(300):
        sender.damage(rng, "queries", rng.choice(queries))
        sender.damage(rng, "leases", {"kind": "renew", "tokens": ["t"]})
    assert sender.ask("queries", **queries[0])["steps"] == [call("echo")]
    assert sender.ask("leases", kind="renew", tokens=["t"])["value"] == ["t"]


def test_a_damaged_submission_is_refused_or_ends(server, sender):
    rng = random.Random(7)
    requests = [{}, {"script": [{"type": "of.a.later.release"}]}, {"script": [1]}]
    for number, request in enumerate(requests):
        sender.ask("writes", kind="submit", runs=[{"run_id": f"odd{number}", "request": request}])
    for number in range(200):
        request = {"script": [write("a", "x"), call("echo")], "metadata": {"a": 1}}
        runs = [{"run_id": f"run{number}", "request": request}]
        sender.damage(rng, "writes", {"kind": "submit", "runs": runs})

    server.start("worker")
    assert server.api.output(call("echo", value=1)) == 1
    unfinished = "SELECT name FROM runs WHERE ended_at IS NULL"
    wait_for(lambda: not server.query(unfinished), "every run to end")
    assert_sound(server)
