"""Listings over deep forks and many deletions, against a dictionary."""

import random
import shutil
from contextlib import closing

import apsw
import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.apply import checkpoints
from stepwell_store.db import database
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol.messages import (
    Complete,
    CreateThread,
    Delete,
    DeleteThread,
    Outcome,
    Submission,
    Submit,
    Write,
)
from stepwell_store.read import changes, filters, listings, runs, workspaces
from tests.support.store import CALL

PATHS = [
    f"{folder}{name}" for folder in ("", "a/", "a/b/", "é/") for name in ("x.md", "[y", "z.md")
]
GLOBS = [None, "*.md", "**/*.md", "a/**", "*/?.md", "**/[y", "{a,é}/*", "a/**/z*", "a/x.md", "q*"]
NEW_TABLES = ("checkpoints", "checkpoint_files", "checkpoint_changes", "churn")


class History:
    """For each run: its thread, each path's version and whether it exists, and the runs before."""

    def __init__(self, store, seed):
        store.db.pragma("synchronous", "off")  # Nothing crashes here.
        self.store, self.random, self.runs = store, random.Random(seed), {}
        self.threads = {store.thread(): ({}, {})}

    def edit(self, thread):
        state, earlier = self.threads[thread]
        state, writes = dict(state), []
        for path in self.random.choices(PATHS, k=self.random.randint(0, 7)):
            version, exists = state.get(path, (0, False))
            deletes = exists and self.random.random() < 0.7
            writes.append(Delete(path) if deletes else Write(path, "text", "text/plain"))
            state[path] = version + 1, not deletes
        run = self.store.submit(thread, [CALL])
        event = self.store.claim().event(Outcome(writes=writes), Complete(None))
        assert self.store.send(event).kind == "receipt"
        self.threads[thread] = state, earlier | {run: state}
        self.runs[run] = thread, *self.threads[thread]
        return run

    def fork(self, run):
        name = f"fork-{next(self.store.numbers)}"
        assert self.store.send(CreateThread(name, fork_from=run)).kind == "receipt"
        self.threads[name] = self.runs[run][1:]
        return name

    def grow(self, levels):
        thread = next(reversed(self.threads))
        for _ in range(levels):
            made = [self.edit(thread) for _ in range(self.random.randint(1, 3))]
            self.edit(self.random.choice(list(self.threads)))
            thread = self.fork(self.random.choice(made))
        self.edit(thread)

    def delete(self, threads):
        for thread in threads:
            assert self.store.send(DeleteThread(thread)).kind == "receipt"
            del self.threads[thread]
        self.runs = {run: each for run, each in self.runs.items() if each[0] in self.threads}
        assert list(find_damage(self.store.path)) == []
        while self.store.applier.needs_sweep:
            self.store.applier.sweep()

    def check(self):
        db = self.store.db
        for run, (_, state, earlier) in self.runs.items():
            snapshot = workspaces.of_run(db, run).snapshot
            self.check_files(snapshot, state)
            entries = [(v.path, (v.version, not v.deleted)) for v in snapshot.entries(db, chunk=2)]
            assert entries == sorted(state.items())
            assert len(snapshot.history(db, None, 0, 10_000)) == sum(n for n, _ in state.values())
            for path, (version, _) in state.items():
                number = self.random.randint(1, version)
                assert snapshot.numbered(db, path, number)[:2] == (path, number)
            if known := [name for name in earlier if name in self.runs]:
                then = changes.span_of(db, snapshot, name := self.random.choice(known)).after
                self.check_files(snapshot.until(db, then), earlier[name])
        assert list(find_damage(self.store.path)) == []

    def check_files(self, snapshot, state):
        db = self.store.db
        files = sorted((path, version) for path, (version, exists) in state.items() if exists)
        for glob in map(compile_glob, self.random.sample(GLOBS, 4)):
            matching = [file for file in files if glob.matches(file[0])]
            offset, limit = self.random.randint(0, 2), self.random.choice([1, 2, 50])
            page, total = snapshot.page(db, glob, offset, limit)
            assert ([v[:2] for v in page], total) == (matching[offset:][:limit], len(matching))
        assert snapshot.count_under(db, "a", 9) == sum(path[:2] == "a/" for path, _ in files)


