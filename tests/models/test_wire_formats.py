"""The loopback server against the types and the clients that each provider publishes.

An SDK reads a reply leniently, so a completed run does not show that it was well formed.
"""

import json
import threading
from contextlib import ExitStack
from functools import cache

import httpx
import httpx2
import pytest
from pydantic import TypeAdapter

from tests.support.providers import ALL_PROVIDERS, KEY, NAMES, Fault, Provider, Reply
from tests.support.providers_wire import FORMATS, SIGNATURE
from tests.support.waiting import wait_for

CALLS = [("read_file", {"path": "a"}, "id_1"), ("read_file", {"path": "b"}, "id_2")]
PIECES = ["Te", "xt", " é."]
every_provider = pytest.mark.parametrize("provider", ALL_PROVIDERS)


@cache
def published_types(provider):
    """Of a reply, of a stream's event and of an error."""
    if provider == "anthropic":
        from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

        types = Message, RawMessageStreamEvent, ErrorResponse
    elif provider == "google":
        from google.genai.types import GenerateContentResponse, JobError

        # Its SDK has no type for an HTTP error. This one lacks only `status`.
        types = GenerateContentResponse, GenerateContentResponse, dict[str, JobError]
    elif provider == "openrouter":
        # What pydantic-ai expects of it: its own SDK is no dependency.
        from pydantic_ai.models import openrouter as types

        error = dict[str, types._OpenRouterError]
        types = types._OpenRouterChatCompletion, types._OpenRouterChatCompletionChunk, error
    else:
        from openai.types import ErrorObject, chat, responses

        types = chat.ChatCompletion, chat.ChatCompletionChunk, dict[str, ErrorObject]
        if provider == "openai-responses":
            types = responses.Response, responses.ResponseStreamEvent, types[2]
    return [TypeAdapter(each) for each in types]


def check(adapter, value):
    adapter.validate_json(json.dumps(value), strict=True, extra="forbid")


@every_provider
@pytest.mark.parametrize("ending", [None, "length", "refusal"])
@pytest.mark.parametrize("calls", [[], CALLS])
def test_replies_and_their_events_have_the_published_shape(provider, ending, calls):
    whole, event, _ = published_types(provider)
    wire = FORMATS[provider]
    thought = None if provider == "openai" else "Hm, well."  # Only others add it to this format.
    answer = wire.reply(Reply("Text.", ending=ending, thought=thought, cached=(3, 2)), calls)
    check(whole, answer)
    events = wire.events(answer, None, {"stream_options": {"include_usage": True}})
    typed = [each for each in events if isinstance(each, dict) and each != {"type": "ping"}]
    for each in typed:
        check(event, each)
    assert sum(map(wire.is_output, typed)) >= 3 + len(calls)


@every_provider
def test_errors_have_the_published_shape(provider):
    _, event, error = published_types(provider)
    wire = FORMATS[provider]
    bodies = [wire.fault(Fault(status)) for status in (400, 401, 403, 404, 429, 500, 503, 529)]
    bodies.append(wire.fault(wire.too_long(9, 8)))
    broken = wire.stream_error(list(wire.events(wire.reply(Reply("Text."), []), None, {}))[:3])
    if provider == "openrouter":
        bodies.append({"error": broken.pop("error")})
    if provider in ("openrouter", "openai-responses"):
        check(event, broken)
    else:
        bodies.append(broken)
    for body in bodies:
        if provider == "google":
            assert body["error"].pop("status").isupper()
        check(error, body)


