"""Model runs under real processes."""

import json
import threading
from datetime import datetime

from tests.support.api import body
from tests.support.providers import KEY, KEYS, Fault, Reply
from tests.support.steps import call
from tests.support.waiting import wait_for


def test_a_killed_worker_never_asks_for_a_recorded_turn_again(deploy, redis_server, server, probe):
    settings = server.settings("openai", "[runs]\nlease_seconds = 1")
    flags = ["--pool", "threads"]
    stack = deploy(redis_server.url, settings=settings, env=KEYS, concurrency=1, worker_flags=flags)
    api, hold = stack.start().api, threading.Event()
    held = ("record", {"probe": str(probe.folder), "label": "held", "hold": True})
    edit = ("edit_file", {"path": "a.txt", "old": "one", "new": "two"})
    server.will(
        Reply(calls=[("write_file", {"path": "a.txt", "content": "one"}), held]),
        Reply("Never heard.", hold=hold),
        Reply(calls=[edit]),
        Fault(429, f"Slow down, {KEY}.", {"Retry-After": "2"}),
        Reply("Done."),
    )
    thread = api.thread()
    run = body(api.post("/v1/runs", {"message": "Go.", "threadId": thread}), 202)

    probe.wait_for("held")
    stack.kill("worker")  # between turns
    probe.release()
    stack.start("worker")
    wait_for(lambda: len(server.requests) == 2, "the second turn")
    stack.restart("worker")  # in mid-turn
    hold.set()
    wait_for(lambda: len(server.requests) >= 4, "the rate limit")
    meanwhile = api.run(call("echo"))

    ended = api.completed(run)
    assert ended["output"] == "Done."
    assert [len(request["messages"]) for request in server.requests] == [1, 4, 4, 6, 6]
    assert api.workspace(run).contents() == {"a.txt": "two", "held.txt": "held"}
    assert api.workspace(run).history() == [("a.txt", 1), ("held.txt", 1), ("a.txt", 2)]

    events = api.events(run)
    limited = [event for event in events if event["type"] == "step.retried"][-1]["timestamp"]
    waited = datetime.fromisoformat(ended["endedAt"]) - datetime.fromisoformat(limited)
    assert waited.total_seconds() >= 1.99
    assert meanwhile["endedAt"] < ended["endedAt"], "the wait held the worker's only slot"

    messages = body(api.get(f"/v1/threads/{thread}/messages"))["messages"]
    roles = "user assistant tool tool assistant tool assistant"
    assert " ".join(message["role"] for message in messages) == roles
    assert not any("native" in message for message in messages)
    assert "Slow down" in json.dumps(events)
    for file in [*stack.folder.glob("*.log"), *stack.db.parent.iterdir()]:
        assert KEY.encode() not in file.read_bytes(), file


def test_without_the_extra_scripts_run_and_the_error_names_the_command(deploy, server):
    files = {"tools.py": "import sys\nsys.modules['pydantic_ai'] = None\n"}
    api = deploy(settings=server.settings("google"), files=files, env=KEYS).start().api
    api.run(call("list_files"))
    error = api.wait(body(api.post("/v1/runs", {"message": "Go."}), 202))["error"]
    assert error["code"] == "model.not_configured"
    assert 'pip install "pydantic-ai-slim[google]' in error["message"]
