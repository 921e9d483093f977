import re
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from stepwell_store.admin import backup
from stepwell_store.admin.verify import find_damage
from stepwell_store.db import database, litestream
from stepwell_store.protocol.messages import DeleteTenant
from tests.support.litestream import CONFIG, Litestream
from tests.support.steps import write
from tests.support.store import Store
from tests.support.waiting import wait_for

FRAME = 4096 + 24
ROW_PAGES = 100


class Busy(Store):
    """Commits back to back. Each commit has pages of its own, which a replica must not miss."""

    def open(self):
        super().open()
        self.db.execute("CREATE TABLE IF NOT EXISTS filler (data)")

    def turn(self):
        if self.applier.needs_sweep:
            self.applier.sweep()

    def fill(self, pages):
        for _ in range(pages // ROW_PAGES):
            data = b"%8d" % next(self.numbers) * (512 * ROW_PAGES)
            self.db.execute("INSERT INTO filler VALUES (?)", (data,))
            self.turn()

    def log_pages(self):
        return Path(f"{self.path}-wal").stat().st_size // FRAME

    def log_header(self):
        with Path(f"{self.path}-wal").open("rb") as file:
            return file.read(32)


@pytest.fixture
def store(tmp_path):
    with Busy(tmp_path / "live/stepwell.db") as store:
        yield store


@pytest.fixture
def replica(store, tmp_path):
    with Litestream(store.path, tmp_path / "litestream", None, {"LOG_LEVEL": "debug"}) as replica:
        replica.start()
        wait_for(lambda: "snapshot complete" in replica.process.log, "the first snapshot")
        store.write(store.thread(), {"a.txt": "a"})
        store.turn()
        yield replica


def contents(path):
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as db:
        assert db.pragma("quick_check") == "ok"
        return [hash(data) for (data,) in db.execute("SELECT data FROM filler")]


def assert_is_whole(replica):
    assert replica.stop() == 0
    assert contents(replica.restore(replica.folder / "copy.db")) == contents(replica.db)


def test_the_configuration_checkpoints_only_where_the_writer_waits():
    settings = dict(re.findall(r"^ +([\w-]+): (.+)", CONFIG.read_text(), re.MULTILINE))
    assert settings["min-checkpoint-page-count"] == str(litestream.LOG_PAGES)
    assert (settings["checkpoint-interval"], settings["truncate-page-n"]) == ("0s", "0")
    assert settings["interval"] == "876000h"


def test_the_log_levels_off_and_the_replica_gets_each_commit_once(store, replica, monkeypatch):
    monkeypatch.setattr(litestream, "_PATIENCE_SECONDS", 40)
    store.fill(litestream.LOG_PAGES * 5 // 2)
    assert store.log_pages() < litestream.LOG_PAGES + 2 * ROW_PAGES
    assert_is_whole(replica)
    assert replica.process.log.count("snap=true") == 1


def test_commits_go_on_past_a_long_read_and_the_log_starts_over_after_it(
    store, replica, monkeypatch, caplog
):
    monkeypatch.setattr(litestream, "_PATIENCE_SECONDS", 0.1)
    header = store.log_header()
    with closing(database.open_reader(store.path)) as reader, database.transaction(reader):
        database.last_position(reader)
        monkeypatch.setattr(litestream, "_RETRY_SECONDS", 1)
        store.fill(litestream.LOG_PAGES + 1000)
    assert "store.log_held" in caplog.messages
    monkeypatch.setattr(litestream, "_PATIENCE_SECONDS", 40)
    # A commit now and then is what Litestream would miss, if it could checkpoint by itself.
    wait_for(lambda: store.fill(ROW_PAGES) or store.log_header() != header, "a new log")
    assert_is_whole(replica)


def test_the_writer_checkpoints_for_a_stopped_litestream_which_misses_nothing(store, replica):
    store.fill(1000)
    assert replica.stop() == 0
    header = store.log_header()
    while store.log_header() == header:
        store.fill(ROW_PAGES)
        assert store.log_pages() < litestream.LOG_PAGES + 2 * ROW_PAGES
    store.write(store.thread(), {"b.txt": "b"})
    replica.start().wait_for_position(database.last_position(store.db))
    assert_is_whole(replica)


def test_a_tenant_leaves_though_the_log_cannot_be_emptied(store, replica):
    store.submit(tenant="acme")
    assert store.send(DeleteTenant("acme")).kind == "receipt"
    assert store.count("leaving_tenants") == 1

    def has_left():
        store.applier.apply([])
        store.turn()
        return not store.count("leaving_tenants")

    wait_for(has_left, "the tenant to leave")
    assert store.count("runs") == 1


def test_its_tables_pass_verify_and_stay_out_of_backups(store, replica, tmp_path):
    assert list(find_damage(store.path)) == []
    backup.back_up(store.path, tmp_path / "copy.db")
    with closing(database.open_existing(tmp_path / "copy.db")) as copy:
        assert litestream.has_tables(store.db) and not litestream.has_tables(copy)


def test_a_new_file_that_litestream_reached_first_becomes_a_store(tmp_path):
    path = tmp_path / "stepwell.db"
    path.touch()
    with Litestream(path, tmp_path / "litestream").start() as replica:
        wait_for(lambda: list(replica.folder.glob("replica/ltx/0/*.ltx")), "a first copy")
        with Store(path) as store:
            store.write(store.thread(), {"a.txt": "a"})
            assert store.db.pragma("auto_vacuum") == 2
            replica.wait_for_position(database.last_position(store.db))


def test_a_server_is_restored_from_its_replica(deploy, stepwell, tmp_path):
    live, target = deploy(), tmp_path / "new/stepwell.db"
    with Litestream(live.db, tmp_path / "litestream").start_script() as replica:
        live.start()
        wait_for(lambda: list(replica.folder.glob("replica/ltx/9/*.ltx")), "a snapshot")
        run = live.api.run(write("a.txt", "kept"))
        ((last,),) = live.query("SELECT position FROM store")
        replica.wait_for_position(last)
    live.close()
    done = stepwell("restore", replica.restore(tmp_path / "copy.db"), "--db", target)
    assert done.returncode == 0, done.stderr
    restored = deploy(env={"STEPWELL_DB": str(target)}).start()
    assert restored.api.current(run) == run
    restored.api.run(write("b.txt", "new"))
    with closing(database.open_existing(target)) as db:
        assert database.last_position(db) > last + 10**12
        assert not litestream.has_tables(db)


def test_the_script_says_which_database_it_waits_for(tmp_path):
    db = tmp_path / "mistyped name.db"
    with Litestream(db, tmp_path / "litestream").start_script() as replica:
        wait_for(lambda: f"Waiting for a database at {db}" in replica.process.log, "it to say so")