class Sdk:
    """A provider's own client. OpenRouter's docs name OpenAI's as one."""

    def __init__(self, provider, server, stack):
        self.provider, self.model, self.pieces = provider, NAMES[provider], []
        url = server.base_url(provider)
        if provider == "google":
            from google import genai

            client = genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})
        elif provider == "anthropic":
            from anthropic import Anthropic

            client = Anthropic(api_key=KEY, base_url=url, max_retries=0)
        else:
            from openai import OpenAI

            client = OpenAI(api_key=KEY, base_url=url, max_retries=0)
        self.client = stack.enter_context(client)

    def read(self, text="Go.", on_piece=lambda: None):
        """Streams a reply, and gives its calls and its usage if the stream says that it ended."""
        self.pieces = []

        def piece(text):
            if text:
                self.pieces.append(text)
                on_piece()

        readers = {
            "anthropic": self._messages,
            "google": self._gemini,
            "openai-responses": self._responses,
        }
        return readers.get(self.provider, self._chat)([{"role": "user", "content": text}], piece)

    def _chat(self, messages, piece):
        usage = {"include_usage": True}
        with self.client.chat.completions.stream(
            model=self.model, messages=messages, stream_options=usage
        ) as stream:
            for event in stream:
                piece(event.type == "content.delta" and event.delta)
            reply = stream.get_final_completion()
        [choice], usage = reply.choices, reply.usage
        if not choice.finish_reason:
            return None
        calls = [call.function for call in choice.message.tool_calls or ()]
        cached = usage.prompt_tokens_details.cached_tokens
        calls = [(call.name, json.loads(call.arguments)) for call in calls]
        return calls, (usage.prompt_tokens, usage.completion_tokens, cached)

    def _responses(self, messages, piece):
        with self.client.responses.stream(model=self.model, input=messages) as stream:
            for event in stream:
                piece(event.type == "response.output_text.delta" and event.delta)
        if event.type == "response.failed":  # The SDK leaves this one to its caller.
            raise RuntimeError(event.response.error.message)
        if event.type != "response.completed":
            return None
        usage = event.response.usage
        calls = [item for item in event.response.output if item.type == "function_call"]
        cached = usage.input_tokens_details.cached_tokens
        calls = [(call.name, json.loads(call.arguments)) for call in calls]
        return calls, (usage.input_tokens, usage.output_tokens, cached)

    def _messages(self, messages, piece):
        with self.client.messages.stream(model=self.model, messages=messages, max_tokens=9) as s:
            for text in s.text_stream:
                piece(text)
            reply = s.get_final_message()
        if not reply.stop_reason:
            return None
        usage, cached = reply.usage, reply.usage.cache_read_input_tokens
        sent = usage.input_tokens + cached + usage.cache_creation_input_tokens
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        return calls, (sent, usage.output_tokens, cached)

    def _gemini(self, messages, piece):
        calls, text = [], messages[0]["content"]
        for chunk in self.client.models.generate_content_stream(model=self.model, contents=text):
            calls += [(call.name, call.args) for call in chunk.function_calls or ()]
            for part in chunk.parts:
                piece(not part.thought and part.text)
        if not chunk.candidates[0].finish_reason:
            return None
        usage = chunk.usage_metadata
        cached = usage.cached_content_token_count or 0
        return calls, (usage.prompt_token_count, usage.candidates_token_count, cached)


@pytest.fixture(scope="module")
def sdks():
    with ExitStack() as stack:
        server = stack.enter_context(Provider())
        yield server, cache(lambda provider: Sdk(provider, server, stack))


@pytest.fixture
def server(sdks):
    sdks[0].context_tokens = sdks[0].keep = None
    return sdks[0]


@pytest.fixture(params=ALL_PROVIDERS)
def sdk(request, sdks):
    return sdks[1](request.param)


def test_the_sdk_puts_a_stream_together(sdk, server):
    reply = Reply(pieces=PIECES, calls=CALLS, thought="Hm, well.", usage=(90, 8), cached=(50, 20))
    server.will(reply)
    assert sdk.read() == ([call[:2] for call in CALLS], (90, 8, 50))
    assert sdk.pieces == PIECES


def test_a_connection_outlasts_a_stream_an_error_and_a_whole_reply(server):
    server.will(Reply("One."), Fault(429), Reply("Two."))
    before = server.connections
    with httpx.Client(base_url=server.base_url("openai")) as http:
        for stream, status in (True, 200), (True, 429), (False, 200):
            body = {"model": "a", "messages": [user()], "stream": stream}
            assert http.post("/chat/completions", json=body).status_code == status
    assert server.connections == before + 1


def test_a_stream_waits_after_its_first_piece(sdk, server, monkeypatch):
    class Pause(threading.Event):
        def wait(self, timeout):
            seen.append(list(sent))
            super().wait(timeout)

    def release():
        wait_for(lambda: seen, "the pause")
        pause.set()

    seen, sent, pause = [], [], Pause()
    monkeypatch.setattr(server, "outgoing", lambda frame: sent.append(frame) or frame)
    server.will(Reply(pieces=["First", "Second"], thought="Hm.", pause=pause))
    assert sdk.read(on_piece=release)
    assert "First" in seen[0][-1] and "Second" not in "".join(seen[0])


