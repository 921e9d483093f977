"""Any mix of writes, deletions, moves, restores, forks and removals, against a plain model.

It drives the workers' own staging and script steps, and the real store, with no bus between them.
"""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from stepwell import Artifacts, Context, StepwellError
from stepwell_store.admin import verify
from stepwell_store.apply import sweeping
from stepwell_store.db import database
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import Complete, CreateThread, DeleteThread, Outcome, Prune
from stepwell_store.read import changes, idle, queries, workspaces
from stepwell_worker.plans import file_steps
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View
from tests.support.store import CALL, Store

PATHS = ["a", "a/b", "a/b/c", "b", "c/d"]
paths = st.sampled_from(PATHS)
contents = st.sampled_from(["", "one", "two", "3" * 300])
picks = st.integers(0, 1000)
edits = st.lists(
    st.tuples(st.just("write"), paths, contents)
    | st.tuples(st.just("write"), paths, contents)
    | st.tuples(st.just("delete"), paths)
    | st.tuples(st.just("move"), paths, paths),
    min_size=1,
    max_size=5,
)


def files(history):
    """A history is a list of (path, content), where None is a deletion."""
    return {path: content for path, content in dict(history).items() if content is not None}


def edited(history, name, *arguments):
    """The history after one edit, or the code that refuses it."""
    now, path = files(history), arguments[0]
    if name != "write" and path not in now:
        return "artifact.not_found"
    if name == "move" and arguments[1] in now:
        return "artifact.exists"
    added = {
        "write": lambda: [arguments],
        "delete": lambda: [(path, None)],
        "move": lambda: [(path, None), (arguments[1], now[path])],
    }[name]()
    then = files(history + added)
    clash = any(a.startswith(f"{b}/") for a in then for b in then)
    return "artifact.path_conflict" if clash else history + added


@dataclass(eq=False)
class Thread:
    name: str
    history: list = field(default_factory=list)
    visible_runs: list = field(default_factory=list)
    active_at: int = field(default_factory=clock.now)


