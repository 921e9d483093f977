"""Tenants' filters and deletion, on a store that is driven directly."""

import random
from contextlib import closing

import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.apply import tenants as deleting
from stepwell_store.apply.applier import Applier
from stepwell_store.apply.batch import Policy
from stepwell_store.db import database
from stepwell_store.protocol.messages import (
    Cancel,
    Complete,
    CreateThread,
    DeleteTenant,
    Fail,
    Failure,
    Resume,
    Submission,
    Submit,
)
from stepwell_store.read import approvals, events, load, runs, tenants, threads
from tests.store.test_cost import instructions
from tests.support.store import CALL

LAST = 2**62


def submit_many(store, count, **more):
    request = {"script": [CALL], **more}
    wanted = [Submission(f"run-{next(store.numbers)}", request) for _ in range(count)]
    return store.send(Submit(wanted))


def is_deleting(store, tenant="acme"):
    return tenants.get(store.db, tenant)["deleting"]


def go_on(store):
    store.applier.apply([])
    if store.applier.needs_sweep:
        store.applier.sweep()


def finish(store):
    while is_deleting(store):
        assert store.applier.needs_sweep or store.applier.seconds_until_due() == 0
        go_on(store)


def bytes_on_disk(store):
    return b"".join(path.read_bytes() for path in store.path.parent.glob("store.db*"))


@pytest.fixture
def least_slices(monkeypatch):
    monkeypatch.setattr(deleting, "_SLICE_SECONDS", 0)


def test_a_filter_costs_the_same_however_much_others_have(store):
    store.send(CreateThread("own", tenant="acme"))
    store.send(Submit([Submission("nightly", {"script": [CALL]}, schedule_id="night")]))
    store.submit("own")
    by_type = events.Filter(frozenset(["run.queued"]), tenant="acme")
    reads = [
        lambda db: runs.page(db, runs.Filter(tenant="acme"), LAST, 10)[0],
        lambda db: runs.page(db, runs.Filter(schedule_id="night"), LAST, 10)[0],
        lambda db: threads.page(db, LAST, 10, tenant="acme")[0],
        lambda db: events.feed(db, 0, 10, events.Filter(tenant="acme")).events,
        lambda db: events.feed(db, 0, 10, by_type).events,
        lambda db: approvals.page(db, approvals.Filter(None, tenant="acme"), LAST, 10)[0],
    ]
    costs = []
    for count in 5, 200:
        for other in None, "a", "b":
            submit_many(store, count, tenant=other)
            for _ in range(count // 5):
                store.send(CreateThread(f"thread-{next(store.numbers)}", tenant=other))
        assert [len(read(store.db)) for read in reads] == [1, 1, 1, 1, 1, 0]
        costs.append([instructions(store.db, read) for read in reads])
    assert costs[0] == costs[1]


def test_a_deletion_fences_at_once_goes_by_slices_and_outlives_restarts(store, least_slices):
    store.send(CreateThread("own", tenant="acme"))
    submit_many(store, 40, tenant="acme")
    submit_many(store, 20, threadId="own")
    held, other = store.claim(), store.submit(tenant="other")
    store.send(DeleteTenant("acme"))
    assert store.send(held.writing({"late.txt": "late"})).kind == "fenced"
    assert runs.page(store.db, runs.Filter(tenant="acme", status="queued"), LAST, 1)[0]
    assert store.claim().grant.run_id == other
    assert store.claim() is None
    assert load.measure(store.db).queues == {}
    assert submit_many(store, 1, threadId="own").code == "tenant.deleting"
    assert store.send(CreateThread("new", tenant="acme")).code == "tenant.deleting"
    while is_deleting(store):
        store.restart()
        go_on(store)
        assert not list(find_damage(store.path))
    assert [run["runId"] for run in runs.page(store.db, runs.Filter(), LAST, 10)[0]] == [other]
    assert store.count("runs") == 1
    assert store.applier.seconds_until_due() > 0
    assert store.send(CreateThread("own", tenant="acme")).code == "thread.exists"
    assert store.run(store.submit(tenant="acme"))["tenant"] == "acme"


def test_a_leaving_tenants_run_is_not_resumed(store, least_slices):
    failed = store.submit(tenant="acme")
    store.send(store.claim().event(then=Fail(Failure("tool.failed", "No."))))
    submit_many(store, 60, tenant="acme")
    store.send(DeleteTenant("acme"))
    assert store.send(Resume(failed)).code == "tenant.deleting"
    assert store.run(failed)["status"] == "failed"


def test_a_damaged_answer_does_not_stop_a_deletion(store, least_slices):
    submit_many(store, 20, tenant="acme")
    store.db.execute("UPDATE commands SET outcome = '{'")
    store.send(DeleteTenant("acme"))
    finish(store)
    assert store.count("runs") == 0


def test_a_deletion_is_not_done_while_a_reader_keeps_the_log(store):
    store.submit(tenant="acme", metadata={"note": "of-acme-alone"})
    with closing(database.open_reader(store.path)) as reader, database.transaction(reader):
        database.last_position(reader)
        store.send(DeleteTenant("acme"))
        while store.applier.needs_sweep:
            go_on(store)
        assert is_deleting(store)
        assert b"of-acme-alone" in bytes_on_disk(store)
    store.applier.skip(1)
    finish(store)
    assert b"of-acme-alone" not in bytes_on_disk(store)


@pytest.mark.parametrize("seed", range(2))
def test_no_byte_is_left_among_the_rows_of_others(store, seed):
    rng = random.Random(seed)
    for tenant in "acme", "other":
        store.send(CreateThread(f"of-{tenant}", tenant=tenant))
    for number in range(120):
        tenant = rng.choice(["acme", "other"])
        mark = f"<{tenant}-secret>"
        run_id = store.submit(f"of-{tenant}", [CALL], metadata={"note": mark})
        files = {f"{rng.random()}{mark}": f"{number}{mark * rng.choice([1, 20, 900])}"}
        store.send(store.claim().writing(files, Complete(mark)))
        store.send(Cancel(run_id))  # Its answer, which is kept for a while, has the output.
    store.send(DeleteTenant("acme"))
    finish(store)
    left = bytes_on_disk(store)
    assert left.count(b"<other-secret>")
    assert not left.count(b"<acme-secret>")
    assert not list(find_damage(store.path))


def test_runs_of_a_tenant_at_its_cap_are_no_backlog(store):
    store.applier = Applier(store.db, Policy(10, 2**20, max_running=1))
    submit_many(store, 4, tenant="acme")
    submit_many(store, 2)
    assert load.measure(store.db).queues["default"].ready == 6
    assert store.claim().grant.tenant == "acme"
    measured = load.measure(store.db)
    assert (measured.queues["default"].ready, measured.capped) == (2, 3)


@pytest.mark.parametrize("table", ["runs", "events", "workspaces"])
def test_verify_finds_a_tenant_that_differs(store, table):
    store.send(Cancel(store.submit(tenant="acme")))
    store.db.execute(f"UPDATE {table} SET tenant = 'other'")
    assert {damage.part for damage in find_damage(store.path)} == {"tenants"}
