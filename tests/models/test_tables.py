"""A model's table: its provider, key and settings, and what follows from them."""

import json

import pytest
from pydantic_ai.messages import BinaryContent

from stepwell.config.settings import load_settings
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.plans.model import catalog, provider
from stepwell_worker.plans.model.config import ModelConfig, Models, load_libraries
from stepwell_worker.plans.model.endpoints import endpoint
from stepwell_worker.steps.attempts import Transient
from tests.models.direct import Caller
from tests.support.providers import ALL_PROVIDERS, KEY, Fault, Reply

OTHER_KEY = "other-7c1e55aa90b24d6f83"


def hosted(kind, name, **fields):
    """For what is known without a request."""
    return ModelConfig(kind, name, None, None, 1, **fields)


def test_named_models_are_read_with_every_key(tmp_path):
    (tmp_path / "stepwell.toml").write_text(
        '[models.fast]\nprovider = " OpenRouter"\nname = "a/b"\napi_key_env = "TEAM_KEY"\n'
        "context_tokens = 8000\nsettings = { max_tokens = 90, openrouter_preset = 'p' }"
    )
    models = Models.declared(load_settings(tmp_path).model_dump())
    fast = models.get("fast")
    assert (fast.identity, fast.key_variables) == ("openrouter:a/b", ("TEAM_KEY",))
    assert (provider.context_tokens(fast), provider.reply_tokens(fast)) == (8000, 90)
    with pytest.raises(StepwellError, match=r"'fsat' under \[models\], only 'fast'"):
        models.get("fsat")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('provider = "antropic"', "no provider 'antropic'; did you mean 'anthropic'"),
        ('provider = "gemini"', "did you mean 'google'"),
        ("settings = { temprature = 1 }", "no setting 'temprature'; write 'temperature'"),
        ('settings = { max_tokens = "9" }', "'models.a.settings.max_tokens'"),
        ("settings = { timeout = 0 }", "'models.a.settings.timeout'"),
        ("settings = { seed = 2026-01-01 }", "'models.a.settings.seed"),
        ("temperature = 1", "Did you mean 'models.a.settings.temperature'?"),
        ("context = 1", "models.a"),
        (f'api_key_env = "{KEY}"', "and not the key"),
    ],
)
def test_a_fault_that_is_plain_to_see_stops_the_start(tmp_path, line, words):
    (tmp_path / "stepwell.toml").write_text(f'[models.a]\nname = "b"\n{line}')
    with pytest.raises(StepwellError) as refusal:
        load_settings(tmp_path)
    assert words in refusal.value.message and KEY not in refusal.value.message


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        ("openai", {"anthropic_cache": True}, "openai has no setting 'anthropic_cache'"),
        ("openai", {"openai_reasoning_efort": "low"}, "nearest is 'openai_reasoning_effort'"),
        ("openai", {"openai_store": "no"}, "'openai_store' has a bad value"),
        ("openai", {"max_retries": 2}, "'max_retries' is not taken"),
        ("openai-responses", {"openai_reasoning_summary": "long"}, "'detailed'"),
        ("anthropic", {"cache": "2h"}, "'cache' has a bad value"),
        ("anthropic", {"anthropic_thinking": {"type": "on"}}, "'anthropic_thinking' has a bad"),
        ("google", {"google_thinking_config": {"budget": 1}}, "the key 'budget' is unknown"),
        ("openrouter", {"openrouter_provider": {"order": "a"}}, "'openrouter_provider' has a bad"),
    ],
)
def test_a_bad_setting_is_named_before_any_request(server, kind, settings, words):
    with pytest.raises(StepwellError) as refusal:
        Caller(server, kind, settings=settings, table="models.a").ask(Reply("No."))
    assert (refusal.value.code, server.requests) == ("model.not_configured", [])
    assert words in refusal.value.message and "[models.a]" in refusal.value.message


