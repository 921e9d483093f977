"""Sleeps, signals and a workflow's own questions."""

import asyncio
from datetime import timedelta

import pytest

from stepwell import StepwellError, Workflow, tool, workflow
from stepwell_worker.plans.workflow import plan
from tests.support.waiting import wait_for


@tool
def tick() -> None: ...


@workflow
async def listen(wf: Workflow, count: int = 1):
    return [await wf.receive("note") for _ in range(count)]


def test_a_wait_holds_no_worker(engine):
    @workflow
    async def nap(wf: Workflow):
        await wf.sleep(timedelta(days=400))

    client = engine.start(nap, listen, tick, concurrency=1)
    sleeper, listener = engine.submit(nap), engine.submit(listen)
    assert engine.waiting(sleeper, "sleep")["until"] > sleeper.created_at.isoformat()
    assert engine.waiting(listener, "signal") == {"type": "signal", "name": "note"}
    assert client.run(tick) is None
    assert [run.id for run in client.runs.list(waiting_for="sleep", status="running")] == [
        sleeper.id
    ]
    assert engine.events(listener, "run.waiting") == [
        {"waitingFor": {"type": "signal", "name": "note"}}
    ]
    assert client.runs.cancel(sleeper.id).waiting_for is None


def test_signals_are_kept_in_order_even_if_they_come_first(engine):
    client = engine.start(listen)
    thread = client.threads.create()
    first, second = engine.submit(listen, thread.id), engine.submit(listen, thread.id, count=3)
    assert (
        second.waiting_for
        == engine.waiting(second, "thread")
        == {"type": "thread", "runId": first.id}
    )
    for payload in 1, b"\xff" * 300, 1:
        client.runs.signal(second.id, "note", payload, idempotency_key=repr(payload)[:9])
    client.runs.signal(second.id, "other", "never received")
    client.runs.signal(first.id, "note")
    engine.waiting(second, "signal")
    client.runs.signal(second.id, "note", {"x": "y" * 300})
    assert engine.output(second) == [1, b"\xff" * 300, {"x": "y" * 300}]
    client.runs.signal(second.id, "note", 1, idempotency_key="1")
    with pytest.raises(StepwellError, match=r"run\.ended"):
        client.runs.signal(second.id, "note")
    with pytest.raises(StepwellError, match="idempotency_conflict"):
        client.runs.signal(second.id, "note", 2, idempotency_key="1")


def test_a_signals_files_commit_with_the_step_that_receives_it(engine):
    @workflow
    async def edit(wf: Workflow):
        await wf.call("write_file", path="draft.md", content="one")
        await wf.receive("start")
        try:
            await wf.receive("edit")
        except StepwellError as error:
            refused = error.code
        await wf.receive("edit")
        return [refused, (await wf.call("read_file", path="draft.md"))["content"]]

    client = engine.start(edit)
    engine.waiting(run := engine.submit(edit), "signal")
    stale = [
        {"path": "new.md", "content": "x"},
        {"path": "draft.md", "content": "x", "ifVersion": 0},
    ]
    client.runs.signal(run.id, "edit", files=stale)
    client.runs.signal(run.id, "edit", files={"draft.md": "two"})
    assert engine.files(run) == {"draft.md": "one"}
    client.runs.signal(run.id, "start")
    assert engine.output(run) == ["artifact.version_conflict", "two"]
    assert engine.files(run) == {"draft.md": "two"}
    assert engine.events(run, "artifact.file.written")[-1]["stepId"] == f"{run.id}:4"


def test_a_race_is_won_once_and_loses_no_signal(engine):
    @workflow
    async def race(wf: Workflow):
        outcomes = []
        for _ in range(2):
            try:
                async with asyncio.timeout(0.02):
                    await wf.receive("note")
            except TimeoutError:
                outcomes.append("late")
        try:
            await wf.receive("note", timeout=0)
        except TimeoutError:
            outcomes.append("none")
        await wf.receive("ready")
        return [*outcomes, await asyncio.wait_for(wf.receive("note"), 3600)]

    client = engine.start(race)
    run = engine.submit(race)
    wait_for(lambda: engine.waiting(run, "signal")["name"] == "ready", "the last wait")
    client.runs.signal(run.id, "note", "mine")
    client.runs.signal(run.id, "ready")
    assert engine.output(run) == ["late", "late", "none", "mine"]