def test_a_stream_breaks_in_three_ways(sdk, server):
    server.will(*(Reply(pieces=PIECES, breaks=how) for how in ("closed", "error", "half")))
    assert (sdk.read(), sdk.pieces) == (None, PIECES[:1])
    with pytest.raises(Exception, match=r"(?i)overloaded|had an error|disconnected"):
        sdk.read()
    assert sdk.pieces == PIECES[:1]
    with pytest.raises(Exception) as raised:
        sdk.read()
    cut = httpx.RemoteProtocolError, httpx2.RemoteProtocolError
    assert isinstance(raised.value.__cause__ or raised.value, cut) or raised.errisinstance(cut)
    assert sdk.pieces == PIECES[:1]


def test_a_request_past_the_context_is_refused_and_uses_no_reply(sdk, server):
    server.context_tokens = 1000
    server.will(Reply("Yes."))
    with pytest.raises(Exception, match=r"1000|exceeds the context window"):
        sdk.read("x" * 4000)
    _, (sent, _, _) = sdk.read("x" * 3600)
    assert 900 < sent < 950 and "".join(sdk.pieces) == "Yes."


def test_a_function_answers_and_only_the_latest_requests_are_kept(sdks, server):
    sdk = sdks[1]("openai")
    server.will()
    server.keep, server.answer = 2, lambda body: Reply(body["messages"][0]["content"].upper())
    for text in "abc":
        sdk.read(text)
    assert sdk.pieces == ["C"]
    assert [each["messages"][0]["content"] for each in server.requests] == ["b", "c"]


def test_a_broken_rule_is_a_400(sdks, server):
    server.will(Reply("Not sent."))
    with pytest.raises(Exception, match=r"400.*non-whitespace"):
        sdks[1]("anthropic").read(" ")
    assert len(server.refusals) == 1


def user(*content):
    return {"role": "user", "content": list(content) or "Go."}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


