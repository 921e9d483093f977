"""Whose turn it is, on which queue."""

import pytest

from stepwell_store.protocol.messages import Claim, Complete, Failure, Fenced, HandBack, TryAgain
from stepwell_store.read import backlog
from tests.support.store import CALL

RETRY = Failure("tool.retry", "again")
# Run IDs sort between the first two and the last two.
QUEUES = ["Batch", "batch", "slow", "vendor"]


def test_every_queue_with_a_ready_run_is_counted_whatever_its_name(store):
    for count, queue in enumerate(QUEUES, 1):
        for _ in range(count):
            store.submit()
            store.send(store.claim().event(None, HandBack(queue)))
    store.submit()
    assert backlog.ready(store.db, 3) == dict(zip(QUEUES, (1, 2, 3, 3), strict=True), default=1)
    assert [front.queue for front in backlog.fronts(store.db)] == sorted([*QUEUES, "default"])


@pytest.mark.parametrize("delay", [0, 1e-6])
def test_a_run_that_asks_to_go_again_queues_behind_those_that_are_ready(store, delay):
    restless = [store.submit() for _ in range(3)]
    patient = store.submit()
    taken = []
    for _ in range(8):
        held = store.claim()
        taken.append(held.grant.run_id)
        store.send(held.event(None, TryAgain(RETRY, delay, False)))
    assert taken == [*restless, patient] * 2


@pytest.mark.parametrize(
    "then", [None, HandBack("default"), TryAgain(Failure("step.interrupted", "stop"), 0, False)]
)
def test_a_run_that_loses_its_worker_keeps_its_turn(store, then):
    first, _ = store.submit(), store.submit()
    held = store.claim()
    store.send(held.event(None, then)) if then else store.lapse(held)
    assert store.claim().grant.run_id == first


def test_a_run_whose_script_is_on_a_damaged_page_fails_alone(store):
    damaged = store.submit(script=[CALL | {"arguments": {"text": "needle " * 15_000}}])
    sound = store.submit()
    store.close()
    data = bytearray(store.path.read_bytes())
    page = data.index(b"needle " * 500) // 4096 * 4096 + 4096
    data[page : page + 4096] = bytes(4096)
    store.path.write_bytes(data)
    store.open()
    assert store.claim() is None
    assert store.run(damaged)["error"]["code"] == "store.damaged"
    assert store.claim().grant.run_id == sound


def test_a_last_event_and_a_late_copy_of_its_claim_in_one_batch_leave_no_claim(store):
    store.submit()
    waiting, held = store.submit(), store.claim()
    store.restart()
    batch = [held.event(None, Complete(None)), Claim(held.token, "default")]
    commit = store.applier.apply([store.request(body) for body in batch])
    assert commit.answers[1] == Fenced()
    assert commit.effects.claims == {held.token: False}
    assert store.claim().grant.run_id == waiting


def test_a_token_that_lapses_and_claims_again_in_one_batch_has_a_lease(store):
    store.submit()
    held = store.claim()
    store.restart()
    commit = store.applier.apply([store.request(Claim(held.token, "default"))], [held.token])
    assert backlog.live_claims(store.db) == [held.token]
    assert commit.effects.claims == {held.token: True}
