from dataclasses import replace

from stepwell_store.protocol import clock
from stepwell_store.protocol.messages import (
    Claim,
    Complete,
    Fail,
    Failure,
    Fenced,
    HandBack,
    Resume,
    Submission,
    Submit,
    TryAgain,
)
from tests.support.store import CALL

ERROR = Failure("tool.failed", "no")


def test_a_live_token_gets_the_same_grant_even_after_a_restart(store):
    store.submit(), store.submit()
    held = store.claim(begin=False)
    store.restart()
    assert store.send(Claim(held.token, "default")) == held.grant


def test_a_late_copy_of_a_claim_takes_no_other_run(store):
    store.submit()
    held = store.claim()
    store.send(held.event(None, Complete(None)))
    waiting = store.submit()
    assert store.send(Claim(held.token, "default")) == Fenced()
    assert store.run(waiting)["status"] == "queued"


def test_only_the_first_run_of_a_thread_can_be_claimed(store):
    thread = store.thread()
    first, second = store.submit(thread, priority="low"), store.submit(thread, priority="high")
    held = store.claim()
    assert (held.grant.run_id, store.claim()) == (first, None)
    store.send(held.event(None, Complete(None)))
    assert store.claim().grant.run_id == second


def test_a_run_waits_on_its_queue_and_for_its_retry_time(store):
    store.submit()
    store.send(store.claim().event(None, HandBack("gpu")))
    assert store.claim() is None
    store.send(store.claim("gpu").event(None, TryAgain(ERROR, 3600, True)))
    assert store.claim("gpu") is None


def test_a_claim_that_never_began_its_step_costs_no_attempt(store):
    store.submit()
    for _ in range(10):
        store.lapse(store.claim(begin=False))
    assert store.claim().attempt == 1


def test_a_step_that_kills_its_process_does_not_take_its_neighbours_down(store):
    killer, *others = [store.submit() for _ in range(4)]
    while store.run(killer)["status"] != "failed":
        for held in list(iter(store.claim, None)):
            store.lapse(held)
    assert store.run(killer)["error"]["code"] == "step.worker_lost"
    assert {store.run(run_id)["status"] for run_id in others} == {"running"}


def test_an_expired_command_is_dropped(store):
    request = store.request(Submit([Submission("late", {"script": [CALL]})]))
    assert store.send(replace(request, deadline=clock.now() - 1)) is None
    assert store.count("runs") == 0


def test_a_replayed_command_gets_its_first_outcome(store):
    run_id = store.submit()
    store.send(store.claim().event(None, Fail(ERROR)))
    resume = store.request(Resume(run_id))
    first = store.send(resume)
    store.send(store.claim().event(None, Fail(ERROR)))
    store.restart()
    assert store.send(resume) == first
    assert store.run(run_id)["status"] == "failed"


def test_a_long_script_is_granted_a_page_at_a_time(store):
    script = [CALL | {"arguments": {"n": n}} for n in range(1, 201)]
    store.submit(script=script)
    page = store.claim().grant.script
    assert page.steps == script[: len(page.steps)]
    assert 1 < len(page.steps) < 200
