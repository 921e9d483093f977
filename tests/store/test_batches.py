"""How requests fall into batches changes nothing, and plain SQL agrees with the writer's memory."""

import random
import re
import sys
from contextlib import contextmanager
from dataclasses import replace

import apsw
import pytest

from stepwell_store.apply import applier, cache
from stepwell_store.apply.run import RunRow
from stepwell_store.db import database
from stepwell_store.protocol import clock, codec
from stepwell_store.protocol import messages as m
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import EventType
from tests.support.store import BEGIN, CALL, Held, Store

ROUNDS, REQUESTS = 8, 80
PATHS = ["a", "a.b", "a/b", "a/b/c", "a0", "b", "b/c", "c", "d/e", "é", "many/1", "many"]
CONTENTS = ["", "x", "y" * 300, b"x", b"\xff\x00"]
QUEUES = ["default"] * 4 + ["other"]
ERROR = m.Failure("tool.failed", "It broke.")
SCRIPT = [CALL | {"arguments": {"a": "z" * 300}}] + [CALL] * 29
DATES = {"created_at", "started_at", "ended_at", "deleted_at", "clock", "skew"}
# No check in memory foresees this, so it fails the whole batch's statement.
POISON = """CREATE TEMP TRIGGER poison BEFORE INSERT ON versions WHEN new.path = 'poison'
    BEGIN SELECT raise(ABORT, 'poison'); END"""


class Traffic:
    """Requests that are mostly sensible, given the answers so far."""

    def __init__(self, store, rng):
        self.store, self.rng = store, rng
        self.threads, self.runs, self.held, self.sent = [None], ["absent"], {}, []

    def makers(self):
        return {self.submit: 3, self.claim: 5, self.command: 2}

    def send(self):
        makers = self.makers()
        makers |= {self.event: 14 * bool(self.held), self.repeat: 2 * bool(self.sent)}
        made = self.rng.choices(list(makers), list(makers.values()))[0]()
        request = made if isinstance(made, m.Request) else self.store.request(made)
        answer, body = self.store.send(request), request.body
        self.sent.append(request)
        if isinstance(answer, m.Grant):
            self.held[body.token] = Held(body.token, answer, answer.step, answer.attempt)
        elif isinstance(body, m.WriteEvent) and made is body and answer.kind != "failure":
            has_waited = isinstance(answer, m.Progress) and answer.wait is not None
            for _ in range(bool(body.outcome) + has_waited):
                self.held[body.token].advance()
            if answer.kind == "fenced" or not (has_waited or isinstance(body.then, m.Begin)):
                del self.held[body.token]
        return request, answer

    def name(self):
        return f"n{next(self.store.numbers)}"

    def repeat(self):
        return self.rng.choice(self.sent[-20:])

    def submit(self):
        choice, submissions = self.rng.choice, []
        for _ in range(choice([1, 1, 3])):
            request = {"threadId": choice(self.threads[-3:]), "priority": choice(m.PRIORITIES)}
            request["script"] = choice([SCRIPT] * 8 + [None])
            request |= choice([{}, {"metadata": {"user": "u"}}, {"threadId": None}])
            self.runs.append(self.name())
            key = choice([None, None, f"key{self.rng.randrange(12)}"])
            submissions.append(m.Submission(self.runs[-1], request, key, choice("ffg")))
        return m.Submit(submissions)

    def claim(self):
        return m.Claim(self.name(), self.rng.choice(QUEUES), self.rng.choice([[], ["any"]]))

    def command(self):
        choice = self.rng.choice
        run = choice(self.runs[-25:])
        if self.rng.random() < 0.3:
            self.threads.append(self.name())
            return m.CreateThread(self.threads[-1], None, choice([None, run]))
        deletions = [m.DeleteRun(run), m.DeleteThread(choice(self.threads) or "absent")]
        return choice([m.Cancel(run), m.Resume(run), m.Resume(run), choice(deletions)])

    def change(self):
        choice = self.rng.choice
        path = choice(PATHS * 4 + ["poison", "../out"])
        write = m.Write(path, choice(CONTENTS), "text/plain")
        return choice([write] * 5 + [m.Delete(path), m.Copy(path, choice(PATHS), 1)])

    def event(self):
        choice = self.rng.choice
        held = choice(list(self.held.values()))
        if self.rng.random() < 0.1:
            failed = m.Outcome("any", error=ERROR)
            retries = [(None, m.TryAgain(ERROR, delay, True)) for delay in (0, 0.5)]
            return held.event(*choice([*retries, (failed, m.Fail(ERROR)), (None, BEGIN)]))
        writes = [self.change() for _ in range(choice([0, 1, 1, 2, 3]))]
        if self.rng.random() < 0.05:  # Too many for the writer to read them all at a claim.
            writes = [m.Write(f"many/{n}", "x", "text/plain") for n in range(70)]
        then = choice([BEGIN] * 5 + [m.HandBack(choice(QUEUES)), m.Complete("w" * 300)])
        return held.event(m.Outcome("any", choice(CONTENTS[:3]), writes=writes), then)