MARKED = {"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}


def chat_rules():
    def ask(*messages, tool="f", model="gpt-5.5"):
        return {"model": model, "messages": messages, "tools": [{"function": {"name": tool}}]}

    def turn(call_id="a", name="f", **more):
        call = {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": name}}]}
        return call | more, {"role": "tool", "tool_call_id": call_id, "content": "1"}

    def image(kind):
        return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,AA=="}}

    def file(kind):
        return {"type": "file", "file": {"file_data": f"data:application/{kind};base64,AA=="}}

    def signed(signature):
        return turn(reasoning_details=[{"format": "anthropic-claude-v1", "signature": signature}])

    call, result = turn()
    for provider in ("openai", "openrouter"):
        yield provider, None, ask(user(image("png"), file("pdf")), *turn("a" * 40), tool="f" * 64)
        yield provider, "must be followed", ask(user(), call)
        yield provider, "must be followed", ask(user(), call, user(), result)
        yield provider, "must be a response", ask(user(), result)
        yield provider, "must be a response", ask(user(), call, result, result)
        yield provider, "Duplicate", ask(user(), *turn(), *turn())
        yield provider, "function name", ask(user(), tool="f" * 65)
        yield provider, "function name", ask(user(), *turn(name="a.b"))
        yield provider, "got null", ask(user(), {"role": "assistant", "content": None}, user())
        yield provider, "unsupported image", ask(user(image("tiff")))
        yield provider, "MIME type", ask(user(file("zip")))
        yield provider, "only allowed", ask(user(), call, result | {"content": [image("png")]})
    yield "openai", "too long", ask(user(), *turn("a" * 41))
    yield "openai", None, ask(user(), *turn("a" * 9), model="mistral")
    yield "openai", "nine letters", ask(user(), *turn(), model="mistral")
    yield "openai", "cannot follow", ask(user(), user(), model="mistral")
    yield "openrouter", None, ask(user(*[MARKED] * 4), *signed(SIGNATURE), model="anthropic/a")
    yield "openrouter", "maximum of 4", ask(user(*[MARKED] * 5), model="anthropic/a")
    yield "openrouter", "`signature`", ask(user(), *signed("changed"))


def responses_rules():
    def ask(*items, tool="f"):
        return {"input": [user(), *items], "tools": [{"name": tool}]}

    def image(kind):
        return user({"type": "input_image", "image_url": f"data:image/{kind};base64,AA=="})

    answer = FORMATS["openai-responses"].reply(Reply("Text.", thought="Hm."), CALLS[:1])
    reasoning, message, call = answer["output"]
    result = {"type": "function_call_output", "call_id": "id_1", "output": "1"}
    bare = call | {"id": None}
    yield None, ask(image("png"), reasoning, message, call, result)
    yield None, ask(bare, result)
    yield "No tool output", ask(bare)
    yield "No tool call", ask(result)
    yield "required following item", ask(reasoning, user())
    yield "required following item", ask(reasoning, bare, result)
    yield "required 'reasoning' item", ask(message, user())
    yield "required 'reasoning' item", ask(call, result)
    yield "not be verified", ask(reasoning | {"encrypted_content": "changed"}, message)
    yield "Duplicate item", ask(reasoning, message, message)
    yield "begins with 'fc'", ask(call | {"id": "call_1"}, result)
    yield "1 to 64", ask(*(each | {"call_id": "a" * 65} for each in (bare, result)))
    yield "function name", ask(tool="a b")
    yield "valid image", ask(image("tiff"))


def anthropic_rules():
    def ask(*messages, tools=("f",), **more):
        return {"messages": [user(), *messages], "tools": [{"name": n} for n in tools]} | more

    def media(kind, media_type):
        return {"type": kind, "source": {"type": "base64", "media_type": media_type}}

    answer = FORMATS["anthropic"].reply(Reply("Text.", thought="Hm."), CALLS[:1])
    thinking, redacted, text, call = answer["content"]
    result = {"type": "tool_result", "tool_use_id": "id_1", "content": "1"}
    turn = assistant(*answer["content"]), user(result)
    yield None, ask(*turn, user(media("image", "image/gif"), *[MARKED] * 4))
    yield "without `tool_result`", ask(assistant(call), user())
    yield "without `tool_result`", ask(assistant(call), user(text, result))
    yield "unexpected `tool_use_id`", ask(assistant(text), user(result))
    yield "single result", ask(*turn, user(result))
    yield "ids must be unique", ask(*turn, *turn)
    yield "end with a user", ask(assistant(text))
    yield "non-empty content", ask(assistant(), user())
    yield "non-whitespace", ask(assistant(text | {"text": "\n"}), user())
    yield "`signature`", ask(assistant(thinking | {"signature": ""}, text), user())
    yield "`data`", ask(assistant(redacted | {"data": "changed"}, text), user())
    yield "Extra inputs", ask(assistant(MARKED | thinking, text), user())
    yield "tool_use.id", ask(assistant(call | {"id": "a:1"}), user(result | {"tool_use_id": "a:1"}))
    yield "dictionary", ask(assistant(call | {"input": "{"}), user(result))
    yield "match pattern", ask(tools=["a.b"])
    yield "names must be unique", ask(tools=["f", "f"])
    yield "media_type", ask(user(media("image", "image/heic")))
    yield "media_type", ask(user(media("document", "application/zip")))
    yield "Found 5", ask(user(*[MARKED] * 3), system=[MARKED], cache_control={"type": "ephemeral"})


def google_rules():
    def ask(*contents, tool="f"):
        return {"contents": contents, "tools": [{"functionDeclarations": [{"name": tool}]}]}

    def said(role, *parts):
        return {"role": role, "parts": parts}

    go, text = said("user", {"text": "Go."}), said("model", {"text": "Text."})
    bare, answer = {"functionCall": {"name": "f"}}, {"functionResponse": {"name": "f"}}
    signed = bare | {"thoughtSignature": SIGNATURE}
    call, result = said("model", signed), said("user", answer)
    yield None, ask(go, said("model", signed, bare), said("user", answer, answer), tool="a.b:c")
    yield None, ask(go, said("model", bare), result, text, go)
    yield "number of function response", ask(go, call, go)
    yield "number of function response", ask(go, said("model", signed, bare), result, result)
    yield "response turn comes immediately", ask(go, text, result)
    yield "call turn comes immediately", ask(call, result)
    yield "call turn comes immediately", ask(go, text, call, result)
    yield "missing a thought_signature", ask(go, said("model", bare), result, call, result)
    yield "Corrupted", ask(go, said("model", bare | {"thoughtSignature": "AAAA"}), result)
    yield "must not be empty", ask(go, said("model"), go)
    yield "valid role", ask(said("system", {"text": "Go."}))
    yield "function name", ask(go, tool="1st")
    yield "MIME type", ask(said("user", {"inlineData": {"mimeType": "image/gif"}}))


RULES = [
    *chat_rules(),
    *(("openai-responses", *rule) for rule in responses_rules()),
    *(("anthropic", *rule) for rule in anthropic_rules()),
    *(("google", *rule) for rule in google_rules()),
]


@pytest.mark.parametrize(("provider", "words", "body"), RULES)
def test_a_conversation_is_refused_for_the_rule_that_it_breaks(provider, words, body):
    problem = FORMATS[provider].problem(body)
    assert words in problem if words else problem is None
