"""`stepwell.testing.start`, used as a project's own tests would use it."""

import asyncio
import itertools
import threading
import uuid
from dataclasses import dataclass
from datetime import timedelta

import pytest

from stepwell import Context, Retry, StepwellError, ToolError, Workflow, tool, workflow
from stepwell.testing import start
from tests.support.waiting import wait_for

DAY = timedelta(days=1)


@dataclass
class Receipt:
    cents: int


@tool(retries=2)
def charge(cents: int) -> Receipt:
    raise SystemError("The real one was called.")


@tool
async def put(ctx: Context, path: str, text: str = "") -> str:
    ctx.artifacts.write(path, text)
    return path


@tool(approval="call")
def send(to: str) -> str:
    return to


@tool(approval="changes")
def tidy(ctx: Context) -> None:
    ctx.artifacts.move("old.txt", "new.txt")


@workflow
async def bill(wf: Workflow, cents: int) -> Receipt:
    return await wf.call("charge", cents=cents)


@workflow
async def listen(wf: Workflow) -> str:
    return await wf.receive("word")


def test_sleeps_are_skipped_and_the_clock_moves_on_in_children_too():
    @workflow
    async def nap(wf: Workflow, days: int) -> None:
        await asyncio.sleep(days * 86_400)

    @workflow
    async def month(wf: Workflow) -> list[int]:
        began, days = wf.now(), []
        await wf.sleep(30 * DAY)
        days.append(round((wf.now() - began) / DAY))
        await wf.map(nap, [{"days": 2}, {"days": 5}])
        return [*days, round((wf.now() - began) / DAY)]

    run = start(month)
    run.skip(29 * DAY)
    assert run.run.waiting_for["type"] == "sleep"
    run.skip(2 * DAY)
    assert run.run.waiting_for["type"] == "children"
    assert run.result() == [30, 35]
    assert run.skipped / DAY == pytest.approx(35, abs=0.01)


@pytest.mark.parametrize("key", [charge, "charge"])
@pytest.mark.parametrize("supplied", [{"cents": 5}, Receipt(5), lambda cents: Receipt(cents)])
def test_a_supplied_result_comes_back_as_the_tools_type(key, supplied):
    run = start(bill, {"cents": "5"}, results={key: supplied})
    assert (run.result(), run.calls) == (Receipt(5), [("charge", {"cents": 5})])


@pytest.mark.parametrize(
    ("error", "code", "attempts"),
    [(ToolError("No.", code="card.declined"), "card.declined", 1), (OSError, "tool.failed", 3)],
)
def test_a_supplied_error_is_retried_as_the_tools_own_would_be(error, code, attempts):
    run = start(bill, {"cents": 5}, results={charge: error})
    with pytest.raises(StepwellError, match=code):
        run.result()
    assert len(run.calls) == attempts


def test_mistakes_in_a_test_are_named_before_anything_executes():
    with pytest.raises(StepwellError, match=r"no tool or workflow 'chrage'.*charge"):
        start(bill, {"cents": 5}, results={"chrage": 1})
    with pytest.raises(StepwellError, match="has @workflow above it"):
        start(charge)
    with pytest.raises(StepwellError, match="invalid_path"):
        start(listen, files={"../a": ""})
    with pytest.raises(StepwellError, match=r"workflow\.invalid_arguments"):
        start(bill).result()


def test_the_function_that_is_called_goes_before_the_modules_namesake():
    @tool(name="charge")
    def free(cents: int) -> int:
        return 0

    @workflow
    async def generous(wf: Workflow) -> int:
        return await wf.call(free, 5)

    assert start(generous).result() == 0


def test_children_fork_merge_and_conflict():
    @tool
    def shout(ctx: Context, source: str, target: str) -> None:
        ctx.artifacts.write(target, ctx.artifacts.read(source).data.upper())

    @workflow
    async def both(wf: Workflow, targets: list[str]) -> None:
        await wf.map(
            shout, [{"source": s, "target": t} for s, t in zip("ab", targets, strict=True)]
        )

    files = {"a": "one", "b": b"two\xff"} | {f"more/{n}": "" for n in range(40)}
    run = start(both, {"targets": ["A.txt", "B.txt"]}, files=files)
    assert (run.result(), run.files) == (None, files | {"A.txt": "ONE", "B.txt": b"TWO\xff"})
    run = start(both, {"targets": ["c", "c"]}, files=files)
    with pytest.raises(StepwellError, match=r"workspace\.conflict.*'c'"):
        run.result()
    assert run.files == files


