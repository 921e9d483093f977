"""A workflow's steps: their results, their errors and their replay."""

import asyncio
import contextvars
import enum
import threading
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime

import pytest
from pydantic import BaseModel

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow
from stepwell_store.protocol import limits
from stepwell_worker.plans.workflow import watch
from stepwell_worker.steps import budget
from tests.support.steps import call
from tests.support.waiting import PATIENCE, wait_for


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Stamp:
    day: date
    colour: Colour


class Parcel(BaseModel):
    stamps: list[Stamp]
    seal: bytes


@tool
def double(n: int) -> int:
    return 2 * n


def test_results_come_back_typed_before_and_after_a_wait(engine):
    parcel = Parcel(stamps=[Stamp(date(2030, 1, 2), Colour.RED)], seal=b"\xff\x00")
    seen = []

    @tool
    async def pack(ctx: Context, like: Parcel) -> Parcel:
        ctx.artifacts.write("label.txt", "fragile")
        return like

    def pair() -> tuple[int, set[str]]:
        return 1, {"a"}

    @workflow
    async def ship(wf: Workflow, n: int) -> Parcel:
        packed = await wf.call(pack, like=parcel)
        label = await wf.call("read_file", path="label.txt")
        values = packed, await wf.step("pair", pair), await wf.call(double, n), label["content"]
        await wf.sleep(0.01)
        seen.append(values)
        return packed

    assert engine.start(pack, double, ship).run(ship, {"n": 4}) == parcel
    assert seen == [(parcel, (1, {"a"}), 8, "fragile")]


def test_a_run_says_what_it_is(engine):
    @workflow(name="named")
    async def anything(wf: Workflow):
        return [wf.run_id, wf.thread_id, wf.metadata, wf.tenant]

    client = engine.start(anything, double)
    thread = client.threads.create()
    run = client.runs.create(workflow="named", thread_id=thread.id, metadata={"a": 1})
    assert (run.kind, run.name, run.parent_id, run.waiting_for) == ("workflow", "named", None, None)
    assert engine.output(run) == [run.id, thread.id, {"a": 1}, None]
    assert client.run(double, {"n": 1}) == client.run("double", {"n": 1}) == 2
    assert [each.name for each in client.runs.list(kind="workflow")] == ["double", "named"]
    assert [each.kind for each in client.runs.list(kind="script")] == ["script"]


def test_time_and_chance_are_the_same_on_a_replay(engine):
    seen = []

    @workflow
    async def dice(wf: Workflow):
        start, roll = wf.now(), wf.random.random()
        await wf.call(double, n=1)
        seen.append((start, roll, wf.now()))
        await wf.receive("go")
        return wf.now() > seen[-1][2] > start

    engine.start(dice, double)
    engine.waiting(run := engine.submit(dice), "signal")
    engine.start(dice, double).runs.signal(run.id, "go")
    assert engine.output(run) is True
    assert seen[0] == seen[1]
    assert abs((datetime.now(UTC) - seen[0][0]).total_seconds()) < 600


def test_gathered_steps_execute_one_at_a_time_in_the_order_asked(engine):
    log = []

    @tool
    async def mark(ctx: Context, label: str) -> str:
        log.append((label, ctx.step_id.rpartition(":")[2]))
        await asyncio.sleep(0.02 if label == "a1" else 0)
        log.append(label)
        return label

    @workflow
    async def both(wf: Workflow):
        async def branch(name):
            first = await wf.call(mark, label=f"{name}1")
            return first + await wf.call(mark, label=f"{name}2")

        async with asyncio.TaskGroup() as group:
            third = group.create_task(branch("c"))
            pair = await asyncio.gather(branch("a"), branch("b"))
        await wf.sleep(0.01)
        return [*pair, third.result()]

    assert engine.start(mark, both).run(both) == ["a1a2", "b1b2", "c1c2"]
    order = ["c1", "a1", "b1", "c2", "a2", "b2"]
    assert log == [each for n, label in enumerate(order, 1) for each in ((label, str(n)), label)]


