"""What a provider needs to find in a conversation that comes back from the store."""

import pytest

import stepwell
from tests.models.agent import Agent, write
from tests.support.providers import Fault, Reply
from tests.support.providers_wire import SIGNATURE

DETAILS = [
    {"type": "reasoning.text", "text": "Hm.", "format": "google-gemini-v1", "index": 0},
    {"type": "reasoning.encrypted", "data": SIGNATURE, "id": "id_1", "index": 1},
    {"type": "reasoning.unheard_of", "seed": 2**70, "signature": None},
]


@pytest.fixture
def say(tmp_path, server):
    """One thread, with a worker started anew for each message."""
    threads = []

    def say(settings, *replies):
        (tmp_path / "stepwell.toml").write_text(settings)
        server.will(*replies)
        with stepwell.local(tmp_path) as client:
            threads[:] = threads or [client.threads.create().id]
            return client.runs.wait(client.runs.create(message="Go.", thread_id=threads[0]).id)

    return say


def sent(request, name):
    return [each.get(name) for each in request["messages"] if each["role"] == "assistant"]


def test_reasoning_details_go_back_whole_and_are_not_shown(openai):
    signed = Reply(calls=[write("a.txt", "a")], extra={"reasoning_details": DETAILS})
    openai.say(signed, Reply("Done."))
    assert sent(openai.server.requests[1], "reasoning_details") == [DETAILS]
    openai.say(Reply("Again."))
    assert sent(openai.server.requests[0], "reasoning_details") == [DETAILS, None]
    assert SIGNATURE not in repr(list(openai.client.threads.messages(openai.thread)))


def test_reasoning_details_go_to_no_other_model_or_host(say, server):
    settings = server.settings("openai")
    say(settings, Reply("One.", extra={"reasoning_details": DETAILS}))
    for other in (
        server.settings("openai", name="qwen3"),
        settings.replace("127.0.0.1", "localhost"),
    ):
        assert say(other, Reply("Two.")).output == "Two."
        assert not any(sent(server.requests[0], "reasoning_details"))


def test_gemini_s_signature_on_a_call_goes_back_over_chat_completions(openai):
    signature = {"google": {"thought_signature": SIGNATURE}}
    function = {"name": "list_files", "arguments": "{}"}
    call = {"id": "a", "type": "function", "function": function, "extra_content": signature}
    openai.say(Reply(extra={"tool_calls": [call]}), Reply("Done."))
    assert sent(openai.server.requests[1], "tool_calls") == [[call]]


@pytest.mark.filterwarnings("ignore:.*rejected a replayed thinking block")
def test_claude_refuses_stale_reasoning_once_and_not_on_every_turn(clients, server):
    agent = Agent(clients("anthropic"), server, "anthropic")
    agent.say(Reply("One.", thought="Hm."))
    dropped = {
        "type": "thinking_dropped",
        "reason": "prefix_binding_mismatch",
        "path": "messages.1.content.0",
    }
    run = agent.say(
        Fault(400, "Invalid `signature`. The block is bound to a different conversation."),
        Reply(calls=[write("a.txt", "a")], extra={"input_transformations": [dropped]}),
        Reply("Two."),
        instructions="Use French.",
    )
    assert run.output == "Two.", run
    assert ["drop_block" in str(each) for each in server.requests] == [False, True, True]
    agent.say(Reply("Three."))
    assert "drop_block" in agent.sent()


def test_a_thread_goes_on_under_another_mistral_model(say, server):
    say(server.settings("openai"), Reply(calls=[write("a", "a", "call_1")]), Reply("One."))
    calls = [write("a", "a", call_id) for call_id in ("aB3dE6gH9", "aB3dE6gH9", None, "too-long-1")]
    run = say(server.settings("openai", name="mistral-small"), Reply(calls=calls), Reply("Two."))
    assert run.output == "Two.", run
    earlier = sent(server.requests[-1], "tool_calls")
    assert earlier[2][0]["id"] == "aB3dE6gH9"
    run = say(server.settings("openai", name="devstral-latest"), Reply("Three."))
    assert run.output == "Three.", run
    assert sent(server.requests[0], "tool_calls")[:3] == earlier


def test_ids_made_for_a_model_of_any_name_suit_mistral(openai):
    calls = [write("a", "a", call_id) for call_id in ("aB3dE6gH9", "aB3dE6gH9", None)]
    openai.say(Reply(calls=calls), Reply("Done."))
    [calls] = sent(openai.server.requests[1], "tool_calls")
    assert [(len(call["id"]), call["id"].isalnum()) for call in calls] == [(9, True)] * 3


def test_mistral_gets_a_reply_for_each_run_that_ended_without_one(say, server):
    settings = server.settings("openai", name="mistral-small")
    assert say(settings, Reply(calls=[write("a", "a", "aB3dE6gH9")]), Reply()).output == ""
    assert "No luck" in say(settings, Fault(400, "No luck.")).error.message
    assert say(settings, Reply("Yes.")).output == "Yes."
