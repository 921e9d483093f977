"""A message's model, budgets, output schema and attachments."""

import base64
import io
import json

import jsonschema_rs
import pytest
from PIL import Image
from pydantic import BaseModel

import stepwell
from tests.models.agent import Agent, write
from tests.support.providers import Fault, Reply

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n"


class Line(BaseModel):
    item: str
    cents: int


class Bill(BaseModel):
    lines: list[Line]


BILL = {"lines": [{"item": "tea", "cents": 250}]}


def png(colour):
    Image.new("RGB", (4, 4), colour).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def sent(agent):
    """Google's base64 is the URL-safe kind."""
    return agent.sent().replace("-", "+").replace("_", "/")


def answering(arguments):
    return Reply(calls=[("final_result", arguments)])


def test_a_thread_goes_from_one_named_model_to_another(tmp_path, server):
    other = server.settings("anthropic").replace("[model]", "[models.careful]")
    (tmp_path / "stepwell.toml").write_text(server.settings("openai") + other)
    with stepwell.local(tmp_path) as client:
        agent = Agent(client, server, "openai")
        for model, name in (None, "gpt"), ("careful", "claude"), (None, "gpt"):
            run = agent.say(Reply(calls=[write("a", "a")]), Reply(f"By {name}."), model=model)
            assert run.output == f"By {name}.", run
            assert agent.payloads("model.response")[0]["model"].startswith(name)
        assert "By claude." in agent.sent()


def test_a_run_stops_when_its_tokens_are_spent_and_its_thread_goes_on(openai):
    working = Reply(calls=[write("a.txt", "a")], usage=(90, 10))
    run = openai.say(*[working] * 5, max_tokens=200)
    assert (run.error.code, len(openai.server.requests)) == ("model.budget_exceeded", 2)
    assert openai.files() == {"a.txt": ("a", 2)}
    paid_for = Reply("Done.", usage=(500, 1))
    assert openai.say(working, paid_for, max_tokens=200).output == "Done."


def test_max_turns_replaces_the_model_s_limit_either_way(openai):
    working = [Reply(calls=[write("a.txt", "a")])] * 4
    assert openai.say(*working, Reply("Done."), max_turns=5).output == "Done."
    run = openai.say(*working, max_turns=1)
    assert (run.error.code, len(openai.server.requests)) == ("model.max_turns", 1)


def test_an_answer_that_does_not_fit_goes_back_to_the_model(agent):
    wrong = answering({"lines": [{"item": "tea", "cents": "lots"}]})
    schema = Bill.model_json_schema()
    run = agent.say(Reply("It is 2.50."), wrong, answering(BILL), output_schema=schema)
    assert run.output == BILL, run
    assert "it is not JSON" in agent.sent() and "/lines/0/cents" in agent.sent()
    assert agent.say(Reply("In words.")).output == "In words."


@pytest.mark.parametrize(
    ("schema", "reply", "output"),
    [
        (Bill.model_json_schema(), Reply(f"```json\n{json.dumps(BILL)}\n```"), BILL),
        (Bill.model_json_schema(), answering({"lines": json.dumps(BILL["lines"])}), BILL),
        ({"type": "array", "items": {"type": "integer"}}, answering({"answer": [1]}), [1]),
        ({"type": "array", "items": {"type": "integer"}}, Reply(" [1, 2]\n"), [1, 2]),
        ({"type": ["integer", "null"]}, answering({"answer": None}), None),
        ({"type": "boolean"}, Reply("false"), False),
        ({"type": "string", "enum": ["yes", "no"]}, Reply("no"), "no"),
        ({"type": "string"}, Reply("42"), "42"),
        ({}, Reply('{"a": 1}'), {"a": 1}),
    ],
)
def test_an_answer_of_any_shape_is_the_output(openai, schema, reply, output):
    run = openai.say(reply, output_schema=schema)
    assert (run.status, run.output) == ("completed", output), run


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "array", "items": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}}, [[None]], [1]),
        ({"prefixItems": [{"type": "null"}], "items": {"$ref": "#/prefixItems/0"}}, [], [None, 1]),
        (
            {"$id": "urn:a:b", "items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"type": "null"}}},
            [None],
            [1],
        ),
        ({"enum": [{"$ref": "#"}]}, {"$ref": "#"}, 1),
        ({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {}),
    ],
)
def test_a_wrapped_schema_is_offered_with_its_meaning(openai, schema, good, bad):
    assert openai.say(answering({"answer": good}), output_schema=schema).output == good
    offered = openai.server.requests[0]["tools"][-1]["function"]["parameters"]
    validator = jsonschema_rs.validator_for(offered, offline=True)
    assert [validator.is_valid({"answer": each}) for each in (good, bad)] == [True, False]


def test_a_misfit_is_explained_for_an_older_draft_s_tuple(openai):
    draft = "http://json-schema.org/draft-07/schema#"
    schema = {"$schema": draft, "type": "array", "items": [{"type": "integer"}]}
    run = openai.say(answering({"answer": ["a"]}), answering({"answer": [1]}), output_schema=schema)
    assert (run.output, openai.codes()) == ([1], ["tool.invalid_arguments", None])


def test_a_model_that_never_fits_is_stopped_with_the_reason(openai):
    run = openai.say(*[Reply("[]")] * 5, output_schema=Bill.model_json_schema())
    assert run.error.code == "model.max_turns" and '"object"' in run.error.message


def test_attachments_are_sent_as_they_were_when_the_run_started(agent):
    workspace = agent.client.threads.workspace(agent.thread)
    workspace.write("chart.png", png("red"))
    workspace.write("paper.pdf", PDF)
    assert agent.say(Reply("Red."), attachments=["chart.png", "paper.pdf"]).output == "Red."
    workspace.write("chart.png", png("blue"))
    agent.thread = agent.client.threads.fork(agent.say(Reply("Yes.")).id).id
    assert agent.say(Reply("Still red.")).output == "Still red."
    found = [encoded(data) in sent(agent) for data in (png("red"), PDF, png("blue"))]
    assert found == [True, True, False]


@pytest.mark.parametrize(
    ("path", "content", "code"),
    [
        ("gone.png", None, "artifact.not_found"),
        ("notes.txt", "Hello.", "model.attachment_unsupported"),
        ("empty.png", b"", "model.attachment_unsupported"),
    ],
)
def test_a_bad_attachment_is_named_before_any_request(openai, path, content, code):
    if content is not None:
        openai.client.threads.workspace(openai.thread).write(path, content)
    run = openai.say(Reply("Never."), attachments=[path])
    assert (run.error.code, path in run.error.message, openai.server.requests) == (code, True, [])
    assert openai.say(Reply("Fine.")).output == "Fine."


def test_an_attachment_that_the_provider_refuses_fails_only_its_own_run(openai):
    openai.client.threads.workspace(openai.thread).write("bad.png", png("red"))
    assert openai.say(Fault(400, "Could not process image."), attachments=["bad.png"]).error
    assert openai.say(Reply("Fine.")).output == "Fine."
    assert "bad.png" in openai.sent() and encoded(png("red")) not in openai.sent()
