"""Replies and errors that are off the format, or in one server's own words."""

import errno
import json

import pytest

from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.plans.model.provider_errors import classify
from tests.models.agent import Agent, write
from tests.support.providers import KEY, Fault, Raw, Reply
from tests.support.providers_wire import FORMATS, anthropic_stream


@pytest.fixture(autouse=True)
def no_back_off(monkeypatch):
    monkeypatch.setattr("stepwell_worker.steps.attempts.back_off", lambda failures: 0)


def completion(message, **choice):
    """With none of the fields that only describe a reply."""
    return Raw({"choices": [{"message": message, **choice}]})


def cut_stream():
    whole = anthropic_stream(FORMATS["anthropic"].reply(Reply("The first hal"), []))
    return Raw(whole[: whole.index("event: message_delta")], content_type="text/event-stream")


HALF = {"content": "The first hal"}
BROKEN = {
    "error": ("openai", Reply("The first hal", finish="error")),
    "deepseek": ("openai", Reply("The first hal", finish="insufficient_system_resource")),
    "z.ai": ("openai", Reply("The first hal", finish="network_error")),
    "vllm": ("openai", Reply("The first hal", finish="abort")),
    "with calls": ("openai", Reply(calls=[write("a.txt", "hal")], finish="error")),
    "gemini": ("google", Reply("The first hal", finish="OTHER")),
    "gemini's call": ("openai", Reply(finish="function_call_filter: MALFORMED_FUNCTION_CALL")),
    "502 in a 200": ("openai", Raw({"error": {"code": 502}})),
    "429 as text": ("openai", Raw({"error": {"code": "429", "message": "Slow down."}})),
    "by its type": ("openai", Raw({"error": {"code": None, "type": "server_error"}})),
    "in the choice": ("openai", completion(HALF, error={"code": 502, "message": "Gone."})),
    "with no code": ("openai", completion(HALF, error={"message": "Gone."})),
    "no choices": ("openai", Raw({"choices": None})),
    "no message": ("openai", completion(None)),
    "padding": ("openai", Raw("\n   \n")),
    "half the JSON": ("openai", Raw('{"choices": [{"mess')),
    "half of gemini's": ("google", Raw('{"candidates": [{"cont')),
    "gemini's 503 in a 200": ("google", Raw({"error": {"code": 503, "message": "Busy."}})),
    "half a stream": ("anthropic", cut_stream()),
}


@pytest.mark.parametrize(("provider", "reply"), BROKEN.values(), ids=BROKEN)
def test_a_reply_that_broke_off_is_asked_for_again(clients, server, provider, reply):
    agent = Agent(clients(provider), server, provider)
    # After a result, where a reply that was taken for an empty one would complete the run.
    run = agent.say(Reply(calls=[("list_files", {})]), reply, Reply("Whole."))
    assert (run.output, len(agent.payloads("step.retried"))) == ("Whole.", 1), run
    assert agent.files() == {} and "first hal" not in agent.sent()


def test_a_reply_that_always_breaks_off_fails_with_its_reason(openai):
    run = openai.say(*[Reply("Hal", finish="insufficient_system_resource")] * 9)
    assert run.error.code == "model.failed"
    assert "insufficient_system_resource" in run.error.message


LASTING = {
    "No credits": Raw({"error": {"code": 402, "message": "No credits."}}),
    "Bad schema": Raw({"error": {"code": 400, "message": "Bad schema."}}),
    "Unexpected endpoint": Raw({"error": "Unexpected endpoint."}),
    "refused the key": Raw({"error": {"code": 401, "message": "Who?"}}),
    "expected JSON": Raw("<html>Welcome</html>", content_type="text/html"),
    "token limit": Reply("Hal", finish="MAX_TOKENS"),
    "refused to answer": Reply("Hal", finish="sensitive"),
    "content filter": completion(None, finish_reason="content_filter: PROHIBITED_CONTENT"),
}


@pytest.mark.parametrize("words", LASTING)
def test_a_lasting_fault_inside_a_200_fails_at_once_with_its_cause(openai, words):
    run = openai.say(LASTING[words], Reply("Not asked for."))
    assert (run.error.code, len(openai.server.requests)) == ("model.failed", 1)
    assert words in run.error.message


