"""Names that Stepwell takes for a tool, and Gemini does not."""

import pytest

import stepwell
from tests.support.providers import Reply

TOOLS = """
from stepwell import tool

@tool(name="2d_plot")
def plot() -> None: ...

@tool(name="-v")
def verbose() -> None: ...

@tool(name="_3d-plot")
def solid() -> None: ...
"""


def warnings(caplog):
    return [r.fields["advice"] for r in caplog.records if r.msg == "model.tool_name_refused"]


def test_gemini_s_rule_is_said_at_the_start_and_before_a_request(tmp_path, server, caplog):
    (tmp_path / "stepwell.toml").write_text(server.settings("google"))
    (tmp_path / "tools.py").write_text(TOOLS)
    server.will(Reply("Yes."))
    with stepwell.local(tmp_path) as client:
        [advice] = warnings(caplog)
        assert "offered '2d_plot', '-v':" in advice
        run = client.runs.wait(client.runs.create(message="Go.").id)
        assert (run.error.code, run.error.message) == ("tool.invalid_definition", advice)
        assert server.requests == []
        run = client.runs.wait(client.runs.create(message="Go.", tools=["_3d-plot"]).id)
        assert run.output == "Yes.", run


@pytest.mark.parametrize(("name", "count"), [("gpt-5.5", 0), ("google/gemini-3-pro-preview", 1)])
def test_another_provider_is_offered_every_name(tmp_path, server, caplog, name, count):
    (tmp_path / "stepwell.toml").write_text(server.settings("openai", name=name))
    (tmp_path / "tools.py").write_text(TOOLS)
    server.will(Reply("Yes."))
    with stepwell.local(tmp_path) as client:
        assert client.runs.wait(client.runs.create(message="Go.").id).output == "Yes."
    assert len(warnings(caplog)) == count
