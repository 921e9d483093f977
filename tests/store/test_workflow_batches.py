"""Waits, children, signals and approvals give the same in any batches, and strand no run."""

import random
from dataclasses import replace

import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.apply import batch, cache
from stepwell_store.db import database
from stepwell_store.protocol import clock
from stepwell_store.protocol import messages as m
from stepwell_store.read import backlog, runs
from tests.store.test_batches import ERROR, POISON, Traffic, contents, failing_disk
from tests.support.store import BEGIN, CALL, Store

ROUNDS, REQUESTS = 10, 80
MARK = m.Mark("any", "{}", 1)
# Groups whose children wait though there is room, or that run too many at once.
MISADMITTED = """SELECT g.run FROM child_groups g JOIN runs r ON r.id BETWEEN first AND last
    GROUP BY g.run, g.step
    HAVING total(state = 'blocked') > 0 AND total(state != 'blocked') < width
        OR total(state != 'blocked') > width"""


class WorkflowTraffic(Traffic):
    def makers(self):
        return {self.submit: 1, self.claim: 6, self.command: 4}

    def column(self, sql, *values):
        return [row[0] for row in database.rows(self.store.db, sql, *values)]

    def submit(self):
        thread = self.rng.choice([None, *self.threads[-2:]])
        self.runs.append(self.name())
        return m.Submit([m.Submission(self.runs[-1], {"workflow": "any", "threadId": thread})])

    def claim(self):
        return m.Claim(self.name(), "default")

    def command(self):
        choice = self.rng.choice
        going = self.column("SELECT name FROM runs WHERE state NOT NULL AND workflow NOT NULL")
        failed = self.column("SELECT name FROM runs WHERE status = 'failed'")
        asked = self.column("SELECT name FROM approvals WHERE status = 'pending'")
        files = choice([[], [{"path": choice(["a", "a/b"]), "content": "s" * 300}]])
        signal = m.Signal(choice(going or ["absent"]), choice("xy"), "p" * 300, files)
        decision = m.Decide(choice(asked or ["absent"]), choice([True, True, False]))
        resume = m.Resume(choice(failed or ["absent"]))
        return choice([signal, signal, decision, decision, resume, None]) or super().command()

    def waits(self, held):
        sql = "SELECT g.step FROM child_groups g JOIN runs r ON r.id = g.run WHERE name = ?"
        subjects = [("children", str(step)) for step in self.column(sql, held.grant.run_id)] * 4
        subjects += [("sleep", ""), ("signal", "x"), ("signal", "y"), ("approval", "Go?")]
        choice, waits = self.rng.choice, []
        for order, key in enumerate(dict.fromkeys(self.rng.sample(subjects, choice([1, 1, 2])))):
            seconds = 1.5 if key[0] == "sleep" else choice([None, None, 1.5])
            seconds = None if key[0] == "children" else seconds
            waits.append(m.Wait(*key, 0, order, seconds, "Go?", choice([True, False])))
        return m.Waits(waits, [], True, None)

    def children(self):
        requests = [{"workflow": "any"}, {"script": [CALL] * 30}, {"script": [CALL] * 30}]
        names = [self.name() for _ in range(self.rng.choice([1, 2, 3]))]
        self.runs += names
        started = [m.Submission(name, self.rng.choice(requests)) for name in names]
        return m.Children(started, "default", self.rng.choice([1, 2]))

    def event(self):
        choice = self.rng.choice
        held = choice(list(self.held.values()))
        grant, writes = held.grant, [self.change() for _ in range(choice([0, 1, 1, 2]))]
        outcome = m.Outcome("any", "done", writes=writes, mark=MARK if grant.workflow else None)
        if grant.verdict and grant.verdict.has_executed and held.step == grant.step:
            outcome = choice([replace(outcome, writes=[], is_held=True)] * 3 + [outcome])
        if self.rng.random() < 0.15:
            holds = m.Hold("any", {}), m.Hold("any", {}, "r" * 300, writes)
            return held.event(None, choice([*holds, m.Fail(ERROR), m.TryAgain(ERROR, 0.5, True)]))
        if not grant.workflow:
            return held.event(outcome, choice([BEGIN, m.Complete(1), m.Complete(2)]))
        if self.rng.random() < 0.2:
            return held.event(m.Outcome(mark=MARK, children=self.children()))
        if self.rng.random() < 0.05:
            return held.event(m.Outcome(mark=MARK, cancels=self.rng.randint(1, held.step)))
        if self.rng.random() < 0.15:
            return held.event(outcome, m.Complete(3))
        then = choice([BEGIN, m.HandBack("default"), *[m.Suspend("default")] * 4])
        return replace(held.event(choice([outcome, None]), then), waits=self.waits(held))


