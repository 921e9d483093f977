"""A run whose stored request cannot be read fails, and holds up no other."""

import contextlib

import apsw

from tests.support.api import body
from tests.support.providers import KEYS, Provider, Reply
from tests.support.steps import KIB, call

DAMAGE = {
    "not-utf-8": "UPDATE blobs SET data = x'fffe' WHERE instr(data, CAST(?1 AS BLOB))",
    "other-text": "UPDATE blobs SET data = x'6f6b' WHERE instr(data, CAST(?1 AS BLOB))",
    "missing": "DELETE FROM blobs WHERE instr(data, CAST(?1 AS BLOB))",
}


def test_each_damaged_run_fails_alone(deploy, broker):
    with Provider() as provider:
        stack = deploy(broker, settings=provider.settings("openai"), env=KEYS)
        api = stack.start().api
        thread = api.thread()
        provider.will(Reply("not-utf-8 reply " * 50))
        api.completed(body(api.post("/v1/runs", {"message": "Go.", "threadId": thread}), 202))
    stack.kill(stack.worker_role)
    stack.launch(stack.worker_role, "--queues", "none")
    stack.wait_until_healthy()

    damaged = [
        # A claim brings a short script with it. The worker asks for a long one.
        *(api.submit(call("echo", value=kind * n)) for kind in DAMAGE for n in (100, 50 * KIB)),
        body(api.post("/v1/runs", {"message": "missing " * 100}), 202),
        body(api.post("/v1/runs", {"message": "Again.", "threadId": thread}), 202),
        api.submit(call("echo", value="not JSON")),
    ]
    sound = api.submit(call("echo", value="sound"))
    with contextlib.closing(apsw.Connection(str(stack.db))) as db:
        db.set_busy_timeout(5000)
        for kind, sql in DAMAGE.items():
            db.execute(sql, (kind,))
        db.execute("UPDATE scripts SET body = '[{' WHERE instr(body, 'not JSON')")
    stack.restart(stack.worker_role)

    assert api.completed(sound)["output"] == "sound"
    for run in damaged:
        error = api.wait(run)["error"]
        assert error["code"] == "store.damaged", error
        assert "stepwell verify" in error["message"]
    assert api.health() == 200
