import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import pytest

from stepwell_store.admin import backup
from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol.errors import StepwellError
from tests.support.api import body, refusal
from tests.support.consumers import feed, redis_entries, redis_events
from tests.support.steps import write
from tests.support.store import Store
from tests.support.waiting import wait_for


def put_back(deployment, copy):
    for suffix in ("", "-wal", "-shm"):
        deployment.db.with_name(deployment.db.name + suffix).unlink(missing_ok=True)
    shutil.copy(copy, deployment.db)


def test_a_backup_under_load_is_whole_and_finishes_its_runs(deploy, probe, stepwell, tmp_path):
    live, copy = deploy().start(), tmp_path / "copy.db"
    held = live.api.submit(probe.step("first"), probe.step("held", hold=True), probe.step("last"))
    probe.wait_for("held")
    acknowledged, enough = [], threading.Event()

    def load():
        while not enough.is_set():
            steps = [write("n.txt", f"{len(acknowledged)} {n} " * 200) for n in range(5)]
            acknowledged.append(live.api.run(*steps))

    with ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load) for _ in range(2)]
        try:
            wait_for(lambda: len(acknowledged) > 10, "some runs")
            before = list(acknowledged)
            assert stepwell("backup", copy, "--project", live.project).returncode == 0
            assert list(find_damage(live.db)) == []
        finally:
            enough.set()
    assert [each.result() for each in loads] == [None, None]
    assert len(acknowledged) > len(before)
    assert stepwell("verify", "--db", copy).returncode == 0
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["copy.db"]
    cursor = feed(live.api, content="false")[-1]["position"] + 1
    live.close()

    probe.release()
    restored = deploy(env={"STEPWELL_DB": str(copy)}).start()
    for run in before:
        assert restored.api.current(run) == run
        assert restored.api.workspace(run).history() == [("n.txt", n) for n in range(1, 6)]
    for page in restored.api.pages("/v1/runs", "runs"):
        for run in page:
            restored.api.completed(run)
    assert restored.api.current(held)["output"] == "last"
    assert probe.labels() == ["first", "held", "held", "last"]
    assert refusal(restored.api.get("/v1/events", after=cursor)) == (409, "events.cursor_ahead")
    assert list(find_damage(copy)) == []


@pytest.mark.parametrize("kind", ["backup", "raw copy"])
def test_a_restore_leaves_no_consumer_silently_wrong(deploy, redis_server, tmp_path, kind):
    deployment, copy = deploy(redis_server.url), tmp_path / "copy.db"
    api = deployment.start("serve").api
    api.run(write("kept.txt", "kept"))
    kept = feed(api)
    last = kept[-1]["position"]
    if kind == "backup":
        backup.back_up(deployment.db, copy)
    else:
        with closing(apsw.Connection(str(deployment.db), apsw.SQLITE_OPEN_READONLY)) as db:
            db.execute("VACUUM INTO ?", (str(copy),))
    lost = api.run(write("lost.txt", "lost"))
    seen = feed(api)
    wait_for(lambda: redis_events(deployment) == seen, "the stream to catch up")
    assert deployment.stop("serve") == 0

    put_back(deployment, copy)
    deployment.start("serve")
    wait_for(lambda: not redis_entries(deployment), "the undone events to leave the stream")
    for _ in range(3):  # More events than were lost, so that the old cursor is not past the end.
        api.run(write("new.txt", "new"))

    assert refusal(api.get(f"/v1/runs/{lost['runId']}")) == (404, "run.not_found")
    for route in ("/v1/events", "/v1/events/stream"):
        stale = api.get(route, after=seen[-1]["position"])
        assert refusal(stale) == (409, "events.cursor_ahead")
        assert f"after={last}" in stale.text
    new = body(api.get("/v1/events", after=last))["events"]
    assert feed(api) == kept + new
    assert new[0]["position"] > seen[-1]["position"]
    wait_for(lambda: redis_events(deployment) == new, "the stream to hold the new events")
    assert int(redis_entries(deployment)[0][1][b"previous"]) == last
    assert "store.restored" in deployment.log("serve")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store" / "store.db") as store:
        yield store


@pytest.mark.parametrize("name", ["copy.db", "copy.db-wal"])
def test_a_backup_overwrites_nothing(store, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(StepwellError, match=r"backup\.exists"):
        backup.back_up(store.path, tmp_path / "copy.db")
    assert {p.name: p.read_text() for p in tmp_path.iterdir() if p.is_file()} == {name: "mine"}


def test_of_backups_that_race_for_a_name_one_wins(store, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(backup.back_up, store.path, tmp_path / "copy.db") for _ in range(4)]
    assert [each.exception().code for each in tries if each.exception()] == ["backup.exists"] * 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy.db", "store"]


def test_a_missing_folder_is_named(store, tmp_path):
    with pytest.raises(StepwellError, match=r"backup\.failed.*No such file"):
        backup.back_up(store.path, tmp_path / "nowhere" / "copy.db")
