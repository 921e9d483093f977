"""Tokens are counted once, on a run and its ancestors, and for any period."""

import random
from collections import Counter

import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol import clock
from stepwell_store.protocol import messages as m
from stepwell_store.read import usage
from tests.support.store import tokens, turn

FAILURE = m.Failure("model.failed", "It was cut off.")


def test_a_turn_counts_once_also_if_it_fails_its_run(store):
    run = store.ask()
    assert store.run(run)["usage"] == tokens()
    held = store.claim()
    first = held.event(turn("small", 10, 2, 3, 4))
    store.applier.apply([store.request(first), store.request(first)])
    held.advance()
    cut_off = turn("large", 100, 20)
    cut_off.error = FAILURE
    last = held.event(cut_off, m.Fail(FAILURE))
    for event in last, first, last:
        store.send(event)
    assert store.run(run)["usage"] == tokens(110, 22, 3, 4)
    assert usage.totals(store.db) == [
        {"tenant": None, "model": "large", "requests": 1, **tokens(100, 20)},
        {"tenant": None, "model": "small", "requests": 1, **tokens(10, 2, 3, 4)},
    ]


def test_a_refused_turn_counts_nothing_and_its_neighbour_counts_once(store):
    runs = store.ask(), store.ask()
    good, bad = store.claim(), store.claim()
    spoilt = turn("any", 7)
    spoilt.children = m.Children([m.Submission(runs[0], {"message": "A taken ID."})], "default", 1)
    events = good.event(turn("any", 5)), bad.event(spoilt)
    commit = store.applier.apply([store.request(each) for each in events])
    assert [answer.kind for answer in commit.answers] == ["receipt", "failure"]
    assert [store.run(run)["usage"] for run in runs] == [tokens(5), tokens()]
    assert commit.effects.charges == [("any", (5, 0, 0, 0))]
    assert [row["inputTokens"] for row in usage.totals(store.db)] == [5]


def test_a_summary_is_a_request_and_cutting_results_is_none(store):
    run = store.ask()
    held = store.claim()
    for spent in tokens(), tokens(900, 50):
        outcome = m.Outcome(compaction={"model": "any", "usage": spent}, message={"role": "any"})
        assert store.applier.apply([store.request(held.event(outcome))]).effects.compactions == 1
        held.advance()
    assert store.run(run)["usage"] == tokens(900, 50)
    assert [row["requests"] for row in usage.totals(store.db)] == [1]
    assert not list(find_damage(store.path))


@pytest.mark.parametrize("nonsense", [None, -1, 2**63 - 1, 1.5, "7", True, {}])
def test_a_count_that_makes_no_sense_is_none(nonsense, store):
    run = store.ask()
    held = store.claim()
    for response in {"usage": tokens(nonsense, 3), "model": nonsense}, {"usage": nonsense}:
        assert store.send(held.event(m.Outcome(response=response))).kind == "receipt"
        held.advance()
    assert store.run(run)["usage"] == tokens(0, 3)
    assert sum(row["requests"] for row in usage.totals(store.db)) == 2
    assert not list(find_damage(store.path))


def test_ancestors_include_a_run_and_only_the_bill_outlives_them(store):
    names = [f"depth{n}" for n in range(4)]
    store.send(m.Submit([m.Submission(names[0], {"workflow": "any"})]))
    for depth, child in enumerate([*names[1:], None]):
        outcome = turn("any", 10**depth)
        outcome.mark = m.Mark("step", "", 0)
        outcome.children = child and m.Children(
            [m.Submission(child, {"workflow": "any"})], "default", 1
        )
        assert store.send(store.claim().event(outcome)).kind == "receipt"
    assert [store.run(run)["usage"]["inputTokens"] for run in names] == [1111, 1110, 1100, 1000]
    assert not list(find_damage(store.path))

    bill = usage.totals(store.db)
    store.send(m.Cancel(names[0]))
    store.send(m.DeleteRun(names[0]))
    while store.applier.needs_sweep:
        assert not list(find_damage(store.path))
        store.applier.sweep()
    assert store.count("run_usage") == 0
    assert usage.totals(store.db) == bill
    assert store.run(store.ask())["usage"] == tokens(), "it has the number of a deleted run"


def test_any_period_is_exact(store, monkeypatch):
    rng, now, turns = random.Random(1), clock.now(), []
    monkeypatch.setattr(clock, "now", lambda: now)
    store.ask()
    held = store.claim()
    for number in range(150):
        span = rng.choice(usage.SPANS)
        now += rng.randint(-1, 3) * span + rng.choice([0, -now % span, rng.randrange(span)])
        turns.append((rng.choice("ab"), number))
        assert store.send(held.event(turn(*turns[-1]))).kind == "receipt"
        held.advance()
    sql = "SELECT created_at FROM events WHERE type = 'model.response' ORDER BY position"
    times = [time for (time,) in store.db.execute(sql)]
    edges = [None, *(time + step for time in times for step in (-1, 0, 1))]
    edges += [time - time % span for time in times for span in usage.SPANS]
    for since, until in [(None, None), *(rng.sample(edges, 2) for _ in range(1000))]:
        wanted = Counter()
        for time, (model, spent) in zip(times, turns, strict=True):
            if (since or 0) <= time < (until or 2**62):
                wanted.update({(model, "requests"): 1, (model, "inputTokens"): spent})
        found = usage.totals(store.db, since, until, rng.choice([None, usage.NO_TENANT]))
        keys = "requests", "inputTokens"
        assert Counter({(row["model"], key): row[key] for row in found for key in keys}) == wanted
    assert not list(find_damage(store.path))


def test_tenants_are_told_apart(store):
    store.ask()
    held = store.claim()
    store.send(held.event(turn("any", 5)))
    store.db.execute("UPDATE usage SET tenant = 'acme'")
    held.advance()
    store.send(held.event(turn("any", 7)))

    def spent(tenant):
        return [(r["tenant"], r["inputTokens"]) for r in usage.totals(store.db, tenant=tenant)]

    assert spent(None) == [(None, 7), ("acme", 5)]
    assert (spent("acme"), spent(""), spent("other")) == ([("acme", 5)], [(None, 7)], [])