def test_calls_changes_and_guarded_paths_are_held():
    @workflow
    async def careful(wf: Workflow) -> str:
        sent = await wf.call(send, to="everyone")
        await wf.sleep(DAY)
        await wf.call(tidy)
        with pytest.raises(StepwellError, match="Not there"):
            await wf.map(put, [{"path": "legal/a"}])
        return sent

    run = start(careful, files={"old.txt": "x"}, approval_paths=["legal/**"])
    assert (run.approval().arguments, run.calls) == ({"to": "everyone"}, [])
    run.approve(arguments={"to": "staff"})
    assert (run.held_files(), run.files) == ({"new.txt": "x", "old.txt": None}, {"old.txt": "x"})
    run.approve()
    run.reject("Not there.")
    assert (run.result(), run.files) == ("staff", {"new.txt": "x"})
    with pytest.raises(AssertionError, match="has completed, and asks for no approval"):
        run.approve()


def test_signals_carry_files_reach_children_and_time_out():
    @workflow
    async def gather_words(wf: Workflow) -> list:
        words = [await wf.receive("word"), *await wf.map(listen, [{}, {}])]
        with pytest.raises(TimeoutError):
            await wf.receive("word", timeout=DAY)
        return [*words, (await wf.approval("More?", timeout=DAY)).approved, wf.metadata]

    run = start(gather_words, metadata={"user": 7})
    run.signal("word", b"\xff", files={"a.md": "A"})
    with pytest.raises(AssertionError, match="child listen waits for the signal 'word'"):
        run.result()
    run.signal("word", "two", to=listen)
    assert run.result() == [b"\xff", "two", "two", False, {"user": 7}]
    assert run.files == {"a.md": "A"}


@pytest.mark.parametrize(
    ("wait", "words"),
    [
        (lambda wf: wf.receive("paid"), r"signal 'paid': call signal\(\)"),
        (lambda wf: wf.approval("Go?"), r"decision on 'Go\?': call approve"),
        (lambda wf: wf.call(send, to="a"), "decision on 'Call send"),
        (lambda wf: wf.agent("Hello."), r"asks a model 'Hello\.'.*wf\.agent"),
        (lambda wf: wf.step("poll", again), r"after 3 waits \(max_skips\).*retry"),
    ],
)
def test_a_wait_for_what_was_not_supplied_says_what_is_missing(wait, words):
    @workflow
    async def waiting(wf: Workflow) -> None:
        await wait(wf)

    with pytest.raises(AssertionError, match=words):
        start(waiting, max_skips=3).result()


def again():
    raise Retry(after=3600)


def test_a_model_and_a_child_workflow_have_stand_ins():
    def write(ctx, message):
        ctx.artifacts.write("note.md", message)
        return "Done."

    @workflow
    async def delegate(wf: Workflow) -> list:
        return [await wf.agent("Write."), *await wf.map(bill, [{"cents": 1}])]

    run = start(delegate, results={"wf.agent": write, bill: lambda cents: Receipt(cents + 1)})
    assert (run.result(), run.files) == (["Done.", {"cents": 2}], {"note.md": "Write."})
    assert run.calls == [("wf.agent", {"message": "Write."}), ("bill", {"cents": 1})]


async def with_a_new_argument(wf, _):
    await wf.call(put, path=uuid.uuid4().hex)


async def with_another_branch(wf, count):
    await wf.step("later" if next(count) else "first", lambda: None)


async def with_a_closures_effect(wf, _):
    found = []
    await wf.step("find", lambda: found.append(1))
    return found


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (with_a_new_argument, "step 1 was put with .*, but a replay asks for put with"),
        (with_another_branch, "step 1 was first, but a replay asks for later"),
        (with_a_closures_effect, r"returned \[1\], but a replay returns \[\]"),
    ],
)
def test_a_body_that_is_not_deterministic_is_caught_also_in_a_child(body, words):
    count = itertools.count()

    @workflow
    async def fickle(wf: Workflow):
        return await body(wf, count)

    @workflow
    async def parent(wf: Workflow):
        await wf.map(fickle, [{}])

    with pytest.raises(AssertionError, match=f"fickle is not deterministic.*{words}"):
        start(parent).result()


def test_it_works_in_an_async_test_and_leaves_no_thread():
    @workflow
    async def racing(wf: Workflow) -> float:
        await asyncio.gather(wf.call(put, path="a"), wf.sleep(5), wf.receive("go"))
        return wf.random.random()

    async def test():
        run = start(racing)
        run.signal("go")
        await asyncio.sleep(0)
        return run.result()

    before = set(threading.enumerate())
    assert asyncio.run(test()) == asyncio.run(test())
    wait_for(lambda: set(threading.enumerate()) <= before, "the threads to end")
