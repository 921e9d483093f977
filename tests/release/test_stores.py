"""A store that a release wrote opens whole, and its runs go on."""

import base64
import gzip
import hashlib
import json
import re
from contextlib import closing
from importlib import resources
from pathlib import Path

import apsw
import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.read import usage
from tests.release import reads
from tests.support.api import body
from tests.support.metrics import wait_for_metrics
from tests.support.providers import KEYS, NAMES, Provider, Reply
from tests.support.store import Store, tokens

HERE = Path(__file__).parent
RELEASED_MIGRATIONS = {
    "0001_initial.sql": "b93a04dcae5bad99f7b478fd0f3a4b22f936f6302d46a3581eaaff95e1f64674",
}
BINARY_PATCH = re.compile(
    rb"diff --git a/(\S+) .*\n(?:(new|deleted) file mode 100644\n)?index .*\nGIT binary patch\n"
    rb"(?:literal \d+\n(?:.+\n)+\n){2}"
)


@pytest.fixture(params=sorted(HERE.glob("format_*")), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    return json.loads(gzip.decompress((release / "answers.json.gz").read_bytes()))


@pytest.fixture
def reopen(release, deploy, broker):
    def started(**options):
        stack = deploy(broker, files={"tools.py": (HERE / "tools.py").read_bytes()}, **options)
        stack.db.parent.mkdir()
        stack.db.write_bytes(gzip.decompress((release / "stepwell.db.gz").read_bytes()))
        return stack.start()

    return started


def as_then(now, then, last_position):
    """`now` less the fields that were added since, and the events of opening the store."""
    if isinstance(now, dict) and isinstance(then, dict):
        kept = {key: as_then(now[key], then[key], last_position) for key in then if key in now}
        return kept | ({"nextAfter": last_position} if "nextAfter" in kept else {})
    if isinstance(now, list) and isinstance(then, list):
        old = [
            item
            for item in now
            if not (isinstance(item, dict) and item.get("position", 0) > last_position)
        ]
        if len(old) == len(then):
            return [as_then(*pair, last_position) for pair in zip(old, then, strict=True)]
    return now


def with_binary_files_named(answer):
    """A patch now holds the binary files that the release's only named."""

    def note(found):
        status = {None: b"modified", b"new": b"added", b"deleted": b"deleted"}[found[2]]
        return b"# Binary file, %b, not in this patch: %b\n" % (status, found[1])

    if not answer.get("headers", {}).get("content-type", "").startswith("text/x-diff"):
        return answer
    patch = BINARY_PATCH.sub(note, base64.b64decode(answer["body"]))
    return answer | {"body": base64.b64encode(patch).decode()}


def stored_blobs(path):
    """The format, the rows, and the bytes of the pages that hold them."""
    with closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        rows = db.execute("SELECT id, hash, data FROM blobs").fetchall()
        pages = db.execute("SELECT pgoffset, pgsize FROM dbstat WHERE name = 'blobs'").fetchall()
        version = db.pragma("user_version")
    stored = path.read_bytes()
    return version, rows, sorted(stored[start : start + size] for start, size in pages)


def test_every_read_gives_what_the_release_answered_also_once_packed(reopen, recorded):
    stack = reopen(worker_flags=["--queues", "none"])
    last = recorded["reads"]["/v1/events?limit=1000"]["body"]["nextAfter"]
    assert len(recorded["reads"]) > 200

    def check():
        for route, then in recorded["reads"].items():
            now = with_binary_files_named(reads.answer(stack.api, route))
            assert as_then(now, then, last) == then, route

    check()
    wait_for_metrics(stack.api, {"unpacked_events": 0})
    assert stack.query("SELECT id FROM blobs WHERE length(data) < size")
    check()
    assert stack.command("verify", "verify", "--db", stack.db).wait() == 0, stack.log("verify")


def test_migrating_it_rewrites_no_blob(release, tmp_path):
    path = tmp_path / "stepwell.db"
    path.write_bytes(gzip.decompress((release / "stepwell.db.gz").read_bytes()))
    old_format, rows, pages = stored_blobs(path)
    with Store(path):
        pass
    new_format, *migrated = stored_blobs(path)
    assert rows
    assert new_format > old_format
    assert migrated == [rows, pages]


@pytest.mark.parametrize("lost", [0, 1, 99], ids=["whole", "a failed turn", "only failed turns"])
def test_migrating_it_counts_its_turns(release, recorded, tmp_path, lost):
    path = tmp_path / "stepwell.db"
    path.write_bytes(gzip.decompress((release / "stepwell.db.gz").read_bytes()))
    with closing(apsw.Connection(str(path))) as db:
        # A turn that fails its run leaves no message.
        turns = db.execute(
            "SELECT position FROM events WHERE type = 'model.response' LIMIT ?", (lost,)
        ).fetchall()
        db.executemany(
            "UPDATE messages SET body = json_set(body, '$.native', 0) WHERE rowid = ?", turns
        )
    events = recorded["reads"]["/v1/events?limit=1000"]["body"]["events"]
    turns = [event for event in events if event["type"] == "model.response"]
    (run,) = {event["runId"] for event in turns}
    spent = {key: sum(event["payload"]["usage"][key] for event in turns) for key in tokens()}
    model = NAMES["anthropic"] if lost < len(turns) else "unknown"
    with Store(path) as store:
        assert spent["inputTokens"]
        assert store.run(run)["usage"] == spent
        line = {"tenant": None, "model": model, "requests": len(turns)}
        assert usage.totals(store.db) == [line | spent]
    assert not list(find_damage(path))


def test_its_runs_and_its_conversation_go_on(reopen, recorded):
    runs = {name: {"runId": run_id} for name, run_id in recorded["runs"].items()}
    with Provider() as provider:
        settings = provider.settings("anthropic", "[runs]\nlease_seconds = 2")
        stack = reopen(settings=settings, env=KEYS)
        api = stack.api
        provider.will(Reply("Gladly."))
        asked = body(api.post("/v1/runs", {"message": "Another.", "threadId": "chat"}), 202)
        assert api.completed(asked)["output"] == "Gladly."
    sent = json.dumps(provider.requests[0]["messages"])
    assert all(said in sent for said in ("Write a poem.", "Keep it short.", "It is written."))

    body(api.resume(runs["failed"]))
    attempts = {"failed": 2, "handed back": 1, "claimed": 2, "sleeping": 2}
    for name, attempt in attempts.items():
        run = api.completed(runs[name])
        assert api.workspace(run).history() == [("before.txt", 1), ("finished.txt", 1)], name
        finished = api.workspace(run).contents()["finished.txt"]
        assert finished == f"{run['runId']}:2 attempt {attempt}", name
    assert api.completed(runs["queued"])["output"] == "finished"
    assert api.current(runs["sleeping for years"])["status"] == "running"
    assert stack.command("verify", "verify", "--db", stack.db).wait() == 0, stack.log("verify")


def test_commands_read_it_with_no_server(release, deploy):
    stack = deploy()
    stack.db.parent.mkdir()
    stored = gzip.decompress((release / "stepwell.db.gz").read_bytes())
    stack.db.write_bytes(stored)

    def output(*arguments):
        command = stack.command("command", *arguments, "--db", stack.db)
        assert command.wait() == 0, command.log
        return command.log

    output("verify"), output("backup", "copy.db")
    assert output("threads", "--metadata", "size=5").split()[::2] == ["notes"]
    assert output("cat", "shared.txt", "--thread", "fork") == "kept\nand changed\n"
    assert stack.db.read_bytes() == stored, "reading must leave the way back open"


@pytest.mark.parametrize("name", RELEASED_MIGRATIONS)
def test_a_released_migration_never_changes(name):
    script = (resources.files("stepwell_store.db") / "sql" / name).read_text("utf-8")
    assert hashlib.sha256(script.encode()).hexdigest() == RELEASED_MIGRATIONS[name]
