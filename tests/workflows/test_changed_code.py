"""Runs that are in flight when other code is deployed."""

import threading

import pytest

from stepwell import Context, Retry, Workflow, tool, workflow
from tests.support.waiting import wait_for


@pytest.fixture
def log():
    return []


@pytest.fixture
def version(engine, log):
    """Deploys a workflow that calls these (name, argument) pairs. None waits for a signal."""

    def deploy(*calls):
        @workflow
        async def job(wf: Workflow):
            results = []
            for name, n in (each or ("wait", None) for each in calls):
                results.append(await (wf.call(name, n=n) if n else wf.receive("go")))
            return results

        def named(name):
            @tool(name=name)
            def step(n: int) -> str:
                log.append(f"{name}{n}")
                return f"{name}{n}#{len(log)}"

            return step

        return engine.start(job, *map(named, "abc"))

    return deploy


def test_new_steps_execute_and_removed_ones_are_ignored(engine, version, log):
    version(("a", 1), ("b", 1), ("a", 1), None)
    engine.waiting(run := engine.submit("job"), "signal")
    version(("c", 1), ("a", 1), ("a", 1), None, ("a", 1), None).runs.signal(run.id, "go")
    wait_for(lambda: len(log) == 5, "the new steps")
    version(("c", 1), ("a", 1), ("a", 1), None, ("a", 1), None).runs.signal(run.id, "go", 7)
    assert engine.output(run) == ["c1#4", "a1#1", "a1#3", None, "a1#5", 7]
    assert log == ["a1", "b1", "a1", "c1", "a1"]


def test_new_arguments_for_a_recorded_step_execute_nothing_until_the_code_is_back(
    engine, version, log
):
    version(("a", 1), None, ("b", 1))
    engine.waiting(run := engine.submit("job"), "signal")
    version(("a", 2), None, ("b", 1)).runs.signal(run.id, "go")
    error = engine.error(run)
    assert error.code == "workflow.diverged"
    assert all(part in error.message for part in ('a with {"n":2}', '{"n":1}', f"{run.id}:1"))
    assert log == ["a1"]
    version(("a", 1), None, ("b", 1)).runs.resume(run.id)
    assert engine.output(run) == ["a1#1", None, "b1#2"]


def test_a_step_in_flight_keeps_its_id_when_another_is_put_before_it(engine):
    ids, may_charge = [], threading.Event()

    @tool
    def charge(ctx: Context):
        ids.append(("charge", ctx.step_id[-1]))
        if not may_charge.is_set():
            raise Retry(0.05)

    @tool
    def notify(ctx: Context):
        ids.append(("notify", ctx.step_id[-1]))

    @workflow(name="pay")
    async def old(wf: Workflow):
        await wf.call(charge)

    @workflow(name="pay")
    async def new(wf: Workflow):
        await wf.call(notify)
        await wf.sleep(0.01)
        await wf.call(charge)
        await wf.sleep(0.01)
        await wf.call(charge)

    engine.start(charge, old)
    run = engine.submit("pay")
    wait_for(lambda: ids, "the first attempt")
    engine.stop()
    may_charge.set()
    engine.start(charge, notify, new)
    engine.output(run)
    assert ids[0] == ("charge", "1")
    assert ids[-3:] == [("notify", "2"), ("charge", "1"), ("charge", "6")]


def test_a_changed_duration_strands_nothing_and_counts_from_the_start_of_the_sleep(engine):
    def sleeper(first, second):
        @workflow
        async def nap(wf: Workflow):
            await wf.sleep(first)
            await wf.receive("go", timeout=second)

        return nap

    engine.start(sleeper(0.01, 3600))
    engine.waiting(run := engine.submit("nap"), "signal")
    engine.start(sleeper(3600, 0.01)).runs.signal(run.id, "go")
    assert "TimeoutError" in engine.error(run).message


def test_a_removed_call_makes_a_later_one_of_that_tool_diverge(engine, version, log):
    version(("a", 1), None, ("a", 2))
    engine.waiting(run := engine.submit("job"), "signal")
    version(None, ("a", 2)).runs.signal(run.id, "go")
    assert engine.error(run).code == "workflow.diverged"
    assert log == ["a1"]


def test_steps_that_are_alike_get_their_records_in_order(engine, version):
    version(("a", 1), ("a", 1), None)
    engine.waiting(run := engine.submit("job"), "signal")
    version(("a", 1), None).runs.signal(run.id, "go")
    assert engine.output(run) == ["a1#1", None]


def test_an_approval_with_a_new_message_is_asked_again(engine):
    def deploy(message):
        @workflow
        async def job(wf: Workflow):
            return (await wf.approval(message)).approved

        return engine.start(job)

    deploy("Pay 5?")
    run = engine.submit("job")
    (old,) = engine.approvals()
    deploy("Pay 500?").approvals.approve(old.id)
    (new,) = engine.approvals()
    assert new.message == "Pay 500?"
    engine.client.approvals.reject(new.id)
    assert engine.output(run) is False
