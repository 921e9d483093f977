"""What people get wrong in a workflow's body, and what they are told."""

import asyncio
import gc
import inspect
from datetime import timedelta
from fractions import Fraction

import pytest

from stepwell import Context, StepwellError, Workflow, tool, workflow
from stepwell.testing import start

pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")


@pytest.fixture(autouse=True, scope="module")
def _collect_forgotten_coroutines():
    yield
    gc.collect()


@tool
def pay(amount: int) -> int:
    return amount


def started(body):
    @workflow
    async def job(wf: Workflow):
        return await body(wf)

    return start(job, tools=[pay, save])


def error_of(run):
    with pytest.raises(StepwellError) as caught:
        run.result()
    return caught.value


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("call", (pay, 1)),
        ("step", ("one", lambda: 1)),
        ("sleep", (60,)),
        ("receive", ("go",)),
        ("approval", ("Pay?",)),
        ("spawn", (pay,)),
        ("map", (pay, [{"amount": 1}])),
        ("agent", ("Hello",)),
    ],
)
def test_a_forgotten_await_fails_the_run_before_its_next_step(method, arguments):
    async def body(wf):
        getattr(wf, method)(*arguments)
        await wf.call(pay, amount=5)

    error, line = error_of(run := started(body)), inspect.getsourcelines(body)[1] + 1
    assert error.code == "workflow.failed"
    assert error.message.startswith(f"wf.{method}(…) was not awaited, in ")
    assert f"line {line})" in error.message
    assert run.calls == []


def test_an_approval_that_is_not_awaited_is_no_yes():
    async def body(wf):
        answer = wf.approval("Pay?")
        if answer:
            await wf.call(pay, amount=5)

    assert error_of(run := started(body)).message.count("wf.approval(…) was not awaited") == 1
    assert run.calls == []


async def last(wf):
    wf.call(pay, amount=1)


async def returned(wf):
    return wf.call(pay, amount=1)


async def added(wf):
    return wf.call(pay, amount=1) + 1


async def passed(wf):
    return await wf.call(pay, amount=wf.call(pay, amount=1))


@pytest.mark.parametrize("body", [last, returned, added, passed])
def test_a_forgotten_await_is_named_however_the_body_ends(body):
    assert "wf.call(…) was not awaited" in error_of(started(body)).message


def test_a_call_may_be_awaited_later_cancelled_or_left_over():
    async def body(wf):
        first, second, _spare = (wf.call(pay, amount=n) for n in (1, 2, 3))
        asyncio.create_task(wf.call(pay, amount=4)).cancel()
        wf.call(pay, amount=5).close()
        await wf.sleep(1)
        return [await second, *await asyncio.gather(first)]

    assert started(body).result() == [2, 1]


def test_a_run_goes_on_once_the_await_is_there(engine):
    @workflow(name="job")
    async def before(wf: Workflow):
        await wf.call(pay, amount=1)
        wf.call(pay, amount=2)
        return await wf.call(pay, amount=3)

    @workflow(name="job")
    async def after(wf: Workflow):
        return [await wf.call(pay, amount=n) for n in (1, 2, 3)]

    engine.start(before, pay)
    run = engine.submit("job")
    assert "was not awaited" in engine.error(run).message
    engine.start(after, pay).runs.resume(run.id)
    assert engine.output(run) == [1, 2, 3]


@pytest.mark.parametrize(("decide", "output"), [("approve", 5), ("reject", None)])
def test_a_decision_is_true_only_if_it_approves(decide, output):
    async def body(wf):
        if await wf.approval("Pay?"):
            return await wf.call(pay, amount=5)
        return None

    getattr(run := started(body), decide)()
    assert run.result() == output


@tool
def save(ctx: Context, path: str) -> None:
    ctx.artifacts.write(path, "")


def double(n: int) -> int:
    return 2 * n


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda wf: save(path="a"), "save is a tool, so call it as `await wf.call(save, …)`"),
        (lambda wf: save(wf, "a"), "save is a tool, so call it as `await wf.call(save, …)`"),
        (lambda wf: wf.artifacts.read("a"), "A body has no files"),
        (lambda wf: wf.call(pay(1)), "not as int. Do not call it"),
        (lambda wf: wf.call(save, ctx=wf, path="a"), "Do not pass `wf` to save"),
        (lambda wf: wf.call(save, wf, "a"), "Give them by name"),
        (lambda wf: wf.map(pay, [1, 2]), "not int. A map takes one for each child"),
        (lambda wf: wf.step("double", double, 5), "needs 'n', but wf.step passes only a Context"),
        (lambda wf: wf.sleep(wf.now()), "subtract wf.now()"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(mistake, advice):
    assert advice in error_of(started(mistake)).message


def test_another_error_gets_no_advice():
    assert error_of(started(lambda wf: double())).message.endswith(")")


def test_any_real_number_is_a_duration():
    (run := started(lambda wf: wf.sleep(Fraction(120)))).result()
    assert run.skipped == timedelta(minutes=2)


def test_a_client_says_how_a_workflow_is_submitted(engine):
    client = engine.start(pay)
    for mistake, advice in [
        (lambda: client.runs.create(pay), r"create\(workflow=…"),
        (lambda: client.runs.create("job", arguments={}), r"create\(workflow=…"),
        (lambda: client.run(pay(1)), "not as int. Do not call it"),
        (lambda: client.runs.create(workflow=pay(1)), "not as int. Do not call it"),
    ]:
        with pytest.raises(StepwellError, match=advice):
            mistake()
