"""Workflows whose run fails, whose worker dies, or whose writer starts again."""

import asyncio
import threading

import pytest

from stepwell import StepwellError, Workflow, tool, workflow
from stepwell_store.protocol import clock, limits
from stepwell_store.protocol.messages import (
    Signal,
    Submission,
    Submit,
    Suspend,
    Wait,
    Waits,
    WriteEvent,
)
from stepwell_store.read import journal
from stepwell_worker.steps.session import Session
from tests.support.store import Store
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture
def store(tmp_path):
    """With one workflow's run, `job`."""
    with Store(tmp_path / "store.db") as store:
        store.send(Submit([Submission("job", {"workflow": "any"})]))
        yield store


def suspend(store, *waits):
    held, whole = store.claim(begin=False), Waits(list(waits), [], True, None)
    step = f"job:{held.step}"
    return store.send(WriteEvent(step, held.attempt, held.token, None, Suspend("default"), whole))


def test_sets_of_tasks_keep_their_order_on_a_replay(engine):
    orders = []

    @workflow
    async def crowd(wf: Workflow):
        order = []

        async def member(number):
            try:
                await wf.receive("never")
            finally:
                order.append(number)

        async def fail():
            raise KeyError

        try:
            async with asyncio.TaskGroup() as group:
                for number in range(12):
                    group.create_task(member(number))
                group.create_task(fail())
        except* KeyError:
            pass
        done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0, n)) for n in range(12)])
        orders.append([order, [task.result() for task in done]])
        await wf.receive("go")

    engine.start(crowd)
    engine.waiting(run := engine.submit(crowd), "signal")
    engine.start(crowd).runs.signal(run.id, "go")
    engine.output(run)
    assert orders[0] == orders[1]


def test_an_uncaught_asyncio_timeout_waits_again_after_a_resume(engine):
    @workflow
    async def impatient(wf: Workflow):
        waits = (asyncio.wait_for(wf.receive(name), seconds) for name in "ab")
        return await asyncio.gather(*waits)

    seconds = 0.01
    client = engine.start(impatient)
    run = engine.submit(impatient)
    assert "TimeoutError" in engine.error(run).message
    seconds = 3600
    client.runs.resume(run.id)
    for name in "ab":
        client.runs.signal(run.id, name, name)
    assert engine.output(run) == ["a", "b"]


def test_a_bad_deploy_costs_no_decision_and_no_time_slept(engine):
    @workflow
    async def patient(wf: Workflow):
        nap = asyncio.create_task(wf.sleep(3600))
        decision = await wf.approval("Ship?")
        await nap
        return decision.message

    engine.start(patient)
    run, (asked,) = engine.submit(patient), engine.approvals()
    engine.start().approvals.approve(asked.id, "yes")
    assert engine.error(run).code == "workflow.not_found"
    client = engine.start(patient)
    resumed_at = client.runs.get(run.id).ended_at
    client.runs.resume(run.id)
    until = engine.waiting(run, "sleep")["until"]
    assert resumed_at.fromisoformat(until).timestamp() < resumed_at.timestamp() + 3600
    assert [each.id for each in client.approvals.list(status="all")] == [asked.id]


def test_a_failed_runs_waits_are_deleted_with_it(engine):
    @workflow
    async def doomed(wf: Workflow):
        await asyncio.gather(wf.receive("never"), wf.call("missing"))

    client = engine.start(doomed)
    engine.error(run := engine.submit(doomed))
    assert engine.count("waits") == 1
    client.runs.delete(run.id)
    wait_for(lambda: not engine.count("runs"), "the run to be swept")
    assert engine.count("waits") == 0