def test_sleeps_end_in_the_order_of_their_lengths(engine):
    @workflow
    async def naps(wf: Workflow):
        order = []

        async def nap(seconds):
            await wf.sleep(seconds)
            order.append(seconds)

        await asyncio.gather(nap(0.3), nap(0.01), nap(0.15))
        await wf.sleep(0.01)
        return order

    assert engine.start(naps).run(naps) == [0.01, 0.15, 0.3]


def test_a_signal_reaches_a_workflow_that_never_stops_working(engine):
    @workflow
    async def busy(wf: Workflow):
        stop = asyncio.create_task(wf.receive("stop"))
        while not stop.done():
            await wf.call(tick)
        return stop.result()

    client = engine.start(busy, tick)
    run = engine.submit(busy)
    wait_for(lambda: engine.events(run, "tool.result"), "a step")
    client.runs.signal(run.id, "stop", "now")
    assert engine.output(run) == "now"


def test_waits_that_are_always_over_do_not_starve_a_step(engine):
    @workflow
    async def restless(wf: Workflow):
        work = asyncio.create_task(wf.call(tick))
        while not work.done():
            await wf.sleep(0)

    assert engine.start(restless, tick).run(restless, timeout=30) is None


def test_an_uncaught_timeout_waits_again_after_a_resume(engine):
    @workflow
    async def impatient(wf: Workflow):
        return await wf.receive("note", timeout=0.01 if not resumed else 3600)

    resumed = False
    client = engine.start(impatient)
    run = engine.submit(impatient)
    assert "TimeoutError" in engine.error(run).message
    resumed = True
    client.runs.resume(run.id)
    client.runs.signal(run.id, "note", 5)
    assert engine.output(run) == 5


def test_a_wait_is_no_exception_and_a_dropped_workflow_starts_no_step(engine):
    log = []

    @workflow
    async def tidy(wf: Workflow):
        try:
            await wf.receive("note")
        except Exception:
            log.append("except")
        finally:
            await wf.step("clean", lambda: log.append("clean"))

    client = engine.start(tidy)
    engine.waiting(run := engine.submit(tidy), "signal")
    assert log == []
    client.runs.signal(run.id, "note")
    engine.output(run)
    assert log == ["clean"]


def test_a_kept_workflow_goes_on_from_where_it_stood(engine):
    starts = []

    @workflow
    async def loop(wf: Workflow):
        starts.append(1)
        for _ in range(5):
            await wf.sleep(0.02)

    engine.start(loop, concurrency=1).run(loop)
    assert len(starts) == (1 if plan.KEPT else 6)


def test_parallel_approvals_are_not_mixed_up(engine):
    @workflow
    async def ask(wf: Workflow):
        decisions = await asyncio.gather(*(wf.approval("Ship?") for _ in range(3)))
        lapsed = await wf.approval("Really?", timeout=0.02)
        return [(each.approved, each.message, each.by) for each in (*decisions, lapsed)]

    client = engine.start(ask)
    run = engine.submit(ask)
    first, second, third = engine.approvals(3)
    assert engine.waiting(run, "approval")["approvalId"] == first.id
    assert (first.message, first.tool_name, first.changes) == ("Ship?", None, None)
    client.approvals.reject(third.id, "third", by="Cy")
    wait_for(lambda: len(engine.events(run, "run.waiting")) == 2, "the run to wait again")
    client.approvals.approve(second.id, "second")
    client.approvals.reject(first.id)
    assert engine.output(run) == [
        [False, None, None],
        [True, "second", None],
        [False, "third", "Cy"],
        [False, None, None],
    ]
    assert [each.message for each in client.approvals.list(status="expired")] == ["Really?"]


def test_an_approval_that_nothing_waits_for_is_cancelled(engine):
    @workflow
    async def ask(wf: Workflow):
        question = asyncio.create_task(wf.approval("First?"))
        await wf.receive("note")
        question.cancel()
        await wf.approval("Second?")

    client = engine.start(ask)
    run = engine.submit(ask)
    (first,) = engine.approvals()
    client.runs.signal(run.id, "note")
    wait_for(lambda: client.approvals.get(first.id).status == "cancelled", "the first to go")
    client.runs.cancel(run.id)
    assert [each.status for each in client.approvals.list(status="all")] == ["cancelled"] * 2
    with pytest.raises(StepwellError, match=r"approval\.decided: .* already cancelled"):
        client.approvals.approve(first.id)
