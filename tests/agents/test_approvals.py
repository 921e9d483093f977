import gc
import sys

import pytest
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    RunContext,
    Tool,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls

from stepwell import StepwellError, current_context, tool, workflow
from stepwell.pydantic_ai import toolset
from stepwell.testing import start
from tests.agents.scripted import Script, asking


def paying(kind, paid):
    """The options of an agent whose `pay` needs approval in that way."""

    def pay(euros: int) -> str:
        paid.append(euros)
        return "paid"

    def pay_if_approved(ctx: RunContext, euros: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return pay(euros)

    if kind == "stepwell":
        return {"toolsets": [toolset(tool(approval="call")(pay), files=False)]}
    if kind == "declared":
        return {"tools": [Tool(pay, requires_approval=True)]}
    return {"tools": [Tool(pay_if_approved, name="pay")]}


KINDS = pytest.mark.parametrize("kind", ["stepwell", "declared", "raised"])


@KINDS
def test_parallel_calls_each_get_their_own_decision(kind):
    script, paid = Script([("pay", {"euros": n}) for n in (1, 2, 3)]), []
    run = start(asking(script.agent(**paying(kind, paid))))
    assert run.approval().tool_name.endswith("pay")
    assert (run.approval().arguments, paid) == ({"euros": 1}, [])
    run.approve()
    run.reject("Too much.")
    run.approve(arguments={"euros": 30})
    assert (run.result(), paid, script.requests) == ("done", [1, 30], 2)
    assert script.told[0] == "paid"
    assert "was declined" in script.told[1] and script.told[1].endswith("Too much.")
    assert script.told[2] == {"approvedArguments": {"euros": 30}, "result": "paid"}


@pytest.mark.parametrize("wrap", [lambda file: file, lambda file: [file], ToolReturn])
def test_the_file_that_a_changed_call_gives_stays_a_file(wrap):
    def draw(size: int):
        return wrap(BinaryContent(b"PNG", media_type="image/png"))

    script = Script([("draw", {"size": 1})])
    run = start(asking(script.agent(tools=[Tool(draw, requires_approval=True)])))
    run.approve(arguments={"size": 2})
    assert run.result() == "done"
    ((note, file),) = script.told
    assert (note, file.data) == ({"approvedArguments": {"size": 2}}, b"PNG")


@KINDS
def test_a_model_that_insists_asks_nobody_again_and_is_stopped(kind):
    script, paid = Script(*[[("pay", {"euros": 1})]] * 9), []
    run = start(asking(script.agent(**paying(kind, paid))))
    run.reject("No.")
    with pytest.raises(StepwellError, match="declined in 5 turns"):
        run.result()
    assert (paid, script.requests) == ([], 5)


def test_an_own_tools_change_to_a_guarded_path_is_held(engine):
    script, calls = Script([("draft", {"name": "a"}), ("draft", {"name": "b"})]), []

    async def draft(name: str) -> str:
        calls.append(name)
        current_context().artifacts.write(f"contracts/{name}", name)
        return "drafted"

    ask = asking(script.agent(tools=[draft]))
    client = engine.start(ask, settings='[approvals]\npaths = ["contracts/**"]')
    run = engine.submit(ask)
    (first,) = engine.approvals()
    assert (first.arguments["arguments"], engine.files(run)) == ({"name": "a"}, {})
    client.approvals.approve(first.id)
    client.approvals.reject(engine.approvals()[0].id, message="One is enough.")
    assert (engine.output(run), calls) == ("done", ["a", "b"])
    assert engine.files(run) == {"contracts/a": "a"}
    assert script.told[0] == "drafted" and script.told[1].endswith("One is enough.")


def test_an_agent_that_handles_deferred_calls_keeps_them_from_the_inbox():
    script, paid = Script([("pay", {"euros": 1})]), []
    handler = HandleDeferredToolCalls(lambda _, asked: asked.build_results(approve_all=True))
    handling = script.agent(capabilities=[handler], **paying("declared", paid))
    deferring = script.agent(output_type=[str, DeferredToolRequests], **paying("declared", paid))

    @workflow
    async def both(wf):
        await handling.run("go")
        return [each.tool_name for each in (await deferring.run("go")).output.approvals]

    assert (start(both).result(), paid) == (["pay"], [1])


def test_a_forgotten_agent_unwinds_cleanly_and_starts_no_step(monkeypatch):
    script, paid, marks = Script([("pay", {"euros": 1}), ("pay", {"euros": 2})]), [], []
    agent = script.agent(**paying("stepwell", paid))

    @workflow
    async def ask(wf):
        try:
            await agent.run("go")
        except Exception:
            marks.append("caught")
        finally:
            marks.append("finally")
            await wf.step("tidy", lambda: marks.append("step"))

    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", marks.append)
    start(ask)
    gc.collect()
    assert (marks, paid) == (["finally"], [])
