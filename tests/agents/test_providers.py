"""Agents on a provider's real library, and the stand-in server."""

import threading
from dataclasses import replace

import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai import exceptions as known
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from stepwell import StepwellError, current_context, workflow
from stepwell.pydantic_ai import StepwellDurability, durability
from stepwell.testing import start
from tests.agents.scripted import asking
from tests.support.providers import KEY, NAMES, Fault, Reply


def model_of(provider, name="gpt-5.5"):
    client = OpenAIProvider(base_url=provider.base_url("openai"), api_key=KEY)
    return OpenAIChatModel(name, provider=client)


def agent_of(provider, **options):
    return Agent(model_of(provider), name="a", capabilities=[StepwellDurability(**options)])


def test_a_reply_gives_an_event_with_its_usage(engine, provider):
    provider.will(Reply(calls=[("now", {}, "c1")], usage=(7, 2)), Reply("Noon.", usage=(11, 3)))
    agent = agent_of(provider)
    agent.tool_plain(name="now")(lambda: 12)
    engine.start(ask := asking(agent))
    ended = engine.ended(run := engine.submit(ask))
    first, last = engine.events(run, "model.response")
    assert first["toolCalls"] == [{"id": "c1", "toolName": "now", "arguments": {}}]
    assert (last["content"], last["finishReason"]) == ("Noon.", "stop")
    assert last["model"]
    assert (ended.output, ended.usage.input_tokens, ended.usage.output_tokens) == ("Noon.", 18, 5)


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_an_agent_without_the_capability_is_told_of_it(provider, name):
    client = infer_provider_class(name)(base_url=provider.base_url(name), api_key=KEY)
    client.client.max_retries = 0
    agent = Agent(infer_model(f"{name}:{NAMES[name]}", lambda _: client))
    with pytest.raises(StepwellError, match=r"no network.*StepwellDurability\(\)"):
        start(asking(agent)).result()


def test_a_runs_reader_gets_live_text(engine, provider):
    hold, pause = threading.Event(), threading.Event()
    provider.will(Reply(pieces=["Good ", "day."], hold=hold, pause=pause))
    client = engine.start(ask := asking(agent_of(provider, stream=True)))
    run, texts = engine.submit(ask), []
    for event in client.runs.events(run.id, deltas=True):
        hold.set()
        if event.type == "delta":
            texts.append(event.payload["text"])
            pause.set()
    assert (texts[0], engine.output(run)) == ("Good ", "Good day.")


def test_a_passing_error_is_the_steps_to_retry_after_the_time_asked(provider):
    provider.will(Fault(429, headers={"Retry-After": "120"}), Fault(0), Reply("Hi."))
    run = start(asking(agent_of(provider)))
    assert (provider.count, run.run.waiting_for["type"]) == (1, "retry")
    assert run.result() == "Hi."
    assert 119 <= run.skipped.total_seconds() <= 122


@pytest.mark.parametrize("breaks", ["closed", "error", "half"])
def test_streamed_text_is_live_and_a_broken_stream_is_retried(provider, breaks, monkeypatch):
    live, handled = [], []

    def listening():
        return replace(current_context(), _live_text=live.append)

    async def handler(ctx, events):
        handled.append([event async for event in events])

    monkeypatch.setattr(durability, "current_context", listening)
    provider.will(Reply(pieces=["No", "t"], breaks=breaks), Reply(pieces=["Good ", "day."]))
    options = {"event_stream_handler": handler} if breaks == "closed" else {"stream": True}
    assert start(asking(agent_of(provider, **options))).result() == "Good day."
    assert live == ["No", "Good ", "day."]
    assert bool(handled) == (breaks == "closed")


@pytest.mark.parametrize("kind", ["openai-responses", "anthropic", "google", "openrouter"])
def test_no_providers_unfinished_stream_is_taken_for_an_answer(provider, kind):
    def connect(name):
        if name == "openrouter":
            client = AsyncOpenAI(base_url=provider.base_url(kind), api_key=KEY)
            return OpenRouterProvider(openai_client=client)
        return infer_provider_class(name)(base_url=provider.base_url(kind), api_key=KEY)

    model = infer_model(f"{kind}:{NAMES[kind]}", connect)
    agent = Agent(model, name="a", capabilities=[StepwellDurability(stream=True, retries=1)])
    provider.will(Reply(pieces=["No", "t"], breaks="closed"), Reply(pieces=["Good ", "day."]))
    assert start(asking(agent)).result() == "Good day."


def test_a_final_error_is_the_librarys_own_also_on_a_replay(provider):
    provider.will(Fault(404, "No such model."), Fault(503), Fault(503))
    agent = agent_of(provider, retries=1)

    @workflow
    async def ask(wf):
        with pytest.raises(known.ModelHTTPError, match="No such model") as missing:
            await agent.run("go")
        with pytest.raises(known.ModelHTTPError) as down:
            await agent.run("go")
        return missing.value.status_code, down.value.status_code

    assert (start(ask).result(), provider.count) == ([404, 503], 3)


@pytest.mark.parametrize("status", [400, 401])
def test_an_uncaught_error_stores_no_key_and_a_resume_asks_again(engine, provider, status):
    provider.will(Fault(status, f"Bad: {KEY if status == 400 else KEY[:-4]}"), Reply("Hi."))
    client = engine.start(ask := asking(agent_of(provider)))
    error = engine.error(run := engine.submit(ask))
    assert error.code == "model.failed" and str(status) in error.message
    client.runs.resume(run.id)
    assert engine.output(run) == "Hi."
    events = [each.payload for each in client.runs.events(run.id, follow=False)]
    assert KEY[:-4] not in str(events)


def test_fallbacks_work_run_after_run(provider):
    first, second = model_of(provider), model_of(provider, "gpt-6.1-sol")
    capabilities = [ModelFallback(second), StepwellDurability(models={"second": second})]
    by_capability = Agent(first, name="a", capabilities=capabilities)
    by_model = Agent(FallbackModel(first, second), name="a", capabilities=[StepwellDurability()])
    for agent in by_capability, by_capability, by_model:
        provider.will(Fault(404), Reply("Hi."))
        assert start(asking(agent)).result() == "Hi."
        assert [each["model"] for each in provider.requests] == ["gpt-5.5", "gpt-6.1-sol"]

    @workflow
    async def none_left(wf):
        with pytest.raises(known.FallbackExceptionGroup) as raised:
            await by_model.run("go")
        return [each.status_code for each in raised.value.exceptions]

    provider.will(Fault(404), Fault(403))
    assert start(none_left).result() == [404, 403]
