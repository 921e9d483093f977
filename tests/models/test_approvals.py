"""What a model is told of a person's decisions, and how often it may ask. Also `wf.agent`."""

import json

import pytest

import stepwell
from stepwell import Context, StepwellError, ToolError, Workflow, tool, workflow
from stepwell_worker.plans.model import progress
from tests.models.agent import Agent, write
from tests.support.providers import PROVIDERS, Fault, Reply
from tests.support.waiting import PATIENCE, wait_for


@tool(approval="call")
def pay(ctx: Context, cents: int) -> str:
    if cents < 0:
        raise ToolError("That is a refund.")
    ctx.artifacts.write("paid.txt", str(cents))
    return "Paid."


@workflow
async def delegate(wf: Workflow) -> str:
    await wf.call("write_file", path="brief.txt", content="Be kind.")
    return await wf.agent("Do your part.", instructions="Rhyme.", tools=["read_file", pay])


def paying(*amounts):
    return Reply(calls=[("pay", {"cents": cents}) for cents in amounts])


@pytest.fixture(scope="module")
def clients(tmp_path_factory, server):
    opened = {}

    def client(provider):
        if provider not in opened:
            project = tmp_path_factory.mktemp(provider)
            more = '[approvals]\npaths = ["legal/**"]'
            (project / "stepwell.toml").write_text(server.settings(provider, more))
            opened[provider] = stepwell.local(project, tools=[pay, delegate])
        return opened[provider]

    yield client
    for each in opened.values():
        each.close()


def asked(agent, status="pending"):
    return list(agent.client.approvals.list(thread_id=agent.thread, status=status))


def decide(agent, verb, *message, **more):
    (approval,) = wait_for(lambda: asked(agent), "an approval")
    getattr(agent.client.approvals, verb)(approval.id, *message, **more)


def ended(agent):
    return agent.client.runs.wait(agent.run.id, PATIENCE)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_rejection_is_no_failure_and_leaves_the_turns_other_calls_alone(
    clients, server, provider
):
    agent = Agent(clients(provider), server, provider)
    calls = [write("a.txt", "A"), write("legal/b.txt", "B"), ("pay", {"cents": 900})]
    agent.submit(Reply(calls=calls), Reply("Done."))
    decide(agent, "reject", "Ask our counsel.")
    decide(agent, "approve", arguments={"cents": 450})
    assert ended(agent).output == "Done."
    assert agent.codes() == [None, "approval.rejected", None]
    assert agent.files() == {"a.txt": ("A", 1), "paid.txt": ("450", 1)}
    sent = agent.sent()
    assert "was declined" in sent and "The reason: Ask our counsel." in sent
    assert "other arguments" in sent and "450" in sent
    assert '"is_error": true' not in sent and '"error' not in sent
    answers = [m for m in agent.client.threads.messages(agent.thread) if m.role == "tool"]
    assert [each.approved_arguments for each in answers] == [None, None, {"cents": 450}]


def test_changed_arguments_are_told_with_an_error_too(openai):
    openai.submit(paying(1), Reply("Sorry."))
    decide(openai, "approve", arguments={"cents": -7})
    assert ended(openai).output == "Sorry."
    told = openai.server.requests[-1]["messages"][-1]["content"]
    assert "other arguments" in told and "-7" in told and "That is a refund." in told


def test_a_model_that_repeats_a_rejected_call_asks_once_and_is_stopped(openai):
    openai.submit(*[paying(5)] * 20)
    decide(openai, "reject", "Never.")
    assert ended(openai).error.code == "approval.rejected"
    assert (len(asked(openai, "all")), len(openai.server.requests)) == (1, progress.DECLINED_TURNS)
    assert openai.sent().count("Never.") == progress.DECLINED_TURNS - 1
    openai.submit(paying(5), Reply("Done."))  # A new message starts afresh.
    decide(openai, "approve")
    assert (ended(openai).output, list(openai.files())) == ("Done.", ["paid.txt"])


def test_a_model_that_varies_a_rejected_call_is_stopped_too(openai):
    openai.submit(*map(paying, range(20)))
    for _ in range(progress.DECLINED_TURNS):
        decide(openai, "reject")
    assert ended(openai).error.code == "approval.rejected"
    assert (len(asked(openai, "all")), openai.files()) == (progress.DECLINED_TURNS, {})


def test_the_same_call_is_asked_about_in_the_same_turn_and_after_other_work(openai):
    openai.submit(paying(5, 5), Reply(calls=[write("bill.txt", "5")]), paying(5), Reply("Done."))
    decide(openai, "reject", "Write the bill first.")
    decide(openai, "reject")
    decide(openai, "approve")
    assert (ended(openai).output, openai.files()["paid.txt"]) == ("Done.", ("5", 1))


def start_delegate(agent, *replies):
    agent.server.will(*replies)
    agent.run = agent.client.runs.create(workflow=delegate, thread_id=agent.thread)


def test_an_agent_sees_the_files_but_no_conversation_and_its_files_merge(openai):
    openai.say(Reply("An earlier answer."))
    assert "delegate" not in json.dumps(openai.server.requests[0]["tools"])
    start_delegate(
        openai, Reply(calls=[("read_file", {"path": "brief.txt"})]), paying(3), Reply("Ok")
    )
    decide(openai, "approve")
    assert (ended(openai).output, openai.files()["paid.txt"]) == ("Ok", ("3", 1))
    first = openai.server.requests[0]
    assert [each["content"] for each in first["messages"]] == ["Rhyme.", "Do your part."]
    assert [each["function"]["name"] for each in first["tools"]] == ["read_file", "pay"]
    assert "Be kind." in openai.sent()
    openai.say(Reply("A later answer."))
    assert "An earlier answer." in openai.sent() and "Do your part." not in openai.sent()
    assert len(openai.client.threads.messages(openai.thread)) == 4


def test_an_agent_that_fails_leaves_no_file_and_a_resume_pays_for_no_turn_again(openai):
    start_delegate(openai, paying(3), Fault(400, "Not today."))
    decide(openai, "approve")
    error = ended(openai).error
    assert (error.code, list(openai.files())) == ("model.failed", ["brief.txt"])
    openai.server.will(Reply("At last."))
    openai.client.runs.resume(openai.run.id)
    assert (ended(openai).output, openai.files()["paid.txt"]) == ("At last.", ("3", 1))


def test_a_model_cannot_call_a_workflow(openai):
    openai.say(Reply(calls=[("delegate", {})]), Reply("I cannot."))
    assert (openai.codes(), openai.files()) == (["tool.not_found"], {})
    assert "That is a workflow" in openai.say(tools=["delegate"]).error.message


def test_an_agent_needs_a_model(tmp_path):
    with (
        stepwell.local(tmp_path, tools=[pay, delegate]) as client,
        pytest.raises(StepwellError, match=r"model\.not_configured.*\[model\]"),
    ):
        client.run(delegate, timeout=PATIENCE)
