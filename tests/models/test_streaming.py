"""Replies that arrive in pieces, break off, fall silent, or are not streamed after all."""

import asyncio
import json
import random
import threading
from itertools import pairwise

import pytest

from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.plans.model import connections, replies, transport
from stepwell_worker.plans.model.chat_stream import AnswerText
from stepwell_worker.steps.attempts import Transient
from tests.models.agent import write
from tests.models.direct import Caller
from tests.support.providers import ALL_PROVIDERS, Fault, Provider, Raw, Reply
from tests.support.providers_wire import FORMATS
from tests.support.waiting import PATIENCE, wait_for

every_format = pytest.mark.parametrize("provider", ALL_PROVIDERS)


def events(*chunks, end="data: [DONE]\n\n", between="\n\n"):
    lines = [each if isinstance(each, str) else f"data: {json.dumps(each)}" for each in chunks]
    return Raw("".join(line + between for line in lines) + end, content_type="text/event-stream")


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def call(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@every_format
def test_text_is_passed_on_as_it_arrives_and_reasoning_is_not(server, provider):
    caller, pause = Caller(server, provider), threading.Event()
    caller.on_text = lambda text: (caller.pieces.append(text), pause.set())
    reply = caller.ask(Reply(pieces=["Un", " été", "."], thought="Hm.", pause=pause))
    assert (caller.pieces, reply.text) == (["Un", " été", "."], "Un été.")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (11, 7)


@every_format
@pytest.mark.parametrize("breaks", ["closed", "error", "half"])
@pytest.mark.parametrize("said", [{"pieces": ["Hal", "f."]}, {"calls": [write("a", "half")]}])
def test_a_stream_that_breaks_off_is_no_answer(server, provider, breaks, said):
    caller = Caller(server, provider)
    with pytest.raises(Transient):
        replies.to_outcome(caller.ask(Reply(**said, breaks=breaks)), caller.config, set(), False)
    assert len(server.requests) == 1


@every_format
def test_plain_json_in_place_of_a_stream_is_paid_for_once(server, provider):
    caller = Caller(server, provider)
    reply = caller.ask(Raw(FORMATS[provider].reply(Reply("Whole."), [])))
    assert (reply.text, caller.pieces, len(server.requests)) == ("Whole.", ["Whole."], 1)


@every_format
def test_a_server_that_refuses_to_stream_is_not_asked_to_again(server, provider):
    def answer(request):
        is_first = len(server.requests) == 1
        refused = Fault(400, "Streaming is not supported.")
        return refused if is_first or request.get("stream") else Reply("Whole.")

    caller = Caller(server, provider, table="models.plain")
    assert caller.ask(answer=answer).text == "Whole."
    assert caller.ask(Reply("Again.")).text == "Again."
    assert not server.requests[0].get("stream") and caller.pieces == ["Again."]


def test_a_server_that_refuses_stream_options_still_streams(server):
    caller = Caller(server, "openai", table="models.strict")
    caller.ask(Fault(422, "Extra inputs: stream_options"), Reply(pieces=["a", "b"]))
    assert caller.pieces == ["a", "b"]
    caller.ask(Reply("c"))
    assert server.requests[0]["stream"] and "stream_options" not in server.requests[0]


def test_an_upstream_fault_is_no_refusal_to_stream(server):
    with pytest.raises(StepwellError, match="Upstream"):
        Caller(server, "openai").ask(Fault(400, "Upstream is not supported."), Reply("No."))


A, B = '{"path": "a"}', '{"path": "b"}'
TWO_CALLS = {
    "interleaved": [
        call("f", A[:5], index=0, id="1"),
        call("g", B[:5], index=1, id="2"),
        call(None, A[5:], index=0),
        call(None, B[5:], index=1),
    ],
    "one index": [call("f", A, index=0, id="1"), call("g", B, index=0, id="2")],
    "no index or ID": [call("f", A[:5]), call(None, A[5:]), call("g", B)],
    "objects": [call("f", json.loads(A), id=7), call("g", json.loads(B), id=7)],
    "repeated names": [
        call("f", A[:5], index=0, id="1"),
        call("f", A[5:], index=0, id="1"),
        call("f", "", index=0, id="1"),
        call("g", B, index=1),
    ],
    "function_call": [
        delta(function_call={"name": "f", "arguments": A}),
        delta(function_call={"name": "g", "arguments": B}),
    ],
}


@pytest.mark.parametrize("chunks", TWO_CALLS.values(), ids=TWO_CALLS)
def test_streamed_calls_off_the_format_are_told_apart(server, chunks):
    reply = Caller(server, "openai").ask(events(*chunks))
    assert [(each.tool_name, each.args) for each in reply.tool_calls] == [("f", A), ("g", B)]


YES = [delta(content="Ye", role="model"), delta(content="s.")]
ANSWERS = {
    "no finish reason": events(*YES),
    "no [DONE]": events(*YES, delta("stop"), end=""),
    "CRLF and a BOM": events("\ufeff: hello", *YES, between="\r\n\r\n"),
    "no blank lines": events(*YES, between="\n", end="data:[DONE]"),
    "called JSON": Raw(events(*YES).body),
    "odd chunks": events({"choices": None, "id": 5}, "data: null", *YES, {"choices": [{}]}),
    "parts": events(delta(content=[{"type": "thinking"}, {"type": "text", "text": "Yes."}])),
    "tags": events(delta(content="<thi"), delta(content="nk>Hm.</think>"), *YES),
}


@pytest.mark.parametrize("stream", ANSWERS.values(), ids=ANSWERS)
def test_a_stream_off_the_format_keeps_its_meaning(server, stream):
    caller = Caller(server, "openai")
    assert caller.ask(stream).text == "".join(caller.pieces) == "Yes."


def test_a_character_split_between_chunks_is_whole(server):
    caller = Caller(server, "openai")
    assert caller.ask(events(delta(content="\ud83d"), delta(content="\ude00"))).text == "😀"
    assert "".join(caller.pieces).encode()


@pytest.mark.parametrize(
    ("error", "code", "is_retried"),
    [
        ({"error": "Gone."}, "model.failed", True),
        ('event: error\ndata: {"message": "Gone."}', "model.failed", True),
        ({"error": {"code": 402, "message": "No credits."}}, "model.failed", False),
        ('error: {"type": "exceed_context_size_error"}', "model.context_exceeded", False),
    ],
)
def test_an_error_in_a_stream_has_its_own_meaning(server, error, code, is_retried):
    with pytest.raises(StepwellError) as caught:
        Caller(server, "openai").ask(events(*YES, error))
    assert (caught.value.code, isinstance(caught.value, Transient)) == (code, is_retried)


def test_reasoning_between_tags_is_hidden_wherever_the_pieces_end():
    text, chance = "a<b<think>x</thin</think>c<<think><</think>d<thi", random.Random(1)
    for _ in range(200):
        shown = []
        answer = AnswerText(shown.append, ("<think>", "</think>"))
        for start, end in pairwise([0, *sorted(chance.sample(range(len(text)), 9)), len(text)]):
            answer.add(text[start:end])
        answer.end()
        assert "".join(shown) == "a<bc<d<thi"


def trickle(server, provider, frames, **settings):
    """Asks a server that sends a frame every 20 ms."""

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for frame in frames:
            if not writer.is_closing():
                writer.write(frame.encode())
                await asyncio.sleep(0.02)
        writer.close()

    async def ask():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as slow:
            url = f"http://127.0.0.1:{slow.sockets[0].getsockname()[1]}"
            return await Caller(server, provider, base_url=url, settings=settings).request()

    return Caller.run(ask())


def frames_of(provider, pieces):
    wire = FORMATS[provider]
    answer = wire.reply(Reply(pieces=pieces), [])
    return list(map(wire.frame, wire.events(answer, pieces, {})))


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_reply_that_is_still_arriving_outlasts_the_timeout(server, provider):
    frames = frames_of(provider, ["a"] * 60)
    assert trickle(server, provider, frames, timeout=1).text == "a" * 60


@pytest.mark.parametrize(
    ("provider", "filler"),
    [
        ("openai", ": PROCESSING\n\n"),
        ("openai", f"data: {json.dumps(delta(content=''))}\n\n"),
        ("anthropic", 'event: ping\ndata: {"type": "ping"}\n\n'),
        ("google", "\n"),
    ],
)
def test_keep_alives_are_silence(server, provider, filler):
    frames = [*frames_of(provider, ["a", "b"])[:1], *[filler] * 500]
    with pytest.raises(Transient, match=r"for 0.2 seconds.*model.settings.timeout"):
        trickle(server, provider, frames, timeout=0.2)


def test_a_reply_that_never_ends_is_given_up(server, monkeypatch):
    monkeypatch.setattr(transport, "REPLY_BYTES", 1000)
    with pytest.raises(StepwellError, match="max_tokens") as caught:
        Caller(server, "openai").ask(Reply(pieces=["again "] * 100))
    assert not isinstance(caught.value, Transient)


@every_format
def test_a_connection_is_kept_and_one_that_the_server_closed_is_replaced(server, provider):
    caller = Caller(server, provider)
    caller.ask(Reply("One."))
    before = server.connections
    assert (caller.ask(Reply("Two.")).text, server.connections) == ("Two.", before)
    server.hang_up()
    assert (caller.ask(Reply("Three.")).text, server.connections) == ("Three.", before + 1)


def test_requests_wait_at_once_and_their_idle_connections_are_closed(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    together = threading.Barrier(120, timeout=PATIENCE)  # httpx's own pool holds 100.
    with Provider() as server:
        server.answer = lambda request: Reply(f"{together.wait()}")
        caller = Caller(server, "openai")

        async def ask():
            return await asyncio.gather(*(caller.request() for _ in range(120)))

        assert len({reply.text for reply in caller.run(ask())}) == 120
        caller.run(asyncio.to_thread(wait_for, lambda: not server.open_sockets, "no connection"))