def test_a_local_step_has_retries_a_context_and_the_workflows_variables(engine):
    variable = contextvars.ContextVar("variable")

    @workflow
    async def local(wf: Workflow):
        variable.set("mine")

        async def flaky(ctx):
            await asyncio.sleep(0)
            if ctx.attempt == 1:
                raise OSError("not yet")
            ctx.artifacts.write("a.txt", variable.get())

        await wf.step("flaky", flaky, retries=1)
        return [await wf.step("get", variable.get), await wf.step("n", lambda n=3: n)]

    engine.start(local)
    assert engine.output(run := engine.submit(local)) == ["mine", 3]
    assert engine.files(run) == {"a.txt": "mine"}


def test_a_caught_error_is_recorded_and_an_uncaught_one_is_tried_again_by_a_resume(engine):
    calls, is_mended = Counter(), threading.Event()

    @tool
    def fragile(ctx: Context, name: str) -> str:
        calls[name, ctx.step_id.rpartition(":")[2]] += 1
        if not is_mended.is_set():
            raise ToolError(f"{name} broke", code="fragile.broken")
        return name

    @workflow
    async def careful(wf: Workflow):
        try:
            first = await wf.call(fragile, name="caught")
        except StepwellError as error:
            first = error.code
        async with asyncio.TaskGroup() as group:
            second = group.create_task(wf.call(fragile, name="uncaught"))
        return [first, second.result()]

    client = engine.start(fragile, careful)
    error = engine.error(run := engine.submit(careful))
    assert (error.code, error.message) == ("fragile.broken", "uncaught broke")
    assert error.step_id == f"{run.id}:2"
    is_mended.set()
    client.runs.resume(run.id)
    assert engine.output(run) == ["fragile.broken", "uncaught"]
    assert calls == {("caught", "1"): 1, ("uncaught", "2"): 2}


def test_what_cannot_be_stored_fails_its_step_and_not_the_replay(engine):
    @workflow
    async def odd(wf: Workflow):
        codes = []
        for ask in wf.step("odd", object), wf.call(double, n=object()), wf.call("nothing"):
            try:
                await ask
            except StepwellError as error:
                codes.append(error.code)
        await wf.sleep(0.01)
        return codes

    codes = ["tool.invalid_result", "tool.invalid_arguments", "tool.not_found"]
    assert engine.start(odd, double).run(odd) == codes


def test_an_outcome_that_the_writer_refuses_is_taken_back_from_the_workflow(engine, monkeypatch):
    monkeypatch.setattr(limits, "CHILD_DEPTH", 0)

    @workflow
    async def deep(wf: Workflow):
        total = await wf.call(double, n=1)
        try:
            await wf.spawn(double, n=1)
        except StepwellError as error:
            return [total, error.code]
        return await wf.call(double, n=99)

    engine.start(deep, double)
    assert engine.output(run := engine.submit(deep)) == [2, "workflow.too_large"]
    assert len(engine.events(run, "tool.call")) == 1


def test_each_kind_of_failure_has_its_code(engine):
    @workflow
    async def faulty(wf: Workflow, how: str):
        match how:
            case "raises":
                return {}["missing"]
            case "exits":
                raise SystemExit(3)
            case "hangs":
                await asyncio.Event().wait()
            case "connects":
                await asyncio.open_connection("127.0.0.1", 1)
            case "nests":
                await wf.step("outer", lambda: wf.sleep(1))
            case "sleeps":
                await wf.sleep("soon")
        return object()

    client = engine.start(faulty, double)
    for how, code, words in [
        ("raises", "workflow.failed", "KeyError: 'missing', in test_each"),
        ("exits", "workflow.failed", "SystemExit"),
        ("hangs", "workflow.failed", "awaits something"),
        ("connects", "workflow.failed", "no network"),
        ("nests", "workflow.outside_body", "inside a step"),
        ("sleeps", "workflow.invalid_arguments", "'soon'"),
        ("returns", "tool.invalid_result", "The workflow's result"),
        (7, "workflow.invalid_arguments", "'how' must be text"),
    ]:
        error = engine.error(engine.submit(faulty, how=how))
        assert (error.code, words in error.message) == (code, True), error
    for name, words in ("fautly", "Use one of: faulty"), ("double", "That is a tool"):
        error = engine.error(client.runs.create(workflow=name))
        assert (error.code, words in error.message) == ("workflow.not_found", True)