def undated(value):
    return re.sub(rb"\d{4}-\d\d-\d\dT[\d:.]+Z", b"", codec.dumps(value))


def contents(store):
    """Each commit moves the date on a little, so only its presence is compared.

    The numbers that keep lines in rotation depend on the batches, too."""
    tables = store.dump()
    tables["store"] = [row._replace(id=None, round=0) for row in tables["store"]]
    tables["lines"] = sorted(row._replace(id=0, turn=0) for row in tables["lines"])
    # One batch may take a run through two statuses as one change, so their sums are compared.
    tables["status_changes"] = database.rows(
        store.db,
        """SELECT tenant, sum(submitted) a, sum(completed) b, sum(failed) c, sum(cancelled) d,
            sum(queued) e, sum(running) f FROM recent_activity GROUP BY tenant""",
    )
    return {
        name: [
            {k: v is None if k in DATES else v for k, v in row._asdict().items()} for row in rows
        ]
        for name, rows in tables.items()
    }


@contextmanager
def failing_disk(db, statements):
    """Fails after so many statements, or else at the commit."""
    left = iter(range(statements))

    def trace(_, sql, values):
        if sql == "COMMIT" or (next(left, None) is None and sql != "ROLLBACK"):
            raise apsw.IOError("The disk failed.")
        return True

    db.exec_trace = trace
    with pytest.raises(apsw.IOError):
        yield
    db.exec_trace = None


@pytest.mark.parametrize("seed", range(8))
def test_any_batches_give_what_one_request_a_batch_gives(tmp_path, monkeypatch, seed):
    rng, now, kinds = random.Random(seed), clock.now(), set()
    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(clock, "elapsed", lambda: now)
    memory = cache._MOST_BYTES if seed % 3 else 5000
    with Store(tmp_path / "single.db") as single, Store(tmp_path / "batched.db") as batched:
        for store in single, batched:
            store.db.pragma("synchronous", "off")  # Nothing crashes here.
            store.db.execute(POISON)
        traffic = Traffic(single, rng)
        for _ in range(ROUNDS):
            now += clock.SECOND
            lapsed = [token for token in traffic.held if rng.random() < 0.3]
            monkeypatch.setattr(cache, "_MOST_BYTES", 0)  # The reference remembers no run.
            single.applier.apply([], lapsed)
            exchanges = [traffic.send() for _ in range(REQUESTS)]
            monkeypatch.setattr(cache, "_MOST_BYTES", memory)
            while exchanges:
                size = rng.choice([1, 2, 5, 13, 40])
                requests, expected = zip(*exchanges[:size], strict=True)
                if rng.random() < 0.3:
                    with failing_disk(batched.db, rng.choice([rng.randrange(30), 10**6])):
                        batched.applier.apply(requests, lapsed)
                answers = batched.applier.apply(requests, lapsed).answers
                assert list(map(undated, answers)) == list(map(undated, expected))
                kinds |= {answer.kind for answer in answers}
                exchanges, lapsed = exchanges[size:], []
            assert contents(batched) == contents(single)
        assert kinds == {"receipt", "grant", "fenced", "failure"}
        assert batched.count("steps") > 50