def apply_and_watch(store, requests, lapsed):
    """What the writer acts on after a commit must cover all that the commit did."""

    def names(condition):
        return {name for (name,) in store.db.execute(f"SELECT name FROM runs WHERE {condition}")}

    ready, ended = names("state = 'ready'"), names("state IS NULL")
    claims = set(backlog.live_claims(store.db))
    commit = store.applier.apply(requests, lapsed)
    assert commit.effects.backlog_changed or names("state = 'ready'") <= ready
    assert commit.news == "ends" or names("state IS NULL") <= ended
    told = dict.fromkeys(claims, True) | commit.effects.claims
    assert {token for token in told if told[token]} == set(backlog.live_claims(store.db))
    if (due := backlog.next_wake(store.db)) is not None:
        assert store.applier._next_wake <= due
    return commit.answers


@pytest.mark.parametrize("seed", range(4))
def test_any_batches_give_what_one_request_a_batch_gives(tmp_path, monkeypatch, seed):
    rng, now = random.Random(seed), clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    monkeypatch.setattr(clock, "elapsed", lambda: now)
    monkeypatch.setattr(batch, "next_date", lambda *_: now)
    last = "SELECT max(id) FROM approvals"  # Both stores must give an approval the same ID.
    monkeypatch.setattr(
        clock, "new_id", lambda _: f"apr{database.scalar(database.unwatched(store.db), last)}"
    )
    memory = cache._MOST_BYTES if seed % 3 else 5000
    with Store(tmp_path / "single.db") as single, Store(tmp_path / "batched.db") as batched:
        for store in single, batched:
            store.db.pragma("synchronous", "off")  # Nothing crashes here.
            store.db.execute(POISON)
        traffic = WorkflowTraffic(single, rng)
        for _ in range(ROUNDS):
            now += clock.SECOND
            store, lapsed = single, [token for token in traffic.held if rng.random() < 0.3]
            monkeypatch.setattr(cache, "_MOST_BYTES", 0)  # The reference remembers no run.
            single.applier.apply([], lapsed)
            exchanges = [traffic.send() for _ in range(REQUESTS)]
            store = batched
            monkeypatch.setattr(cache, "_MOST_BYTES", memory)
            while exchanges:
                size = rng.choice([1, 2, 5, 13, 40])
                requests, expected = zip(*exchanges[:size], strict=True)
                if rng.random() < 0.3:
                    with failing_disk(batched.db, rng.choice([rng.randrange(30), 10**6])):
                        batched.applier.apply(requests, lapsed)
                answers = apply_and_watch(batched, requests, lapsed)
                assert answers == list(expected)
                exchanges, lapsed = exchanges[size:], []
            for each in single, batched:
                while each.applier.needs_sweep:
                    each.applier.sweep()
            assert contents(batched) == contents(single)
            assert list(find_damage(batched.path)) == []
            assert database.rows(batched.db, MISADMITTED) == []
            for (name,) in database.rows(batched.db, "SELECT name FROM runs"):
                runs.get(batched.db, name)
        told = {kind for (kind,) in batched.db.execute("SELECT type FROM events")}
        assert {"child.merged", "signal.received", "approval.decided", "run.resumed"} <= told
