"""Children, their forks and their merges."""

import asyncio
import threading
from collections import Counter

import pytest

from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow
from tests.support.waiting import PATIENCE, wait_for


@tool
def change(ctx: Context, files: dict[str, str | None], fail: bool = False) -> list[str]:
    found = [file.path for file in ctx.artifacts.list()]
    for path, content in files.items():
        ctx.artifacts.delete(path) if content is None else ctx.artifacts.write(path, content)
    if fail:
        raise ToolError("no", code="change.refused")
    return found


@workflow
async def wait(wf: Workflow):
    await wf.call(change, files={"waiting.txt": "x"})
    await wf.receive("go")


def test_a_child_starts_from_the_files_at_its_spawn_and_merges_when_its_result_is_taken(engine):
    @workflow
    async def parent(wf: Workflow):
        await wf.call(change, files={"a": "1", "gone": "1", "same": "1"})
        child = await wf.spawn(change, files={"a": "2", "gone": None, "gone/b": "2", "same": "2"})
        await wf.call(change, files={"later": "1", "same": "2"})
        await wf.receive("go")
        found = await child.result()
        return [child.id, found, await child.result(), await wf.call(change, files={"a": "3"})]

    client = engine.start(parent, change)
    thread = client.threads.create()
    engine.waiting(run := engine.submit(parent, thread.id), "signal")
    child = engine.ended(*engine.children(run))
    assert (child.parent_id, child.thread_id, child.kind) == (run.id, None, "script")
    assert engine.files(run) == {"a": "1", "gone": "1", "later": "1", "same": "2"}
    client.runs.signal(run.id, "go")
    before, after = ["a", "gone", "same"], ["a", "gone/b", "later", "same"]
    assert engine.output(run) == [child.id, before, before, after]
    assert engine.files(run) == {"a": "3", "gone/b": "2", "later": "1", "same": "2"}
    merged = {"stepId": f"{run.id}:5", "childId": child.id, "fileCount": 3}
    assert engine.events(run, "child.merged") == [merged]
    assert [each.id for each in client.threads.list()] == [thread.id]
    assert [each.id for each in client.runs.list(parent_id="none")] == [run.id]


@pytest.mark.parametrize("theirs", [{"a": "theirs"}, {"a": None}, {"new/b": "theirs"}])
def test_a_conflict_names_the_path_and_merges_nothing(engine, theirs):
    @workflow
    async def parent(wf: Workflow):
        await wf.call(change, files={"a": "base"})
        child = await wf.spawn(change, files=theirs | {"clean": "theirs"})
        await wf.call(change, files={"a": "ours", "new": "ours"})
        await child.result()

    engine.start(parent, change)
    error = engine.error(run := engine.submit(parent))
    assert (error.code, repr(*theirs) in error.message) == ("workspace.conflict", True)
    assert engine.files(run) == {"a": "ours", "new": "ours"}


def test_a_map_gives_errors_in_their_places_or_raises_and_merges_nothing(engine):
    jobs = [
        {"files": {"a": "1"}},
        {"files": {"b": "1"}, "fail": True},
        {"files": {"a": "2", "c": "1"}},
        {"files": {"d": "1"}},
    ]

    @workflow
    async def parent(wf: Workflow):
        codes = []
        for some in jobs, [jobs[0], jobs[2]]:
            try:
                await wf.map(change, some)
            except StepwellError as error:
                codes.append(error.code)
        found = await wf.call(change, files={})
        results = await wf.map(change, jobs, return_exceptions=True)
        await wf.sleep(0.01)
        return [
            codes,
            found,
            [getattr(each, "code", each) for each in results],
            await wf.map(change, []),
        ]

    engine.start(parent, change)
    codes = ["change.refused", "workspace.conflict"]
    run = engine.submit(parent)
    assert engine.output(run) == [codes, [], [[], *codes, []], []]
    assert engine.files(run) == {"a": "1", "d": "1"}


def test_a_maps_error_names_the_child(engine):
    @workflow
    async def parent(wf: Workflow):
        await wf.map(change, [{"files": {}}, {"files": {}, "fail": True}])

    engine.start(parent, change)
    error = engine.error(engine.submit(parent))
    assert error.code == "change.refused"
    assert error.message.endswith("(In item 1 of the map.)")


def test_with_one_slot_a_map_of_maps_ends(engine):
    @workflow
    async def tree(wf: Workflow, path: str) -> int:
        if len(path) == 3:
            await wf.call(change, files={path: path})
            return 1
        return sum(await wf.map(tree, [{"path": path + n} for n in "abc"], limit=2))

    engine.start(tree, change, concurrency=1)
    run = engine.submit(tree, path="")
    assert engine.output(run) == 27
    assert len(engine.files(run)) == 27


def test_children_go_ten_deep(engine):
    @workflow
    async def down(wf: Workflow, depth: int):
        await wf.call(change, files={str(depth): "x"})
        try:
            return await (await wf.spawn(down, depth=depth + 1)).result()
        except StepwellError as error:
            return [depth, error.code]

    client = engine.start(down, change)
    first = engine.submit("down", client.threads.create().id, depth=10**6)
    engine.output(first)
    for _ in range(3):  # So that the deepest child has more ancestors than a snapshot has layers.
        thread = client.threads.fork(first.id)
        first = client.runs.create([{"type": "artifact.write", "files": []}], thread_id=thread.id)
        engine.output(first)
    run = engine.submit(down, thread.id, depth=0)
    assert engine.output(run) == [
        10,
        "workflow.too_large",
    ]
    assert len(engine.files(run)) == 22