@pytest.fixture
def as_command(store, monkeypatch):
    """Apply some requests, and after the first of them a function, all in one batch."""

    def apply(first, action, *rest):
        monkeypatch.setattr(applier, "_command", lambda batch, _: action(batch))
        requests = [store.request(body) for body in (first, m.Cancel("any"), *rest)]
        return store.applier.apply(requests).answers

    return apply


def test_plain_sql_sees_rows_that_were_made_after_it_took_the_connection(store, as_command):
    run_id, held = store.submit(), store.claim()

    def action(batch):
        db, run = batch.db, RunRow.named(batch, run_id)
        position = run.emit(EventType.RUN_RESUMED, {})
        run.save()
        sql = "SELECT type FROM runs JOIN events USING (position) WHERE position = ?"
        return database.scalar(db, sql, position)

    assert as_command(held.writing({"a": "a"}), action)[1] == m.Receipt("run.resumed")


def test_a_run_that_plain_sql_changes_is_read_again(store, as_command):
    store.submit()
    held = store.claim()

    def action(batch):
        batch.db.execute("UPDATE runs SET attempt = 2")

    first, _, old, new = as_command(
        held.event(), action, held.event(), replace(held.event(), attempt=2)
    )
    assert (first.kind, old.kind, new.kind) == ("receipt", "fenced", "receipt")


def test_saving_a_run_keeps_what_plain_sql_changed_meanwhile(store, as_command):
    run_id, held = store.submit(), store.claim()

    def action(batch):
        run = RunRow.named(batch, run_id)
        batch.db.execute("UPDATE runs SET failures = 7, turn_at = 8")
        run.losses = 1
        run.release("other")
        run.save()

    as_command(held.event(), action)
    row = database.one(store.db, "SELECT failures, turn_at, losses, queue FROM runs")
    assert row == (7, 8, 1, "other")


def test_paths_that_plain_sql_changes_are_read_again(store, as_command):
    store.submit()
    held = store.claim()
    first = held.writing({"a": "a"})
    held.advance()

    def action(batch):
        batch.db.execute("UPDATE versions SET path = 'b'")

    answers = as_command(first, action, held.writing({"b/c": ""}), held.writing({"a/c": ""}))
    assert [answer.kind for answer in answers] == ["receipt", "receipt", "failure", "receipt"]


def test_a_run_whose_workspace_plain_sql_changes_is_read_again(store, as_command):
    store.submit()
    held = store.claim()

    def action(batch):
        batch.db.execute("UPDATE workspaces SET deleted_at = 1")

    assert as_command(held.event(), action, held.event())[2].kind == "fenced"


@pytest.mark.parametrize("saves", [False, True])
def test_a_refused_command_costs_only_the_runs_that_it_used(store, as_command, saves):
    used, other = store.submit(), store.submit()
    held, _ = store.claim(), store.claim()

    def action(batch):
        run = RunRow.named(batch, used)
        run.attempt += 1
        if saves:
            run.save()
        raise StepwellError(Code.REQUEST_INVALID, "No.")

    answers = as_command(held.event(), action, held.event())
    assert [answer.kind for answer in answers] == ["receipt", "failure", "receipt"]
    assert store.applier._runs.get(other)


def test_a_deletion_costs_the_same_however_many_runs_the_writer_remembers(store):
    def lines_of_a_deletion():
        lines, before = [], sys.gettrace()
        run_id = store.write(None, {})

        def trace(*_):
            lines.append(1)
            return trace

        sys.settrace(trace)
        try:
            assert store.send(m.DeleteRun(run_id)).kind == "receipt"
        finally:
            sys.settrace(before)
        return len(lines)

    alone = lines_of_a_deletion()
    store.send(m.Submit([m.Submission(f"busy{n}", {"script": [CALL]}) for n in range(2000)]))
    store.applier.apply([store.request(m.Claim(f"busy{n}", "default")) for n in range(2000)])
    assert lines_of_a_deletion() < 2 * alone


def test_the_writer_remembers_no_more_than_its_bound(store, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 10_000)
    for _ in range(20):
        store.submit()
    held = [store.claim() for _ in range(20)]
    assert 0 < sum(bool(store.applier._runs.get(each.grant.run_id)) for each in held) < 10
    assert {store.send(each.writing({"a": "a"})).kind for each in held} == {"receipt"}
