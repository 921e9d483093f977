from datetime import date

import pytest
from pydantic import BaseModel

from stepwell import StepwellError, workflow
from stepwell.testing import start
from stepwell_store.read import runs
from tests.support.providers import KEY, Provider, Reply


class Invoice(BaseModel):
    due: date


def asking(**options):
    @workflow
    async def ask(wf):
        return repr(await wf.agent("Read it.", **options))

    return ask


def request_of_child(run):
    return run._engine.read(runs.request, list(run._engine.run_ids)[-1])


def test_the_options_reach_the_child_and_a_type_comes_back():
    options = {"model": "small", "max_turns": 3, "max_tokens": 900, "attachments": ["./a.pdf"]}
    ask = asking(output_schema=Invoice, **options)
    run = start(ask, files={"a.pdf": b"%PDF"}, results={"wf.agent": {"due": "2030-01-02"}})
    assert run.result() == repr(Invoice(due=date(2030, 1, 2)))
    assert request_of_child(run) == {
        "message": "Read it.",
        "model": "small",
        "maxTurns": 3,
        "maxTokens": 900,
        "attachments": ["a.pdf"],
        "outputSchema": Invoice.model_json_schema(),
    }


def test_a_named_model_answers_with_a_type_and_an_unknown_one_is_not_paid(engine, monkeypatch):
    @workflow
    async def ask(wf, model):
        return (await wf.agent("Read it.", model=model, output_schema=Invoice)).due.year

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Provider() as server:
        server.will(Reply(calls=[("final_result", {"due": "2030-01-02"})]))
        engine.start(ask, settings=server.settings("openai").replace("[model]", "[models.small]"))
        assert "'smal'" in engine.error(engine.submit(ask, model="smal")).message
        assert (engine.output(engine.submit(ask, model="small")), server.count) == (2030, 1)


def test_a_call_without_options_asks_for_no_more_than_its_message():
    run = start(asking(), results={"wf.agent": "Yes."})
    assert (run.result(), request_of_child(run)) == ("'Yes.'", {"message": "Read it."})


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model": " "}, "model's name"),
        ({"max_turns": 0}, "max_turns"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"attachments": "a.pdf"}, "list of paths"),
        ({"attachments": ["a"] * 21}, "20 attachments"),
        ({"attachments": ["../a"]}, r"\.\./a"),
        ({"output_schema": {"type": "text"}}, "not usable"),
        ({"output_schema": "Invoice"}, "it is text"),
        ({"output_schema": 3}, "a type that pydantic knows"),
        ({"output_schema": list["Undefined"]}, "a type that pydantic knows"),  # noqa: F821
    ],
)
def test_a_bad_option_is_named_and_starts_no_child(options, named):
    run = start(asking(**options), results={"wf.agent": "Yes."})
    with pytest.raises(StepwellError, match=named):
        run.result()
    assert run.calls == []