@dataclass(eq=False)
class Run:
    name: str
    thread: Thread
    before: list
    after: list
    visible_runs: list


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.store = Store(self.folder / "store.db")
        self.db = self.store.db
        self.db.pragma("synchronous", "off")  # Nothing crashes here.
        self.threads, self.runs, self.gone = [Thread(self.store.thread())], [], []

    def teardown(self):
        try:
            while self.store.applier.needs_sweep:
                self.store.applier.sweep()
            self.agrees_at_every_point()
            stored = {data for (data,) in database.rows(self.db, "SELECT data FROM blobs")}
            used = {text for each in self.threads for _, text in each.history if text is not None}
            assert stored == {text.encode() for text in used}
            assert self.db.pragma("freelist_count") == 0
            assert list(verify.find_damage(self.store.path)) == []
        finally:
            self.store.close()
            shutil.rmtree(self.folder)

    def in_a_run(self, thread, knows_all, work):
        """`work(ctx)` gives the thread's new history."""
        run_id = self.store.submit(thread.name, [CALL])
        held = self.store.claim()
        entries = held.grant.entries if knows_all else None
        view = View(
            run_id, held.grant.file_count, entries, lambda q: queries.answer(self.db, q), None
        )
        staging = Staging(view, 2**20, 2**20)
        ctx = Context(Artifacts(staging), run_id, thread.name, "", 1, {}, bool)
        before, thread.history = thread.history, work(ctx)
        seen = {file.path: ctx.artifacts.read(file.path).text for file in ctx.artifacts.list()}
        assert seen == files(thread.history)
        for path in PATHS:
            for number, text in enumerate([t for p, t in thread.history if p == path], 1):
                old = ctx.artifacts.read(path, number)
                assert (old and old.text) == text
        staging.seal()
        answer = self.store.send(held.event(Outcome(writes=staging.changes()), Complete(None)))
        assert answer.kind == "receipt", answer
        run = Run(run_id, thread, before, thread.history, [])
        run.visible_runs = thread.visible_runs = [*thread.visible_runs, run]
        thread.active_at = clock.now()
        self.runs.append(run)

    def remove(self, removed):
        self.gone += removed
        self.threads = [each for each in self.threads if each not in removed]
        self.runs = [run for run in self.runs if run.thread in self.threads]
        self.threads = self.threads or [Thread(self.store.thread())]

    @rule(pick=picks, edits=edits, knows_all=st.booleans())
    def edit(self, pick, edits, knows_all):
        thread = self.threads[pick % len(self.threads)]

        def work(ctx):
            history = thread.history
            for name, *arguments in edits:
                expected = edited(history, name, *arguments)
                try:
                    getattr(ctx.artifacts, name)(*arguments)
                except StepwellError as error:
                    assert error.code == expected
                else:
                    assert isinstance(expected, list)
                    history = expected
            return history

        self.in_a_run(thread, knows_all, work)

    @precondition(lambda self: self.runs)
    @rule(pick=picks, which=picks, undo=st.booleans(), knows_all=st.booleans())
    def restore(self, pick, which, undo, knows_all):
        thread = self.threads[pick % len(self.threads)]
        target = self.runs[which % len(self.runs)]
        step = {"beforeRunId" if undo else "runId": target.name}

        def work(ctx):
            try:
                file_steps.restore(step, ctx)
            except StepwellError as error:
                assert error.code == "run.not_found"
                assert not any(target is run for run in thread.visible_runs)
                return thread.history
            assert any(target is run for run in thread.visible_runs)
            now, wanted = files(thread.history), files(target.before if undo else target.after)
            deleted = [(path, None) for path in sorted(now) if path not in wanted]
            return thread.history + deleted + sorted(wanted.items() - now.items())

        self.in_a_run(thread, knows_all, work)

    @precondition(lambda self: self.runs)
    @rule(pick=picks)
    def fork(self, pick):
        run, name = self.runs[pick % len(self.runs)], f"fork-{next(self.store.numbers)}"
        assert self.store.send(CreateThread(name, fork_from=run.name)).kind == "receipt"
        self.threads.append(Thread(name, run.after, run.visible_runs))

    @precondition(lambda self: len(self.threads) > 1)
    @rule(pick=picks)
    def delete_thread(self, pick):
        thread = self.threads[pick % len(self.threads)]
        assert self.store.send(DeleteThread(thread.name)).kind == "receipt"
        self.remove([thread])

    @precondition(lambda self: len(self.threads) > 2)
    @rule(pick=picks)
    def prune(self, pick):
        since = self.threads[pick % len(self.threads)].active_at
        found, _ = idle.page(self.db, 0, since)
        expected = [each for each in self.threads if each.active_at <= since]
        assert [each.name for each in found] == [each.name for each in expected]
        assert len(self.store.send(Prune([each.id for each in found], since)).value) == len(found)
        self.remove(expected)

    @precondition(lambda self: self.store.applier.needs_sweep)
    @rule(units=st.integers(1, 20))
    def sweep_a_little(self, units):
        with database.transaction(self.db, write=True):
            for _ in range(units):
                sweeping.Sweeper(self.db)._sweep_some(0)

    @invariant()
    def agrees_at_every_point(self):
        for thread in self.threads:
            self.check(workspaces.of_thread(self.db, thread.name).snapshot, thread.history)
        for run in self.runs:
            snapshot = workspaces.of_run(self.db, run.name).snapshot
            self.check(snapshot, run.after)
            since = changes.span_of(self.db, snapshot, run.name).before
            found = changes.between(
                self.db, snapshot, since, changes.touched(self.db, snapshot, since)
            )
            old, new = files(run.before), files(run.after)
            assert {change.new.path: change.status for change in found} == {
                path: "added" if path not in old else "modified" if path in new else "deleted"
                for path in PATHS
                if old.get(path) != new.get(path)
            }
        names = database.rows(self.db, "SELECT name FROM workspaces WHERE deleted_at IS NOT NULL")
        assert {name for (name,) in names} == {thread.name for thread in self.gone}

    def check(self, snapshot, history):
        found = snapshot.history(self.db, None, 0, 10_000)
        texts = [None if v.deleted else workspaces.content_of(self.db, v) for v in found]
        assert [(v.path, text) for v, text in zip(found, texts, strict=True)] == history
        for path in PATHS:
            numbers = [v.version for v in found if v.path == path]
            assert numbers == list(range(1, len(numbers) + 1))
        page, total = snapshot.page(self.db, compile_glob(None), 0, None)
        listed = [(v.path, workspaces.content_of(self.db, v)) for v in page]
        assert (listed, total) == (sorted(files(history).items()), len(listed))


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=60, stateful_step_count=30, phases=[Phase.generate])
