import re
import runpy
import subprocess
import sys
from pathlib import Path

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from stepwell_worker.tools.builtin.file_tools import BUILT_IN
from tests.support.process import clean_environment

ROOT = Path(__file__).parents[2]


def test_an_own_agent_corrects_its_mistake(tmp_path, monkeypatch, capsys):
    main = runpy.run_path(ROOT / "examples/own_agent/agent.py")["main"]
    monkeypatch.chdir(tmp_path)
    offered, edit = {}, {"path": "plan.md", "old": "Friday", "new": "Monday"}

    def model(messages, info):
        offered.update({tool.name: tool for tool in info.function_tools})
        match messages[-1].parts[-1].content:
            case "write":
                part = ToolCallPart("write_file", {"path": "plan.md", "content": "Friday Friday\n"})
            case "revise":
                part = ToolCallPart("edit_file", edit)
            case {"error": {"code": "edit.ambiguous"}}:
                part = ToolCallPart("edit_file", edit | {"replaceAll": True})
            case result:
                part = TextPart(f"Version {result['version']}.")
        return ModelResponse(parts=[part])

    main(FunctionModel(model), "write")
    main(FunctionModel(model), "revise")

    printed = capsys.readouterr().out
    assert "Version 2." in printed
    assert printed.endswith("-Friday Friday\n+Monday Monday\n")
    for tool in BUILT_IN["read-write"]:
        schema = offered[tool.name].parameters_json_schema
        assert offered[tool.name].description == tool.description
        assert schema.get("required", []) == tool.schema.get("required", [])
        assert {name: each["description"] for name, each in schema["properties"].items()} == {
            name: each["description"] for name, each in tool.schema["properties"].items()
        }


def test_the_client_page_prints_what_it_shows(server, tmp_path):
    page = (ROOT / "docs/client.md").read_text()
    code, shown = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("python", "text")
    )
    command = [sys.executable, "-c", code.replace("http://127.0.0.1:8787", server.url)]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
    )
    assert (done.stderr, done.stdout) == ("", shown)
