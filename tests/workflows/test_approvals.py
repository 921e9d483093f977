"""Tool calls that a person decides on."""

import pytest

from stepwell import Context, Retry, StepwellError, Workflow, tool, workflow
from tests.support.steps import call
from tests.support.waiting import wait_for


@pytest.fixture
def executed():
    return []


@pytest.fixture
def tools(executed):
    @tool(approval="call")
    def pay(ctx: Context, amount: int) -> int:
        executed.append(amount)
        if amount == 13 and ctx.attempt == 1:
            raise Retry(0)
        ctx.artifacts.write("contracts/receipt", str(amount))
        return amount

    @tool(approval="changes")
    def revise(ctx: Context) -> dict:
        executed.append("revise")
        ctx.artifacts.write("a.md", "secret\n")
        ctx.artifacts.move("old.md", "new.md")
        return {"said": "secret" * 60, "raw": b"\xff"}

    @workflow
    async def review(wf: Workflow):
        await wf.call("write_file", path="old.md", content="old\n")
        try:
            result = await wf.call(revise)
        except StepwellError as error:
            result = [error.code, error.message]
        return [result, [file["path"] for file in (await wf.call("list_files"))["files"]]]

    return pay, revise, review


def test_a_call_waits_for_a_person_who_may_change_its_arguments(engine, tools, executed):
    client = engine.start(*tools)
    run = client.runs.create([call("pay", amount=900)])
    (asked,) = engine.approvals()
    assert (asked.tool_name, asked.arguments, asked.changes) == ("pay", {"amount": 900}, None)
    assert engine.waiting(run, "approval") == {"type": "approval", "approvalId": asked.id}
    assert (asked.step_id, executed, client.approvals.patch(asked.id)) == (f"{run.id}:1", [], "")
    client = engine.start(*tools)
    for _ in range(2):
        decided = client.approvals.approve(asked.id, "less", by="Al", arguments={"amount": 13})
    assert (decided.status, decided.decided_by, decided.approved_arguments) == (
        "approved",
        "Al",
        {"amount": 13},
    )
    assert (engine.output(run), executed) == (13, [13, 13])
    for other in client.approvals.reject, client.approvals.approve:
        with pytest.raises(StepwellError, match=r"approval\.decided"):
            other(asked.id)


def test_a_resume_asks_again_if_a_persons_arguments_failed(engine, tools, executed):
    client = engine.start(*tools)
    run = client.runs.create([call("pay", amount=900)])
    client.approvals.approve(engine.approvals()[0].id, arguments={"amout": 5})
    assert engine.error(run).code == "tool.invalid_arguments"
    client.runs.resume(run.id)
    (asked,) = engine.approvals()
    assert (asked.arguments, executed) == ({"amount": 900}, [])
    client.approvals.approve(asked.id, arguments={"amount": 5})
    assert (engine.output(run), executed) == (5, [5])


def test_nobody_is_asked_about_arguments_that_do_not_fit(engine, tools):
    client = engine.start(*tools)
    assert engine.error(client.runs.create([call("pay")])).code == "tool.invalid_arguments"
    assert list(client.approvals.list(status="all")) == []


def test_a_rejected_call_never_executes_and_a_resume_asks_again(engine, tools, executed):
    client = engine.start(*tools)
    run = client.runs.create([call("pay", amount=1)])
    client.approvals.reject(engine.approvals()[0].id, "Too dear.")
    error = engine.error(run)
    assert (error.code, error.message, executed) == ("approval.rejected", "Too dear.", [])
    client.runs.resume(run.id)
    client.approvals.approve(engine.approvals()[0].id)
    assert (engine.output(run), executed) == (1, [1])


@pytest.mark.parametrize("is_approved", [True, False])
def test_held_changes_are_unseen_until_approved_and_execute_once(
    engine, tools, executed, is_approved
):
    client = engine.start(*tools)
    run = engine.submit("review")
    (asked,) = engine.approvals()
    changes = [(each.path, each.status, each.from_version) for each in asked.changes]
    assert changes == [("a.md", "added", 0), ("new.md", "added", 0), ("old.md", "deleted", 1)]
    assert "+secret" in client.approvals.patch(asked.id)
    assert engine.files(run) == {"old.md": "old\n"}
    assert "secret" not in repr([asked, *client.runs.events(run.id, follow=False)])
    with pytest.raises(StepwellError, match="has not executed"):
        client.approvals.approve(asked.id, arguments={"x": 1})
    client = engine.start(*tools)
    client.runs.signal(run.id, "noise")
    if is_approved:
        client.approvals.approve(asked.id)
        assert engine.output(run) == [{"said": "secret" * 60, "raw": b"\xff"}, ["a.md", "new.md"]]
        assert engine.files(run) == {"a.md": "secret\n", "new.md": "old\n"}
    else:
        client.approvals.reject(asked.id, by="Bo")
        assert engine.output(run) == [["approval.rejected", "Bo declined this call."], ["old.md"]]
    assert executed == ["revise"]
    client.runs.delete(run.id)
    wait_for(lambda: engine.count("blobs") == engine.count("held_files") == 0, "the sweep")


def test_guarded_paths_hold_any_tool_that_changes_them(engine, tools, executed):
    client = engine.start(*tools, settings='[approvals]\npaths = ["contracts/**"]')
    free, guarded = (call("write_file", path=path, content="x") for path in ("a", "contracts/b"))
    run = client.runs.create([free, guarded, call("pay", amount=5)])
    for name, has_changes in ("write_file", True), ("pay", False), ("pay", True):
        (asked,) = engine.approvals()
        assert (asked.tool_name, bool(asked.changes)) == (name, has_changes)
        client.approvals.approve(asked.id)
    assert (engine.output(run), executed) == (5, [5])
    assert list(engine.files(run)) == ["a", "contracts/b", "contracts/receipt"]


def test_what_nobody_decides_is_rejected_in_time(engine, tools, executed):
    client = engine.start(*tools, settings="[approvals]\ntimeout_seconds = 0.05")
    error = engine.error(client.runs.create([call("pay", amount=1)]))
    assert (error.code, executed) == ("approval.rejected", [])
    (lapsed,) = client.approvals.list(status="expired")
    assert lapsed.created_at < lapsed.expires_at


def test_a_childs_approval_belongs_to_the_thread_at_the_top(engine, tools):
    @workflow
    async def parent(wf: Workflow):
        return await wf.map("pay", [{"amount": 2}])

    client = engine.start(parent, *tools)
    thread, other = client.threads.create(), client.threads.create()
    run = engine.submit(parent, thread.id)
    (asked,) = engine.approvals()
    assert (asked.run_id, asked.thread_id) == (engine.children(run)[0].id, thread.id)
    assert list(client.approvals.list(thread_id=thread.id)) == [asked]
    assert list(client.approvals.list(thread_id=other.id)) == []
    client.approvals.approve(asked.id)
    assert (engine.output(run), engine.files(run)) == ([2], {"contracts/receipt": "2"})
