"""Runs that a real model drives. `make test-model` sets it up, and shows what it says."""

import random
import textwrap
from pathlib import Path

import pytest
from pydantic import BaseModel

import stepwell
from tests.real_model.llama_server import CONTEXT, LlamaServer
from tests.support.deployment import Deployment

pytestmark = pytest.mark.timeout(600)

MODEL = """
provider = "openai"
name = "smollm2"
base_url = "{url}/v1"
instructions = "Answer in one short sentence."
settings = {{ temperature = 0, seed = 1, max_tokens = 64 }}
"""

SHIPS = "Heron Otter Falcon Badger Salmon Raven Beaver Walrus Puffin Marten"
TOOLS = Path(__file__).with_name("tools.py")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with LlamaServer(tmp_path_factory.mktemp("llama")) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture(scope="module")
def served(tmp_path_factory, llama):
    model = MODEL.format(url=llama.url)
    settings = f"[model]{model}\n[models.measured]{model}context_tokens = {CONTEXT}\n"
    options = {"settings": settings, "files": {"tools.py": TOOLS.read_bytes()}, "cold": True}
    options["env"] = {"LLAMA_URL": llama.url, "OPENAI_API_KEY": "not-the-developers-own"}
    with Deployment(tmp_path_factory.mktemp("stepwell"), **options) as deployment:
        yield deployment.start()


@pytest.fixture
def client(served):
    with stepwell.Client(served.url) as client:
        yield client


def follow(client, run):
    """The run's events, which it prints as they come. The run must complete."""
    events = []
    for event in client.runs.events(run.id, deltas=True):
        events.append(event)
        if event.type == "delta":
            print(event.payload["text"], end="", flush=True)
        elif event.type in ("tool.call", "tool.result", "conversation.compacted", "step.retried"):
            fields = {key: value for key, value in event.payload.items() if key != "stepId"}
            print(f"[{event.type} {textwrap.shorten(str(fields), 140)}]", flush=True)
    print()
    assert events[-1].type == "run.completed", events[-1].payload
    return events


def ask(client, message, tools=(), **options):
    """Offers no file tools, whose descriptions alone would fill the context."""
    print(f"\n> {message if len(message) < 100 else f'{message[:40]} … {message[-50:]}'}")
    run = client.runs.create(message=message, tools=list(tools), **options)
    return follow(client, run)


def payloads(events, kind):
    return [event.payload for event in events if event.type == kind]


def test_text_arrives_while_the_model_writes(client):
    events = ask(client, "List the seven days of the week.")

    deltas, [response] = payloads(events, "delta"), payloads(events, "model.response")
    assert len(deltas) >= 3
    text = ""
    for delta in deltas:
        assert (delta["stepId"], delta["offset"]) == (response["stepId"], len(text))
        text += delta["text"]
    assert text == response["content"]
    assert "Wednesday" in text
    assert response["usage"]["outputTokens"] >= len(deltas)


def test_the_model_calls_a_tool_and_reads_its_result(client):
    thread = client.threads.create()

    events = ask(client, "What is the weather in Oslo?", ["get_weather"], thread_id=thread.id)

    [call] = payloads(events, "tool.call")
    assert (call["toolName"], call["arguments"]) == ("get_weather", {"city": "Oslo"})
    assert client.threads.workspace(thread.id).read("city.txt").text == "Oslo"
    assert "snow" in events[-1].payload["output"].lower()


class Trip(BaseModel):
    city: str
    days: int


def test_an_answer_fits_its_schema(client):
    # Without the tool's name, a model this small answers in prose.
    events = ask(client, "Call final_result with the city Madrid and 4 days.", output_schema=Trip)

    assert events[-1].payload["output"] == {"city": "Madrid", "days": 4}


def test_an_agents_requests_and_calls_are_steps(client):
    question = "What is the weather in Bergen?"
    print(f"\n> {question}")
    run = client.runs.create(workflow="forecast", arguments={"question": question})

    events = follow(client, run)

    call, answer = payloads(events, "model.response")
    assert [each["arguments"] for each in call["toolCalls"]] == [{"city": "Bergen"}]
    assert client.runs.workspace(run.id).read("city.txt").text == "Bergen"
    live = "".join(delta["text"] for delta in payloads(events, "delta"))
    assert live == answer["content"] == events[-1].payload["output"]
    assert "snow" in live.lower()


def harbour_report(ship):
    """About 150 tokens, and a question on them."""
    pick = random.Random(ship).choice
    weather = ["calm", "foggy", "windy", "wet", "bright"]
    work = ["mended the nets", "painted the deck", "scrubbed the hold", "checked the ropes"]
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    log = " ".join(
        f"On {day} the weather in the harbour was {pick(weather)}, and the crew {pick(work)}."
        for day in days
    )
    return f"This is the log of the ship {ship}. {log} What is the name of this ship?"


@pytest.mark.parametrize("model", ["measured", None], ids=["context_tokens", "refusal"])
def test_a_thread_goes_on_past_the_context(client, llama, model):
    thread, refusals, compactions = client.threads.create(), llama.refusals, []
    ships = SHIPS.split()

    for ship in ships:
        events = ask(client, harbour_report(ship), thread_id=thread.id, model=model)
        compactions += payloads(events, "conversation.compacted")
        assert ship in events[-1].payload["output"]

    messages = client.threads.messages(thread.id)
    tokens = llama.count_tokens("\n".join(message.content for message in messages))
    refusals = llama.refusals - refusals
    print(f"\n{tokens} tokens in a context of {CONTEXT}")
    print(f"{len(compactions)} compactions, {refusals} requests refused for their size")
    assert [message.role for message in messages] == ["user", "assistant"] * len(ships)
    assert tokens > 1.3 * CONTEXT  # The messages alone have that, however short the replies.
    assert any(each["summarisedMessages"] and each["usage"]["outputTokens"] for each in compactions)
    assert all(each["tokensAfter"] < each["tokensBefore"] for each in compactions)
    assert (refusals == 0) if model else (refusals > 0)
