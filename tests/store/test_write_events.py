"""A write event takes effect once, whole, and only from the live claim."""

from dataclasses import replace

import apsw
import pytest

from stepwell_store.protocol.messages import (
    Cancel,
    Complete,
    Fail,
    Failure,
    Fenced,
    HandBack,
    Outcome,
    Receipt,
    Resume,
    TryAgain,
    Write,
)

ERROR = Failure("tool.failed", "no")


@pytest.fixture
def held(store):
    store.submit(store.thread())
    return store.claim()


def test_a_repeat_gets_its_receipt_and_changes_nothing(store, held):
    event = held.writing({"a.txt": "one"})
    assert store.applier.apply([store.request(event)] * 2).answers == [Receipt(), Receipt()]
    before = store.dump()
    store.restart()
    assert store.send(event) == Receipt()
    assert store.dump() == before
    assert store.count("versions") == 1


def test_a_copy_that_arrives_after_the_run_has_ended_changes_nothing(store, held):
    begin, first = held.event(), held.writing({"a.txt": "one"})
    store.send(first)
    held.advance()
    store.send(held.writing({"a.txt": "two"}, Complete("end")))
    before = store.dump()
    assert store.send(first) == Receipt()
    store.send(begin)
    assert store.dump() == before


def test_a_lapsed_claim_is_fenced_before_and_after_its_successor_commits(store, held):
    late = held.writing({"a.txt": "stale"})
    store.lapse(held)
    successor = store.claim()
    before = store.dump()
    assert store.send(late) == Fenced()
    assert store.send(replace(late, attempt=successor.attempt)) == Fenced()
    assert store.dump() == before
    assert store.send(successor.writing({"a.txt": "fresh"})) == Receipt()
    before = store.dump()
    assert store.send(late) == Fenced()
    assert store.dump() == before


@pytest.mark.parametrize("then", [HandBack("other"), TryAgain(ERROR, 0, True), Fail(ERROR)])
def test_a_move_that_ends_the_claim_happens_once(store, held, then):
    event = held.event(None, then)
    assert store.send(event) == Receipt()
    before = store.dump()
    assert store.send(event) == Fenced()
    assert store.send(held.writing({"a.txt": "late"})) == Fenced()
    assert store.dump() == before


def test_nothing_commits_after_a_cancel(store, held):
    store.send(Cancel(held.grant.run_id))
    assert store.send(held.writing({"a.txt": "late"})) == Fenced()
    assert store.count("versions") == 0


def test_a_failure_from_before_a_resume_cannot_fail_the_run_again(store, held):
    failure = held.event(Outcome("any", error=ERROR), Fail(ERROR))
    store.send(failure)
    store.send(Resume(held.grant.run_id))
    resumed = store.claim()
    assert (resumed.step, resumed.attempt) == (1, 2)
    assert store.send(failure) == Fenced()
    assert store.run(held.grant.run_id)["status"] == "running"


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (Write("../out", "x", "text/plain"), "artifact.invalid_path"),
        (Write("good.txt/x", "x", "text/plain"), "artifact.path_conflict"),
        (Write("big", b"x" * (2**20 + 1), "image/png"), "artifact.too_large"),
        (Write("x", "x", "text/plain\r\nx: y"), "artifact.invalid_mime_type"),
    ],
)
def test_an_event_that_breaks_a_rule_leaves_nothing_and_spares_its_batch(store, held, bad, code):
    other_run = store.submit()
    other = store.claim()
    broken = held.event(Outcome("any", writes=[Write("good.txt", "kept?", "text/plain"), bad]))
    requests = [store.request(broken), store.request(other.writing({"b.txt": "kept"}))]
    refusal, receipt = store.applier.apply(requests).answers
    assert (refusal.code, receipt) == (code, Receipt())
    assert (store.count("versions"), store.count("blobs"), store.count("steps")) == (1, 1, 1)
    assert store.events(held.grant.run_id)[-1]["type"] == "tool.call"
    positions = [event["position"] for event in store.events(other_run)]
    assert positions == list(range(positions[0], positions[0] + 6))


def test_a_full_disk_rolls_the_whole_batch_back(store, held):
    store.submit()
    small, large = store.claim().writing({"a": "x"}), held.writing({"b": b"x" * 500_000})
    requests = [store.request(small), store.request(large)]
    before = store.dump()
    store.db.pragma("max_page_count", store.db.pragma("page_count") + 5)
    with pytest.raises(apsw.FullError):
        store.applier.apply(requests)
    assert store.dump() == before
    store.db.pragma("max_page_count", 10**6)
    assert store.applier.apply(requests).answers == [Receipt(), Receipt()]
