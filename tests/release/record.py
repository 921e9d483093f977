"""Pin a release: write a store with it, and note what it answers and what it offers.

With the release installed in place of this clone: python -m tests.release.record FOLDER
"""

import contextlib
import gzip
import json
import sys
import tempfile
from pathlib import Path

import apsw

from tests.release import reads, surface
from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.providers import KEYS, Provider, Reply
from tests.support.steps import call, file, tagged, write_all

TOOLS = Path(__file__).with_name("tools.py")
PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2


def main(target):
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Deployment(
            Path(folder),
            files={"tools.py": TOOLS.read_bytes()},
            settings=provider.settings("anthropic"),
            env=KEYS | {"RECORDING": "1"},
            worker_flags=["--queues", "default"],
            cold=True,
        ) as stack,
    ):
        api = stack.start().api
        _history(api)
        _conversation(api, provider)
        runs = _unfinished(api)
        answers = {route: reads.answer(api, route) for route in reads.routes(api, ["parent"])}
        offered = surface.describe(body(api.get("/openapi.json")))
        stack.kill("serve")
        with contextlib.closing(apsw.Connection(str(stack.db))) as db:
            assert db.pragma("wal_checkpoint", "truncate") == (0, 0, 0)
        _save(target / "stepwell.db.gz", stack.db.read_bytes())
    _save(target / "answers.json.gz", json.dumps({"runs": runs, "reads": answers}).encode())
    lines = (
        f"{json.dumps([section, name, parameters])}\n"
        for section, items in offered.items()
        for name, parameters in items.items()
    )
    (target / "surface.jsonl").write_text("".join(lines))


def _history(api):
    notes = api.thread(id="notes", metadata={"team": "north", "size": 5})
    first = api.run(
        _write({"plan.md": "# Plan\r\none\r\n", "img/logo.png": PICTURE, "Übung/空 x.txt": ""}),
        _write({"plan.md": "\ufeff# Plan\r\none\r\ntwo", "old.txt": "short-lived " * 40}),
        threadId=notes,
        metadata={"team": "north"},
        idempotencyKey="first",
    )
    api.run({"type": "artifact.delete", "paths": ["old.txt", "img/logo.png"]}, threadId=notes)
    restore = {"type": "artifact.restore", "runId": first["runId"], "paths": ["img/logo.png"]}
    api.run(restore, threadId=notes, priority="high")
    api.run(call("describe", data=tagged(PICTURE), note="long " * 60))

    parent = api.thread(id="parent")
    point = api.run(_write({"shared.txt": "kept\n", "raw.bin": PICTURE[::-1]}), threadId=parent)
    api.run(_write({"shared.txt": "never inherited\n"}), threadId=parent)
    fork = api.thread(id="fork", forkFrom=point["runId"], metadata={"team": "south"})
    api.run(_write({"shared.txt": "kept\nand changed\n"}), threadId=fork)
    assert api.http.delete(f"/v1/threads/{parent}").is_success


def _conversation(api, provider):
    writing = ("write_file", {"path": "poem.txt", "content": "Steps go down\nto water\n"})
    provider.will(Reply("Writing.", [writing], thought="Keep it short."), Reply("It is written."))
    request = {"message": "Write a poem.", "threadId": api.thread(id="chat")}
    api.completed(body(api.post("/v1/runs", request), 202))


def _unfinished(api):
    """Each has settled one step, unless it is queued."""
    before, thread = _write({"before.txt": "settled"}), api.thread(id="busy")
    runs = {
        "failed": api.failure(before, call("fails")),
        "claimed": api.submit(before, call("hangs"), threadId=thread),
        "queued": api.submit(call("elsewhere"), threadId=thread, priority="low"),
        "sleeping for years": api.submit(before, call("sleeps", seconds=3e9)),
    }
    api.wait_for_event(runs["claimed"], "tool.call")
    api.wait_for_event(runs["sleeping for years"], "step.retried")
    runs["sleeping"] = api.submit(before, call("sleeps", seconds=15))
    api.wait_for_event(runs["sleeping"], "step.retried")
    runs["handed back"] = api.submit(before, call("elsewhere"))
    api.wait_for_event(runs["handed back"], "artifact.file.written")
    return {name: run["runId"] for name, run in runs.items()}


def _write(files):
    return write_all(file(path, content) for path, content in files.items())


def _save(path, data):
    path.write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
