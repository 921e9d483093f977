"""Start-up: what stops it, with a message that names the cause, and what it waits for."""

import contextlib
import re
import socket

import apsw
import pytest

from tests.support.api import body, refusal
from tests.support.redis_server import RedisServer
from tests.support.steps import call, write
from tests.support.waiting import wait_for

NAMED_TOOL = "from stepwell import tool\n@tool(name={!r})\ndef {}() -> None: ...\n"


def assert_stops(process, *words):
    assert process.wait() > 0, process.log
    for word in words:
        assert str(word) in process.log
    assert "Traceback (most recent call last)" not in process.log


def execute(db, sql):
    with contextlib.closing(apsw.Connection(str(db))) as connection:
        connection.execute(sql).fetchall()


@pytest.mark.parametrize(
    ("settings", "culprit"),
    [
        ('[artifacts]\nacess = "off"', "acess"),
        ('[artifact]\naccess = "off"', "artifact"),
        ('[artifacts]\naccess = "readonly"', "access"),
        ("[artifacts]\nmax_write_bytes = 8388609", "max_write_bytes"),
        ("[runs]\nlease_seconds = 0", "lease_seconds"),
        ("[runs]\nlease_seconds = ten", "line 2"),
    ],
)
def test_a_mistake_in_the_settings_is_named(deploy, settings, culprit):
    assert_stops(deploy(settings=settings).launch("serve"), "stepwell.toml", culprit)


def test_every_role_checks_the_settings(deploy, redis_server):
    deployment = deploy(redis_server.url, settings="[runs]\nlease_second = 5")
    for process in [deployment.launch(role) for role in deployment.roles]:
        assert_stops(process, "stepwell.toml", "lease_second")


def test_a_missing_project_folder_is_named(deploy):
    deployment = deploy()
    assert_stops(deployment.launch("serve", "--project", "misspelt"), "misspelt")
    assert not (deployment.folder / "misspelt").exists()


@pytest.mark.parametrize(
    ("settings", "source", "words"),
    [
        (None, "import not_installed", ["tools", "not_installed"]),
        (None, "def broken(:", ["tools.py", "SyntaxError"]),
        ('tools = ["absent"]', "", ["absent"]),
        (None, NAMED_TOOL.format("twin", "a") + NAMED_TOOL.format("twin", "b"), ["twin"]),
        (
            'artifacts.access = "off"',
            NAMED_TOOL.format("edit_file", "a"),
            ["edit_file", "reserved"],
        ),
    ],
    ids=["missing import", "syntax error", "missing module", "duplicate name", "reserved name"],
)
def test_tools_that_cannot_be_loaded_are_named(deploy, settings, source, words):
    assert_stops(deploy(settings=settings, files={"tools.py": source}).launch("serve"), *words)


def test_only_workers_import_the_tools(deploy, redis_server):
    deployment = deploy(redis_server.url, files={"tools.py": "import not_installed"})
    worker = deployment.launch("worker")
    deployment.start("api", "writer")
    assert deployment.api.submit(call("echo"))["status"] == "queued"
    assert_stops(worker, "not_installed")


def test_a_port_in_use_is_named(deploy, broker):
    deployment = deploy(broker)
    with socket.create_server(("127.0.0.1", deployment.port)):
        assert_stops(deployment.launch("api" if broker else "serve"), deployment.port, "in use")


def test_a_single_role_needs_a_broker(deploy):
    deployment = deploy()
    for process in [deployment.launch(role) for role in ("api", "writer", "worker")]:
        assert_stops(process, "--broker")


def test_a_worker_takes_no_database(deploy, redis_server):
    assert_stops(deploy(redis_server.url).launch("worker", "--db", "a.db"), "--db")


def test_a_second_writer_is_locked_out(deployment, deploy, broker):
    rival = deploy(broker, namespace=deployment.namespace)
    assert_stops(rival.launch(rival.writer_role, "--db", deployment.db), "store.locked")
    assert deployment.api.output(call("echo", value="unharmed")) == "unharmed"


def test_a_namespace_belongs_to_one_database(deploy, redis_server):
    first = deploy(redis_server.url).start("writer", "api")
    second = deploy(redis_server.url, namespace=first.namespace)
    assert_stops(second.launch("writer"), "namespace", "another database")
    assert_stops(second.launch("api"), "namespace", "another database")
    assert first.api.workspace(first.api.thread()).history() == []


@pytest.mark.parametrize("kind", ["not SQLite", "another program's", "newer"])
def test_a_database_that_is_not_ours_is_refused_untouched(deploy, kind):
    deployment = deploy()
    db = deployment.db
    db.parent.mkdir()
    if kind == "not SQLite":
        db.write_text("name,amount\n" * 100)
    elif kind == "another program's":
        execute(db, "CREATE TABLE customers (name); INSERT INTO customers VALUES ('a')")
    else:
        deployment.start().stop("serve")
        execute(db, "PRAGMA user_version = 9999")
    before = db.read_bytes()

    assert_stops(deployment.launch("serve"), db.name, "newer" if kind == "newer" else "Stepwell")
    assert db.read_bytes() == before


def test_roles_wait_for_the_broker_and_the_database(deploy, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        deployment = deploy(redis.url)
        api = deployment.api
        for role in ("worker", "api"):
            deployment.launch(role)
        assert wait_for(api.health, "the API to listen") == 503
        assert api.get("/health").json()["ok"] is False
        response = api.post("/v1/runs", {"script": [call("echo")]})
        assert refusal(response) == refusal(api.get("/v1/runs")) == (503, "store.unavailable")
        assert int(response.headers["Retry-After"]) > 0

        deployment.launch("writer")
        for role in deployment.roles:
            deployment.wait_for_log(role, f"127.0.0.1:{redis.port}")
        assert api.health() == 503

        redis.start()
        deployment.wait_until_healthy()
        assert api.output(call("echo", value="at last")) == "at last"
        for role in deployment.roles:
            assert re.search("waiting|trying again", deployment.log(role), re.IGNORECASE), role


def test_reads_go_on_while_the_writer_is_away(deploy, redis_server):
    deployment = deploy(redis_server.url).start()
    api = deployment.api
    run = api.run(write("a.txt", "kept"))
    assert deployment.stop("writer") == 0

    wait_for(lambda: api.health() == 503, "/health to notice")
    assert "writer" in api.get("/health").text
    assert api.workspace(run).contents() == {"a.txt": "kept"}
    request = {"script": [call("echo")], "idempotencyKey": "again"}
    assert refusal(api.post("/v1/runs", request)) == (503, "store.unavailable")

    deployment.start("writer")
    api.completed(body(api.post("/v1/runs", request), 202))
    assert len(body(api.get("/v1/runs"))["runs"]) == 2
