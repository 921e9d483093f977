from contextlib import closing

import apsw
import pytest

from stepwell import StepwellError
from stepwell_store.db import database


def test_every_commit_is_synced_to_a_write_ahead_log(store):
    assert store.db.pragma("journal_mode") == "wal"
    assert store.db.pragma("synchronous") == 2
    assert store.db.pragma("auto_vacuum") == 2


def test_a_reader_cannot_write(store):
    with pytest.raises(apsw.ReadOnlyError):
        database.open_reader(store.path).execute("DELETE FROM runs")


def test_a_later_migration_keeps_the_data(store, monkeypatch):
    run_id = store.write(None, {"a.txt": "kept"})
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, "CREATE TABLE later (x);"])
    store.restart()
    assert store.db.pragma("user_version") == len(database.MIGRATIONS)
    assert (store.count("later"), store.run(run_id)["status"]) == (0, "completed")


def test_a_migration_that_fails_leaves_the_earlier_format(store, monkeypatch):
    with monkeypatch.context() as patch:
        broken = "CREATE TABLE half (x); CREATE TABLE runs (x);"
        patch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, broken])
        with pytest.raises(StepwellError, match="already exists"):
            store.restart()
    store.open()
    assert "half" not in store.dump()


@pytest.mark.parametrize("number", [2, 3, 11])
@pytest.mark.parametrize("opener", ["open_writer", "open_reader", "open_existing"])
def test_a_store_of_an_unreleased_format_is_refused_untouched(tmp_path, number, opener):
    path = tmp_path / "stepwell.db"
    with closing(apsw.Connection(str(path))) as db:
        db.execute(database.MIGRATIONS[0])
        db.pragma("application_id", database.APPLICATION_ID)
        db.pragma("user_version", number)
    before = path.read_bytes()
    refusal = pytest.raises(StepwellError, match=rf"unreleased build .*format {number}\b")
    with refusal, getattr(database, opener)(path):
        pass
    assert path.read_bytes() == before