@pytest.fixture(autouse=True)
def low_thresholds(monkeypatch):
    monkeypatch.setattr(checkpoints, "FEW_DELETIONS", 2)
    monkeypatch.setattr(listings, "_FEW_VERSIONS", 4)
    listings._survey_sql.cache_clear()
    yield
    listings._survey_sql.cache_clear()


@pytest.mark.parametrize("seed", range(3))
def test_every_listing_agrees_with_the_model(store, seed):
    history = History(store, seed)
    history.grow(24)
    assert all(map(store.count, NEW_TABLES[:3]))
    history.check()
    history.delete(history.random.sample(list(history.threads)[:-1], 16))
    history.grow(10)
    history.check()
    history.delete(list(history.threads))
    assert not any(map(store.count, (*NEW_TABLES, "versions", "inheritances")))


def rewrite_in_format_1(path):
    """With only the tables and columns that it had."""
    present = path.rename(path.with_suffix(".present"))
    with closing(apsw.Connection(str(path))) as db:
        db.pragma("auto_vacuum", "incremental")
        db.execute(database.MIGRATIONS[0])
        db.pragma("application_id", database.APPLICATION_ID)
        db.pragma("user_version", 1)
        db.execute("DELETE FROM store; ATTACH ? AS present", (str(present),))
        for (table,) in list(db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")):
            columns = ", ".join(row[1] for row in db.execute(f"PRAGMA main.table_info({table})"))
            db.execute(f"INSERT INTO main.{table} SELECT {columns} FROM present.{table}")


def test_deep_forks_of_format_1_are_migrated(store, monkeypatch):
    history = History(store, 0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "MOST_LAYERS", 1000)
        patch.setattr(checkpoints, "FEW_DELETIONS", 1000)
        history.grow(25)
        history.delete(list(history.threads)[5:15])
    store.close()
    rewrite_in_format_1(store.path)
    assert list(find_damage(store.path)) == []
    store.restart()
    history.delete([])
    assert store.count("checkpoints")
    assert max(len(workspaces.of_run(store.db, r).snapshot.layers) for r in history.runs) <= 13
    history.grow(10)
    history.check()


def test_verify_names_damage_to_checkpoints_and_bases(store, tmp_path):
    History(store, 0).grow(14)
    store.close()
    for sql, finding in {
        "DELETE FROM checkpoint_files WHERE checkpoint > 0": "lists 0 files",
        "DELETE FROM checkpoint_files WHERE checkpoint < 0": "has lost the base",
        "DELETE FROM checkpoint_files WHERE is_deleted": "paths, not",
        "UPDATE checkpoint_files SET position = 1": "has the wrong version",
        "DELETE FROM checkpoint_changes": "misplaces the change",
        "UPDATE checkpoint_changes SET position = position - 1": "misplaces the change",
        "DELETE FROM checkpoints": "which is missing",
        "INSERT INTO checkpoints VALUES (1, 1)": "is at no version",
        "INSERT INTO checkpoint_files VALUES (-99, 0, 'a', 1)": "has a base, but is gone",
        "INSERT INTO churn VALUES (99, 1, 1)": "deletions are counted",
    }.items():
        db = apsw.Connection(str(shutil.copy(store.path, tmp_path / "copy.db")))
        db.execute(sql)
        db.close()
        assert finding in str(list(find_damage(tmp_path / "copy.db"))), sql


def test_several_filters_give_the_runs_that_pass_them_all(store, monkeypatch):
    monkeypatch.setattr(filters, "_FIRST_STRIDE", 1)
    chance = random.Random(0).random
    made = [{"a": str(chance() < n / 200), "b": str(chance() > n / 200)} for n in range(200)]
    requests = [{"script": [CALL], "metadata": metadata} for metadata in made]
    store.send(Submit([Submission(f"r{n}", request) for n, request in enumerate(requests)]))
    for wanted in made[::40]:
        found, before = [], 2**62
        while before:
            page, before = runs.page(
                store.db, runs.Filter(metadata=wanted, status="queued"), before, 7
            )
            found += [run["runId"] for run in page]
        assert found == [f"r{n}" for n in reversed(range(200)) if made[n] == wanted]