def test_a_map_runs_no_more_than_its_limit(engine):
    @workflow
    async def parent(wf: Workflow):
        return await wf.map(wait, [{}] * 4, limit=2)

    client = engine.start(parent, wait, change)
    run = engine.submit(parent)
    assert engine.waiting(run, "children") == {"type": "children"}
    children = engine.children(run)
    for index, child in enumerate(children):
        engine.waiting(child, "signal")
        held = {each.id for each in client.runs.list(waiting_for="limit")}
        assert held == {each.id for each in children[index + 2 :]}
        client.runs.signal(child.id, "go")
        engine.ended(child)
    assert engine.output(run) == [None] * 4


def test_with_one_of_a_thousand_failing_a_resume_executes_only_that_one(engine):
    calls, is_mended = Counter(), threading.Event()

    @tool
    def part(ctx: Context, n: int) -> int:
        calls[n] += 1
        if n == 617 and not is_mended.is_set():
            raise ToolError("not yet", code="part.broken")
        ctx.artifacts.write(f"parts/{n}", str(n))
        return n

    @workflow
    async def parent(wf: Workflow):
        return await wf.map(part, ({"n": n} for n in range(1000)))

    client = engine.start(parent, part, concurrency=16)
    run = engine.submit(parent)
    assert engine.error(run).code == "part.broken"
    assert len(calls) == 1000
    is_mended.set()
    client.runs.resume(run.id)
    assert engine.output(run) == list(range(1000))
    assert +(calls - Counter(range(1000))) == {617: 1}
    assert len(client.runs.workspace(run.id).list()) == 1000


def test_a_resume_reaches_the_failed_child_of_a_failed_child(engine):
    is_mended = threading.Event()

    @workflow
    async def level(wf: Workflow, depth: int):
        if depth == 2:
            return await wf.step("leaf", lambda: 1 // is_mended.is_set())
        return sum(await wf.map(level, [{"depth": depth + 1}] * 2, limit=1))

    client = engine.start(level)
    run = engine.submit(level, depth=0)
    assert "ZeroDivisionError" in engine.error(run).message
    is_mended.set()
    client.runs.resume(run.id)
    assert engine.output(run) == 4


def test_a_child_whose_error_was_taken_cannot_be_resumed(engine):
    @workflow
    async def parent(wf: Workflow):
        await wf.map(change, [{"files": {}, "fail": True}], return_exceptions=True)
        await wf.receive("go")

    client = engine.start(parent, change)
    engine.waiting(run := engine.submit(parent), "signal")
    with pytest.raises(StepwellError, match="gone on without it"):
        client.runs.resume(engine.children(run)[0].id)


@pytest.mark.parametrize("ending", ["completes", "is cancelled", "fails", "cancels"])
def test_what_a_parents_end_means_for_all_below_it(engine, ending):
    @workflow
    async def middle(wf: Workflow):
        await wf.map(wait, [{}] * 3, limit=1)

    @workflow
    async def parent(wf: Workflow):
        child = await wf.spawn(middle)
        await wf.receive("end")
        if ending == "cancels":
            await child.cancel()
            await child.result()
        assert ending != "fails"

    client = engine.start(parent, middle, wait, change)
    run = engine.submit(parent)
    wait_for(lambda: len(list(client.runs.list(waiting_for="signal"))) == 2, "a grandchild")
    client.runs.cancel(run.id) if ending == "is cancelled" else client.runs.signal(run.id, "end")
    ended = engine.ended(run)
    assert (ended.error and ended.error.code) == {
        "fails": "workflow.failed",
        "cancels": "run.cancelled",
    }.get(ending)
    below = Counter(each.status for each in client.runs.list() if each.parent_id)
    assert below == ({"running": 2, "queued": 2} if ending == "fails" else {"cancelled": 4})
    assert engine.files(run) == {}


def test_gathered_children_merge_as_they_end(engine):
    release = threading.Event()

    @tool
    def part(ctx: Context, n: int) -> int:
        assert n or release.wait(PATIENCE)
        ctx.artifacts.write(str(n), "x")
        return n

    @workflow
    async def parent(wf: Workflow):
        children = [await wf.spawn(part, n=n) for n in range(20)]
        return await asyncio.gather(*(child.result() for child in children))

    engine.start(parent, part)
    run = engine.submit(parent)
    wait_for(lambda: len(engine.events(run, "child.merged")) == 19, "the quick ones")
    release.set()
    assert engine.output(run) == list(range(20))


def test_children_are_deleted_with_their_parent_and_only_so(engine):
    @workflow
    async def parent(wf: Workflow):
        await wf.map(change, [{"files": {"a": "x" * 300}}])
        await wf.spawn(wait)
        await wf.approval("q" * 300, timeout=0)
        raise RuntimeError(await wf.receive("go"))

    client = engine.start(parent, wait, change)
    run = engine.submit(parent)
    client.runs.signal(run.id, "go", "y" * 300, files={"b": "z" * 300})
    engine.error(run)
    with pytest.raises(StepwellError, match="has_parent"):
        client.runs.delete(engine.children(run)[0].id)
    assert client.prune(0, dry_run=True).runs == [run.id]
    client.runs.delete(run.id)
    assert list(client.runs.list()) == list(client.approvals.list(status="all")) == []
    tables = [
        "blobs",
        "runs",
        "steps",
        "waits",
        "child_groups",
        "signals",
        "approvals",
        "refs",
        "inheritances",
    ]
    wait_for(lambda: not any(engine.count(table) for table in tables), "the rows to be freed")