ARGUMENTS = {"path": "a.txt", "content": "a"}
FUNCTION = {"name": "write_file", "arguments": json.dumps(ARGUMENTS)}
CALLS = {
    "an object": {"tool_calls": [{"function": FUNCTION | {"arguments": ARGUMENTS}}]},
    "encoded twice": {
        "tool_calls": [{"function": FUNCTION | {"arguments": json.dumps(json.dumps(ARGUMENTS))}}]
    },
    "a number for an ID": {"tool_calls": [{"id": 7, "type": "", "function": FUNCTION}]},
    "function_call": {"function_call": FUNCTION},
    "no arguments": {"tool_calls": [{"function": {"name": "list_files"}}, {"function": FUNCTION}]},
}


@pytest.mark.parametrize("message", CALLS.values(), ids=CALLS)
def test_a_call_off_the_format_is_executed(openai, message):
    run = openai.say(completion(message, finish_reason="stop"), Reply("Done."))
    assert run.output == "Done.", run
    assert (openai.files(), set(openai.codes())) == ({"a.txt": ("a", 1)}, {None})


def test_flaws_in_what_is_not_read_do_not_void_an_answer(openai):
    message = {"role": "model", "content": "Yes.", "annotations": [{"type": "file"}]}
    body = {
        "id": 5,
        "object": "chat.completion.chunk",
        "created": 1.5,
        "error": None,
        "choices": [{"message": message, "finish_reason": "", "logprobs": []}],
        "usage": {
            "prompt_tokens": 11,
            "completion_tokens": None,
            "prompt_tokens_details": {"cached_tokens": 4},
        },
    }
    run = openai.say(Raw(body))
    assert run.output == "Yes.", run
    usage = openai.payloads("model.response")[0]["usage"]
    assert (usage["inputTokens"], usage["outputTokens"], usage["cacheReadTokens"]) == (11, 0, 4)


LLAMA = {"code": 400, "type": "exceed_context_size_error", "message": "Try increasing it."}
RELAYED = {
    "code": 400,
    "message": "Provider returned error",
    "metadata": {"raw": '{"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}'},
}
TOO_LONG = {
    "llama.cpp": ("openai", Raw({"error": LLAMA}, 400)),
    "llama.cpp's 500": ("openai", Raw({"error": LLAMA | {"code": 500}}, 500)),
    "relayed": ("openai", Raw({"error": RELAYED}, 400)),
    "relayed in a 200": ("openai", Raw({"error": RELAYED})),
    "xai": ("openai", Fault(400, "This model's maximum prompt length is 131072.")),
    "lm studio": ("openai", Raw({"error": "The prompt is greater than the context length."}, 400)),
    "mistral": ("openai", Reply("Hal", finish="model_length")),
    "413": ("anthropic", Fault(413, "Request exceeds the maximum allowed number of bytes.")),
    "no room": ("anthropic", Fault(400, "input length and `max_tokens` exceed context limit")),
    "text": ("anthropic", Reply("Hal", finish="model_context_window_exceeded")),
    "calls": ("anthropic", Reply(calls=[write("a", "")], finish="model_context_window_exceeded")),
}


@pytest.mark.parametrize(("provider", "reply"), TOO_LONG.values(), ids=TOO_LONG)
def test_a_full_context_has_its_code_in_any_words(clients, server, provider, reply):
    agent = Agent(clients(provider), server, provider)
    run = agent.say(reply, Reply("Not asked for."))
    assert (run.error.code, len(server.requests)) == ("model.context_exceeded", 1)
    assert agent.files() == {}
    assert len(agent.payloads("model.response")) == isinstance(reply, Reply)


def test_a_403_is_told_in_the_provider_s_words_without_any_of_the_key(agent):
    quotes = f"{KEY}, {KEY[:10]}***{KEY[-4:]}, {KEY[:12]}..., sk-...{KEY[-4:]}"
    run = agent.say(Fault(403, f"Country, region, or territory not supported ({quotes})"))
    assert (run.error.code, len(agent.server.requests)) == ("model.failed", 1)
    assert f"territory not supported ({', '.join(['[hidden]'] * 4)})" in run.error.message
    assert "refused the key" not in run.error.message


def test_the_limit_on_open_files_is_not_blamed_on_the_model():
    error = ConnectionError("Connection error.")
    error.__cause__ = OSError(errno.EMFILE, "Too many open files")
    told = classify(error, ModelConfig("openai", "any", None, None, 1))
    assert "open files" in told.message and "[model]" not in told.message