def test_wf_does_nothing_after_its_run(engine):
    leaked = []

    @workflow
    async def leaky(wf: Workflow):
        leaked.append(wf)

    engine.start(leaky, double).run(leaky)
    with pytest.raises(StepwellError, match="has ended"):
        asyncio.run(leaked[0].call(double, n=1))


def test_a_workflow_that_spins_or_blocks_costs_only_its_own_run(engine, monkeypatch):
    monkeypatch.setattr(watch, "BODY_SECONDS", 1)
    stopped, release = [], threading.Event()

    @workflow
    async def selfish(wf: Workflow, how: str):
        await wf.call(double, n=1)
        try:
            while how == "spins":
                pass
            while how == "yields":
                await asyncio.sleep(0)
            if how == "blocks":
                release.wait(PATIENCE)
                time.time()
        finally:
            stopped.append(how)
        return how

    client = engine.start(selfish, double)
    runs = [engine.submit(selfish, how=how) for how in ("spins", "blocks", "yields")]
    assert client.run(selfish, {"how": "behaves"}) == "behaves"
    errors = [engine.error(run) for run in runs]
    assert {error.code for error in errors} == {"workflow.failed"}
    assert "selfish" in errors[0].message
    release.set()
    wait_for(lambda: {"spins", "blocks"} <= set(stopped), "the threads to be freed")


def test_a_body_that_blocks_keeps_no_other_runs_files_from_the_writer(engine, monkeypatch):
    monkeypatch.setattr(budget, "_BYTES", 100_000)
    monkeypatch.setattr(watch, "BODY_SECONDS", 3600)
    is_blocking, release = threading.Event(), threading.Event()

    @tool
    def fill(ctx: Context) -> None:
        ctx.artifacts.write("large.txt", "x" * 60_000)

    @workflow
    async def selfish(wf: Workflow):
        await wf.call(fill)
        is_blocking.set()
        release.wait()

    client = engine.start(selfish, fill)
    run = engine.submit(selfish)
    try:
        assert is_blocking.wait(PATIENCE)
        engine.output(client.runs.create([call("fill")]))
    finally:
        release.set()
    engine.output(run)
    assert list(engine.files(run)) == ["large.txt"]


def test_a_run_has_a_limit_of_steps(engine, monkeypatch):
    monkeypatch.setattr(limits, "WORKFLOW_STEPS", 5)

    @workflow
    async def endless(wf: Workflow):
        while True:
            await wf.call(double, n=1)

    engine.start(endless, double)
    assert engine.error(run := engine.submit(endless)).code == "workflow.too_large"
    assert len(engine.events(run, "tool.result")) == 5


def test_steps_go_to_their_queues(engine):
    @tool(queue="heavy")
    def lift(n: int) -> int:
        return n + 1

    @workflow(queue="flows")
    async def mixed(wf: Workflow):
        n = await wf.call(lift, n=await wf.call(double, n=await wf.call(lift, n=0)))
        return await wf.step("own", lambda: -n)

    assert engine.start(lift, double, mixed).run(mixed) == -3


def test_a_long_journal_is_replayed_in_pages(engine):
    @workflow
    async def long(wf: Workflow):
        text = await wf.step("large", lambda: "x" * 1_500_000)
        total = sum([await wf.step("n", lambda n=n: n) for n in range(520)])
        await wf.receive("go")
        return [len(text), total]

    engine.start(long)
    engine.waiting(run := engine.submit(long), "signal")
    engine.start(long).runs.signal(run.id, "go")
    assert engine.output(run) == [1_500_000, sum(range(520))]


def declare_sync():
    @workflow
    def plain(wf: Workflow): ...


def declare_without_wf():
    @workflow
    async def plain(month: str): ...


def declare_with_context():
    @workflow
    async def plain(wf: Workflow, ctx: Context): ...


def declare_bad_hint():
    @workflow
    async def plain(wf: Workflow, lock: threading.Thread): ...


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (declare_sync, "must be an `async def`"),
        (declare_without_wf, "must take `wf: Workflow` first"),
        (declare_with_context, "takes a Context"),
        (declare_bad_hint, "cannot take 'lock' from JSON"),
    ],
)
def test_a_bad_definition_is_refused(declare, words):
    with pytest.raises(StepwellError, match=f"invalid_definition: The workflow 'plain' {words}"):
        declare()
