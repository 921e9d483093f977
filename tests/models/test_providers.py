"""Each provider's real SDK, under an embedded Stepwell."""

import json
import threading

import pytest

import stepwell
from tests.models.agent import NOW, Agent, edit, write
from tests.support.providers import ALL_PROVIDERS, KEY, Fault, Provider, Reply
from tests.support.providers_wire import FORMATS, SIGNATURE
from tests.support.waiting import wait_for


def test_the_edits_of_one_turn_build_on_each_other(agent):
    run = agent.say(
        Reply("Writing.", [write("a.txt", "p=1 q=1")], thought="Let me think."),
        Reply(calls=[edit("p=1", "p=2"), edit("q=1", "q=2")]),
        Reply("Done."),
        instructions="Use French.",
    )
    assert (run.status, run.output) == ("completed", "Done."), run
    assert agent.files() == {"a.txt": ("p=2 q=2", 3)}
    usages = [each["usage"] for each in agent.payloads("model.response")]
    assert [(each["inputTokens"], each["outputTokens"]) for each in usages] == [(11, 7)] * 3
    assert "Be brief.\\n\\nUse French." in agent.sent()
    assert KEY in str(agent.server.headers[0])


def test_reasoning_goes_back_unchanged_from_the_store(agent):
    agent.say(Reply(calls=[write("a.txt", "a")], thought="Let me think."), Reply("Done."))
    agent.say(Reply("Again."))
    request = agent.server.requests[0]
    if agent.provider == "anthropic":
        assert request["messages"][1]["content"][:2] == [
            {"type": "thinking", "thinking": "Let me think.", "signature": SIGNATURE},
            {"type": "redacted_thinking", "data": "opaque"},
        ]
    elif agent.provider == "google":
        assert request["contents"][1]["parts"][-1]["thoughtSignature"] == SIGNATURE
    elif agent.provider == "openai-responses":
        [item] = [each for each in request["input"] if each.get("type") == "reasoning"]
        assert (item["encrypted_content"], item["id"][:3]) == (SIGNATURE, "rs_")
        assert item["summary"] == [{"type": "summary_text", "text": "Let me think."}]
    elif agent.provider == "openrouter":
        [detail] = request["messages"][2]["reasoning_details"]
        assert (detail["text"], detail["signature"]) == ("Let me think.", SIGNATURE)
        assert (detail["format"], detail["index"]) == ("anthropic-claude-v1", 0)
    else:
        assert request["messages"][2]["reasoning_content"] == "Let me think."


def test_errors_go_back_to_the_model(agent):
    calls = [("no such.tool", {}), ("write_file", {}), edit("a", "b"), ("stall", {})]
    run = agent.say(Reply(calls=calls), Reply("Sorry."), tools=["write_file", "edit_file"])
    assert run.output == "Sorry.", run
    codes = ["tool.not_found", "tool.invalid_arguments", "artifact.not_found", "tool.not_found"]
    assert agent.codes() == codes
    assert all(code in agent.sent() for code in codes)
    assert FORMATS[agent.provider].tools(agent.server.requests[0]) == ["write_file", "edit_file"]


def test_a_reply_cut_off_executes_nothing_and_is_no_answer(agent):
    cut = Reply(calls=[write("a.txt", "hal")], ending="length")
    run = agent.say(cut, Reply("The first hal", ending="length"))
    assert (run.error.code, agent.files()) == ("model.failed", {})
    assert "token limit" in run.error.message and "token limit" in agent.sent()
    assert agent.payloads("model.response")[-1]["content"] == "The first hal"
    agent.server.will(Reply("Short."))
    agent.client.runs.resume(run.id)
    assert agent.client.runs.wait(run.id).output == "Short."


def test_a_refusal_fails_the_run_and_not_the_thread(agent):
    run = agent.say(Reply("I cannot.", ending="refusal"))
    assert run.error.code == "model.failed" and "refused to answer" in run.error.message
    assert agent.say(Reply("Yes.")).output == "Yes."


def test_a_prompt_that_google_blocks_has_no_candidate_and_is_not_retried(clients, server):
    agent = Agent(clients("google"), server, "google")
    run = agent.say(Reply(ending="blocked"))
    assert (run.error.code, len(server.requests)) == ("model.failed", 1)
    assert "refused to answer (PROHIBITED_CONTENT)" in run.error.message


def test_an_empty_reply_is_asked_again_unless_it_follows_a_result(agent):
    run = agent.say(Reply(), Reply(calls=[write("a.txt", "a")]), Reply())
    assert (run.status, run.output, len(agent.payloads("step.retried"))) == ("completed", "", 1)
    assert agent.say(Reply("Yes.")).output == "Yes."


def test_passing_faults_are_retried_by_one_layer(agent):
    run = agent.say(Fault(0), Fault(429, headers=NOW), Fault(503, headers=NOW), Reply("Yes."))
    assert run.output == "Yes.", run
    assert (len(agent.payloads("step.retried")), len(agent.server.requests)) == (3, 4)


@pytest.mark.parametrize("status", [400, 401])
def test_a_bad_key_or_request_fails_at_once_without_the_key(agent, status):
    run = agent.say(Fault(status, f"Not with {KEY}."))
    assert (run.error.code, len(agent.server.requests)) == ("model.failed", 1)
    assert KEY not in run.error.message
    assert ("Not with [hidden]" if status == 400 else "_API_KEY") in run.error.message


def test_a_conversation_too_long_has_its_own_code(agent):
    run = agent.say(FORMATS[agent.provider].too_long(250_000, 200_000))
    assert run.error.code == "model.context_exceeded"