@pytest.mark.parametrize(
    ("kind", "settings", "sent"),
    [
        ("openai", {"extra_body": {"min_p": 0.1}}, '"min_p": 0.1'),
        ("openai-responses", {"openai_reasoning_effort": "low"}, '"effort": "low"'),
        ("anthropic", {"anthropic_metadata": {"user_id": "u"}}, '"user_id": "u"'),
        ("google", {"google_thinking_config": {"thinking_level": "LOW"}}, '"LOW"'),
        ("openrouter", {"openrouter_provider": {"order": ["a"]}}, '"order": ["a"]'),
    ],
)
def test_settings_reach_the_provider(server, kind, settings, sent):
    caller = Caller(server, kind, settings=settings | {"max_tokens": 7654})
    caller.ask(Reply("Yes."))
    body = json.dumps(server.requests[0])
    assert sent in body and 'okens": 7654' in body


@pytest.mark.parametrize("kind", ["anthropic", "openrouter"])
def test_caching_is_on_unless_it_is_turned_off(server, kind):
    Caller(server, kind).ask(Reply("Yes."))
    [request] = server.requests
    assert "cache_control" in str(request["tools"])
    assert "cache_control" in str(request["messages"][-1]) and "cache_control" not in request
    Caller(server, kind, settings={"cache": False}).ask(Reply("Yes."))
    assert "cache" not in str(server.requests)


@pytest.mark.parametrize("kind", ["openai", "openai-responses"])
def test_only_openai_itself_is_sent_its_cache_fields(server, kind):
    Caller(server, kind, "gpt-5.6").ask(Reply("Yes."))
    assert "cache" not in str(server.requests)
    assert endpoint(hosted(kind, "gpt-5.6")).settings["cache"] is True


@pytest.mark.parametrize("kind", ["deepseek", "ollama", "litellm", "azure", "cerebras", "zai"])
def test_another_provider_uses_its_base_url_and_its_own_key(server, monkeypatch, kind):
    monkeypatch.setenv("TEAM", OTHER_KEY)
    caller = Caller(server, kind, "small", api_key_env="TEAM")
    assert caller.ask(Reply(pieces=["a", "b"])).provider_name == kind
    assert caller.pieces == ["a", "b"] and OTHER_KEY in str(server.headers[0])
    Caller(server, kind, "small").ask(Reply("Yes."))
    assert KEY not in str(server.headers[0])


def test_every_listed_provider_is_one_of_the_library_s():
    for kind in catalog._EXTRAS:
        try:
            load_libraries(hosted(kind, "any"))
        except StepwellError as error:
            assert f"pydantic-ai-slim[{kind}]" in error.message


def test_a_key_that_is_missing_is_asked_for_by_name(server, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with pytest.raises(StepwellError, match="Set DEEPSEEK_API_KEY"):
        endpoint(hosted("deepseek", "deepseek-chat"))
    with pytest.raises(StepwellError, match="Set ABSENT"):
        Caller(server, "openai", api_key_env="ABSENT").ask()


@pytest.mark.parametrize("kind", ALL_PROVIDERS)
def test_no_credential_is_quoted_in_an_error(server, monkeypatch, kind):
    monkeypatch.setenv("TEAM", OTHER_KEY)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-1234")
    settings = {"extra_headers": {"Helicone-Auth": "Bearer header-5678"}}
    caller = Caller(server, kind, api_key_env="TEAM", settings=settings)
    with pytest.raises(StepwellError, match=r"No: \[hidden\] \[hidden\] \[hidden\]\."):
        caller.ask(Fault(400, f"No: {OTHER_KEY} session-1234 header-5678."))


def test_the_library_s_context_is_trusted_only_on_the_provider_s_own_host(server):
    assert provider.context_tokens(hosted("openai", "gpt-4o")) == 128_000
    assert provider.context_tokens(Caller(server, "openai", "gpt-4o").config) is None


def test_an_attachment_that_a_model_cannot_take_is_known_and_is_never_sent(server):
    for mime_type in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
        assert provider.takes(hosted("anthropic", "claude-sonnet-5-5"), mime_type)
        assert provider.takes(hosted("openai", "gpt-5.5"), mime_type)
    caller = Caller(server, "vllm", "small")
    assert not provider.takes(caller.config, "application/pdf")
    with pytest.raises(StepwellError, match="was not sent") as refusal:
        caller.ask(content=[BinaryContent(b"%PDF", media_type="application/pdf")])
    assert not isinstance(refusal.value, Transient) and not server.requests