def test_only_the_last_step_is_ever_reopened(engine, monkeypatch):
    """The new code ends at the end of a page of the journal, which has more after it."""
    monkeypatch.setattr(journal, "_PAGE_ROWS", 1)
    executed = []

    def version(catches):
        @workflow
        async def job(wf: Workflow):
            try:
                await wf.receive("note", timeout=0)
            except TimeoutError:
                if not catches:
                    raise
            await wf.step("once", lambda: executed.append(1))
            await wf.receive("go")

        return job

    engine.start(version(True))
    engine.waiting(run := engine.submit("job"), "signal")
    engine.start(version(False)).runs.signal(run.id, "go")
    engine.error(run)
    engine.start(version(True)).runs.resume(run.id)
    engine.output(run)
    assert executed == [1]


def test_parallel_calls_get_their_own_decisions_and_a_rejected_one_never_executes(engine):
    paid = []

    @tool(approval="call")
    def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    @workflow
    async def payroll(wf: Workflow):
        children = wf.map(pay, [{"amount": n} for n in (1, 2, 3)], return_exceptions=True)
        own = (wf.call(pay, amount=4) for _ in range(2))
        mapped, *called = await asyncio.gather(children, *own, return_exceptions=True)
        return [e.message if isinstance(e, StepwellError) else e for e in (*mapped, *called)]

    engine.start(pay, payroll)
    run = engine.submit(payroll)
    asked = {each.arguments["amount"]: each.id for each in engine.approvals(4)}
    client = engine.start(pay, payroll)
    client.approvals.approve(asked[3], arguments={"amount": 30})
    client.approvals.approve(asked[4])
    client.approvals.reject(asked[2], "not 2")
    client.approvals.approve(asked[1])
    (second,) = wait_for(lambda: list(client.approvals.list()), "the second call")
    client.approvals.reject(second.id, "not twice")
    engine.start(pay, payroll)
    assert engine.output(run) == [1, "not 2", 30, 4, "not twice"]
    assert sorted(paid) == [1, 4, 30]


@pytest.mark.parametrize("has_other_wait", [False, True])
def test_a_shutdown_that_begins_as_a_run_suspends_loses_no_wait(
    engine, monkeypatch, has_other_wait
):
    next_action, has_struck = Session._next_action, threading.Event()

    def strike(session, *arguments, **keywords):
        then = next_action(session, *arguments, **keywords)
        if isinstance(then, Suspend) and not has_struck.is_set():
            session._shared.shutdown.begin()
            has_struck.set()
        return then

    @workflow
    async def job(wf: Workflow):
        other = has_other_wait and asyncio.create_task(wf.receive("never"))
        await wf.step("first", lambda: None)
        await wf.sleep(0.01)
        return bool(other)

    monkeypatch.setattr(Session, "_next_action", strike)
    engine.start(job)
    run = engine.submit(job)
    assert has_struck.wait(PATIENCE)
    engine.start(job)
    assert engine.output(run) == has_other_wait


def test_a_body_that_kills_its_workers_fails_its_run(store):
    for _ in range(limits.WORKER_LOSSES):
        store.lapse(store.claim(begin=False))
    assert store.claim() is None
    assert store.run("job")["error"]["code"] == "step.worker_lost"


def test_a_signal_is_received_though_the_clock_went_back_while_the_writer_was_away(
    store, monkeypatch
):
    wait, now, elapsed, day = (
        Wait("signal", "go", 0, 1),
        clock.now,
        clock.elapsed,
        clock.span(86400),
    )
    suspend(store, wait)
    with monkeypatch.context() as later:
        later.setattr(clock, "now", lambda: now() + day)
        later.setattr(clock, "elapsed", lambda: elapsed() + day)
        store.send(Signal("job", "go", 7))
    store.restart()
    assert suspend(store, wait).wait.ending == {"result": 7}


def test_waking_does_not_write_all_of_a_runs_waits_again(store):
    waits = [Wait("sleep", "", n, n, 3600) for n in range(500)] + [Wait("signal", "go", 0, 500)]
    suspend(store, *waits)
    store.send(Signal("job", "go"))
    before = store.db.total_changes()
    assert suspend(store, *waits).wait.name == "wf.signal"
    assert store.db.total_changes() - before < 50