def test_calls_left_by_a_cancelled_run_get_a_result(agent):
    agent.submit(Reply(calls=[write("a.txt", "a"), ("stall", {}), write("b.txt", "b")]))
    events = agent.client.runs.events(agent.run.id)
    next(e for e in events if e.type == "tool.call" and e.payload["toolName"] == "stall")
    agent.client.runs.cancel(agent.run.id)
    assert agent.say(Reply("Yes.")).output == "Yes."
    assert agent.sent().count("tool.interrupted") == 2
    assert list(agent.files()) == ["a.txt"]


def test_what_cannot_be_stored_is_refused_or_mended(agent):
    deep = json.loads("[" * 150 + "]" * 150)
    calls = [write("a", "\ud800"), ("list_files", {"limit": 2**70}), ("list_files", {"x": deep})]
    run = agent.say(Reply(calls=calls), Reply("Half \ud83d."))
    assert run.output == "Half \ufffd.", run
    assert agent.codes() == ["tool.invalid_arguments"] * 3


def test_malformed_arguments_are_refused_and_empty_ones_are_none(openai):
    texts = ['{"glob": ', "[1]", '{"limit": NaN}', "[" * 100_000, "", " ", "null"]
    run = openai.say(Reply(calls=[("list_files", text) for text in texts]), Reply("Done."))
    assert run.output == "Done.", run
    assert openai.codes() == ["tool.invalid_arguments"] * 4 + [None] * 3


def test_repeated_and_missing_call_ids_are_replaced(openai):
    calls = [write("a.txt", "a", call_id) for call_id in ("same", "same", "", None)]
    run = openai.say(Reply(calls=calls), Reply(calls=calls), Reply("Done."))
    assert run.output == "Done.", run
    assert openai.files() == {"a.txt": ("a", 8)}


def test_bytes_and_huge_results_do_not_flood_the_model(openai):
    openai.say(Reply(calls=[("chart", {})]), Reply("Done."))
    shown = openai.server.requests[-1]["messages"][-1]["content"]
    assert "30000 bytes" in shown and "Cut short" in shown and len(shown) < 101_000
    assert len(openai.payloads("tool.result")[0]["result"]["notes"]) == 500_000


def test_retries_and_turns_are_bounded(openai):
    run = openai.say(*[Fault(429, headers=NOW)] * 20)
    assert (run.error.code, len(openai.server.requests)) == ("model.failed", 9)
    run = openai.say(*[Reply(calls=[("missing", {})])] * 20)
    assert (run.error.code, len(openai.server.requests)) == ("model.max_turns", 3)


def test_a_spent_quota_is_not_retried(openai):
    run = openai.say(Fault(429, code="insufficient_quota"))
    assert (run.error.code, len(openai.server.requests)) == ("model.failed", 1)


def test_a_misspelt_tool_fails_before_any_request(openai):
    run = openai.say(tools=["chrat"])
    assert (run.error.code, openai.server.requests) == ("tool.not_found", [])
    assert "chart" in run.error.message


def test_a_local_server_needs_no_key(openai, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert openai.say(Reply("Yes.")).output == "Yes."


def test_a_model_on_this_host_is_reached_without_the_proxy(agent, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name)
    with Provider() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert agent.say(Reply("Yes.")).output == "Yes."
        assert not proxy.requests


def test_a_key_is_taken_without_its_line_end(openai, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    openai.say(Reply("Yes."))
    assert openai.server.headers[0]["Authorization"] == f"Bearer {KEY}"


def test_a_turn_cancelled_while_it_waits_records_nothing(openai):
    hold = threading.Event()
    openai.submit(Reply("Too late.", hold=hold))
    wait_for(lambda: openai.server.requests, "the request")
    openai.client.runs.cancel(openai.run.id)
    hold.set()
    assert openai.say(Reply("Yes.")).output == "Yes."
    assert "Too late" not in openai.sent()


def test_a_thread_goes_on_under_another_provider(tmp_path):
    thread = None
    with Provider() as server:
        for number, provider in enumerate([*ALL_PROVIDERS, "openai"]):
            (tmp_path / "stepwell.toml").write_text(server.settings(provider))
            calls = [write("a.txt", "a", "functions.write:0")] if number == 0 else [edit("a", "aa")]
            server.will(Reply(calls=calls, thought=f"Thought {provider}."), Reply(f"End {number}."))
            with stepwell.local(tmp_path) as client:
                thread = thread or client.threads.create().id
                run = client.runs.wait(client.runs.create(message="Go.", thread_id=thread).id)
            assert run.output == f"End {number}.", run
            sent = json.dumps(server.requests[0])
            assert all(f"End {earlier}." in sent for earlier in range(number))
            assert not any(f"Thought {p}." in sent for p in ALL_PROVIDERS if p != provider)


@pytest.mark.parametrize(
    ("access", "offered"), [("read-only", ["list_files", "read_file"]), ("off", [])]
)
def test_hidden_tools_are_not_offered_and_are_refused(tmp_path, server, access, offered):
    more = f'[artifacts]\naccess = "{access}"'
    (tmp_path / "stepwell.toml").write_text(server.settings("openai", more))
    with stepwell.local(tmp_path) as client:
        agent = Agent(client, server, "openai")
        for fields in ({}, {"tools": ["list_files", "read_file", "write_file"]}):
            agent.say(Reply(calls=[write("a.txt", "a")]), Reply("Oh."), **fields)
            assert FORMATS["openai"].tools(server.requests[0]) == offered
            assert (agent.codes(), agent.files()) == (["tool.not_found"], {})
