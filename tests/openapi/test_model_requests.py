"""The options of a model run, and the usage that it leaves, over HTTP."""

import pytest

from tests.support.api import body, refusal
from tests.support.metrics import scrape, wait_for_metrics
from tests.support.providers import NAMES, Reply
from tests.support.steps import call
from tests.support.store import tokens

OPTIONS = {
    "model": "small",
    "maxTurns": 3,
    "maxTokens": 1000,
    "outputSchema": {"type": "object"},
    "attachments": ["a.png"],
}


def doubling(**more):
    """Each of its forty levels refers twice to the next."""
    levels = {f"{n}": {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    return {"$ref": "#/$defs/0", "$defs": levels | {"40": {"type": "object"}}, **more}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_needs_a_message(name, described):
    for work in {"script": [call("echo")]}, {"workflow": "listen"}:
        response = described.api.post("/v1/runs", work | {name: OPTIONS[name]})
        assert refusal(response) == (400, "request.invalid")
        assert f"`{name}` must go with a `message`" in response.text
    assert described.api.run(call("echo"), **{name: None})


@pytest.mark.parametrize(
    ("option", "code", "named"),
    [
        ({"model": "large"}, "model.not_configured", "no model named 'large'"),
        ({"maxTurns": 0}, "request.invalid", "maxTurns"),
        ({"maxTokens": True}, "request.invalid", "maxTokens"),
        ({"attachments": "a.png"}, "request.invalid", "attachments"),
        ({"attachments": ["a.png", "../b.png"]}, "artifact.invalid_path", "attachments[1]"),
        ({"attachments": ["a.png"] * 21}, "request.too_large", "20 entries"),
        ({"outputSchema": {"type": "text"}}, "request.invalid", "at /type"),
        ({"outputSchema": {"$ref": "#/$defs/absent"}}, "request.invalid", "absent"),
        ({"outputSchema": {"title": "a" * 2**17}}, "request.too_large", "128 KiB"),
        ({"outputSchema": doubling()}, "request.invalid", "too much"),
        ({"outputSchema": doubling(unevaluatedProperties=False)}, "request.invalid", "too much"),
    ],
)
def test_a_bad_option_is_named(option, code, named, described):
    response = described.api.post("/v1/runs", {"message": "Go."} | option)
    assert refusal(response)[1] == code
    assert named in response.text


def test_a_batch_names_the_run_whose_schema_is_bad(described):
    schemas = [{"pattern": "^a+$"}, None, {"pattern": "^a+$"}, {"pattern": "("}]
    runs = [{"message": "Go.", "outputSchema": schema} for schema in schemas]
    response = described.api.post("/v1/runs/batch", {"runs": runs})
    assert refusal(response) == (400, "request.invalid")
    assert response.json()["error"]["message"].startswith("runs[3]: `outputSchema`")


def test_a_sound_schema_is_kept_as_it_was_sent(described, client):
    thread, api = described.api.thread(), described.api
    ahead = client.runs.create(workflow="question", thread_id=thread)
    schema = {"$ref": "#/$defs/code", "$defs": {"code": {"pattern": r"^\p{Lu}{3}-\d+$"}}}
    sent = {"message": "Go.", "threadId": thread, "outputSchema": schema, "maxTurns": 2}
    run = body(api.post("/v1/runs", sent), 202)
    assert body(api.get(f"/v1/runs/{run['runId']}/request")) == sent
    api.cancel(run)
    client.runs.cancel(ahead.id)


def test_tokens_show_on_the_run_the_bill_and_the_metrics(described, provider):
    api, model = described.api, NAMES["openai"]
    counter = f"model_tokens_total:cache_read:{model}"
    before = scrape(api).get(counter, 0)
    provider.will(
        Reply(calls=[("list_files", {})], usage=(100, 10)),
        Reply("Done.", usage=(200, 20), cached=(50, 0)),
    )
    run = body(api.post("/v1/runs", {"message": "Go."}), 202)
    assert run["usage"] == tokens()
    assert api.completed(run)["usage"] == tokens(300, 30, 50)
    first, second = (e["timestamp"] for e in api.events(run) if e["type"] == "model.response")
    assert api.http.delete(f"/v1/runs/{run['runId']}").is_success

    def bill(**query):
        return body(api.get("/v1/usage", **query))["usage"]

    line = {"tenant": None, "model": model}
    assert bill(since=first) == [line | {"requests": 2} | tokens(300, 30, 50)]
    assert bill(since=first, until=second) == [line | {"requests": 1} | tokens(100, 10)]
    assert bill(since=second, until=second) == bill(tenant="acme") == bill(until="0001-01-01") == []
    assert bill(since="0001-01-01", until="9999-12-31") == bill()
    assert refusal(api.get("/v1/usage", since=second, until=first)) == (400, "request.invalid")
    wait_for_metrics(api, {counter: before + 50})
